"""`meshctl get loadbalancers`."""

import argparse

from meshctl.arguments import add_all_namespaces_flag
from meshctl.errors import CommandError
from meshctl.inputs import flags
from meshctl.output.terminal import Style, structured, table, tell

_STYLES = {"Programmed": Style.GREEN, "Pending": Style.YELLOW}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", choices=["loadbalancers", "loadbalancer", "lb"], metavar="loadbalancers")
    parser.add_argument("name", nargs="?", metavar="NAME", help="of a Service, an Ingress or a Gateway (default: all)")
    flags.add_mesh_flags(parser, "to list alone, and of objects in files that name none")
    add_all_namespaces_flag(parser, "list every namespace")
    parser.add_argument("-o", "--output", choices=["table", "wide", "json", "yaml"], default="table")


def run(args: argparse.Namespace) -> int:
    from meshctl.inputs.mesh import load_mesh
    from meshctl.tools.get import HEADINGS, listing

    mesh = load_mesh(flags.mesh_options(args))
    entries = [
        entry
        for entry in listing(mesh)
        if (args.all_namespaces or args.namespace in (None, entry.namespace)) and args.name in (None, entry.name)
    ]
    if args.name and not entries:
        raise CommandError(f"no Service, Ingress or Gateway named {args.name} has a provider of meshctl's")
    if args.output in ("json", "yaml"):
        print(structured({"loadBalancers": [entry.as_document() for entry in entries]}, args.output))
    elif not entries:
        tell("note", "no Service, Ingress or Gateway has a provider of meshctl's")
    else:
        print(table(HEADINGS, [entry.cells(is_whole=args.output == "wide") for entry in entries], _STYLES))
        for entry in entries:
            for problem in entry.problems:
                tell("warning", f"{entry.kind} {entry.namespace}/{entry.name}: {problem}")
    return 0
