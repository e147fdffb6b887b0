"""`meshctl describe`: the policy in force for a pod or a service, and where each setting is written."""

import argparse
import itertools
import re
import sys

from meshctl.arguments import POD_HELP
from meshctl.errors import CommandError
from meshctl.inputs import flags
from meshctl.output.terminal import Styler, structured
from meshctl.workloads import kind_named


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(respell=_as_pod_or_service)
    parser.epilog = (
        "KIND/NAME works too, and so does a workload's kind, as in `sts/db`, `deploy reviews` or `gateway edge`."
    )
    kinds = parser.add_subparsers(title="what to describe", metavar="KIND", required=True)
    for kind, aliases, summary in (
        ("pod", ["pods", "po"], "what reaches a workload, who may call it, and what it may call"),
        ("service", ["services", "svc"], "how callers reach a Service, or a host of a ServiceEntry"),
    ):
        subparser = kinds.add_parser(kind, aliases=aliases, help=summary, description=summary, allow_abbrev=False)
        subparser.set_defaults(kind=kind)
        add = subparser.add_argument
        if kind == "pod":
            add("name", metavar="POD", help=POD_HELP)
        else:
            add("name", metavar="NAME", help="NAME[.NAMESPACE], or a host")
            add(
                "--from",
                dest="caller",
                metavar="POD",
                help="the caller (default: a sidecar in the service's namespace)",
            )
        flags.add_mesh_flags(subparser)
        add("-o", "--output", choices=["text", "json", "yaml"], default="text")


def _as_pod_or_service(words: list[str]) -> list[str]:
    """Rewrites kubectl's ways to name an object as `pod KIND/NAME` or `service NAME`, with the flags after them."""
    flags, named = list[str](), list[str]()
    for before, word in itertools.pairwise(["", *words]):
        is_value = re.fullmatch("-[^-h]|--(?!live$|fetch-remote$|help$)[^=]+", before)
        (flags if is_value or word.startswith("-") else named).append(word)
    spelling, *names = [*named[0].split("/", 1), *named[1:]] if named else [""]
    match kind_named(spelling):
        case None:
            return words
        case "service":
            return ["service", *names, *flags]
        case "pod":
            return ["pod", *names, *flags]
        case kind:
            return ["pod", *(f"{kind}/{name}" for name in names), *flags]


def run(args: argparse.Namespace) -> int:
    from meshctl.inputs.mesh import load_mesh, pod_name
    from meshctl.tools.describe import result
    from meshctl.tools.describe.pod import describe_pod
    from meshctl.tools.describe.service import describe_service, find_service, ordinary_sidecar

    mesh = load_mesh(flags.mesh_options(args))
    if args.kind == "pod":
        description = describe_pod(mesh, mesh.find_pod(args.name, args.namespace))
    else:
        service = find_service(mesh, args.name, args.namespace)
        if args.caller is None:
            proxy = ordinary_sidecar(mesh, service.meta.namespace)
        elif found := mesh.proxy_of(pod := mesh.find_pod(args.caller)):
            proxy = found
        else:
            raise CommandError(f"{pod_name(pod)} has no proxy, so no rule applies to its calls")
        description = describe_service(mesh, service.host, proxy)
    findings = description.findings(mesh)
    if args.output == "text":
        print(*result.text_lines(description, findings, Styler(sys.stdout)), sep="\n", flush=True)
    else:
        print(structured(result.as_document(description, findings, mesh.caveats()), args.output))
    return 0
