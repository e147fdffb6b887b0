"""`meshctl proxy-config`: what one Envoy is running, read from its admin API or from a saved dump."""

import argparse
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

from controlplane.ports import PROXY_ADMIN
from meshctl.arguments import POD_HELP, PodArgument, host_port, port_number
from meshctl.errors import CommandError
from meshctl.inspect.proxy_config.log_levels import LEVELS, apply_levels, level_list

if TYPE_CHECKING:
    from meshctl.inspect.admin import EnvoyAdmin

STATUSES = ("HEALTHY", "UNHEALTHY", "DRAINING", "TIMEOUT", "DEGRADED", "UNKNOWN")
FILTERS: dict[str, dict[str, Any]] = {
    "port": {"type": port_number, "help": "only this port"},
    "address": {"help": "only this IP address"},
    "type": {
        "type": str.upper,
        "choices": ("HTTP", "TCP", "HTTP+TCP", "UDP", "UNKNOWN"),
        "help": "only such listeners",
    },
    "name": {"help": "only the route table of this name"},
    "fqdn": {"metavar": "TEXT", "help": "only clusters whose name contains this"},
    "subset": {"metavar": "TEXT", "help": "only clusters whose subset contains this"},
    "direction": {
        "type": str.lower,
        "choices": ("inbound", "outbound", "local"),
        "help": "only clusters in this direction",
    },
    "cluster": {"metavar": "NAME", "help": "only the endpoints of this cluster"},
    "status": {"type": str.upper, "choices": STATUSES, "help": "only endpoints in this state"},
}


class Subcommand(NamedTuple):
    summary: str
    aliases: tuple[str, ...]
    filters: tuple[str, ...]


SUBCOMMANDS = {
    "listener": Subcommand("where connections are accepted", ("listeners", "l"), ("port", "address", "type")),
    "route": Subcommand("how HTTP requests are matched", ("routes", "r"), ("name",)),
    "cluster": Subcommand("where traffic can be sent", ("clusters", "c"), ("fqdn", "port", "subset", "direction")),
    "endpoint": Subcommand(
        "the addresses behind each cluster", ("endpoints", "ep"), ("cluster", "address", "port", "status")
    ),
    "bootstrap": Subcommand("what Envoy was started with", ("bootstraps", "b"), ()),
    "all": Subcommand("all of the above", ("a",), tuple(FILTERS)),
    "ecds": Subcommand("the filters that enforce policies, or know pods' addresses", ("ec",), ()),
    "secret": Subcommand("the certificates that it holds, and when they expire", ("secrets", "s"), ()),
    "log": Subcommand("its log levels, which --level changes", ("logs", "o"), ()),
}
POD_FLAGS = ("namespace", "context", "kubeconfig", "proxy_admin_port")


def configure(parser: argparse.ArgumentParser) -> None:
    _add_flags(parser, filters=())
    parser.set_defaults(**dict.fromkeys(("output", "admin", "file", *POD_FLAGS, *FILTERS)))
    subparsers = parser.add_subparsers(title="what to show", metavar="KIND", required=True)
    for kind, (summary, aliases, filters) in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(kind, aliases=aliases, help=summary, description=summary, allow_abbrev=False)
        subparser.add_argument("pod", nargs="?", metavar="POD", help=f"{POD_HELP}; or node/NAME")
        _add_flags(subparser, filters)
        subparser.set_defaults(kind=kind)
        if kind == "log":
            levels = ", ".join(LEVELS)
            subparser.add_argument("--level", type=level_list, default={}, metavar="[LOGGER:]LEVEL,...", help=levels)


def _add_flags(parser: argparse.ArgumentParser, filters: Collection[str]) -> None:
    def add(*names: str, **options: Any) -> None:
        # A subcommand's default would overwrite the same flag given before the subcommand.
        parser.add_argument(*names, default=argparse.SUPPRESS, **options)

    add("-o", "--output", choices=("short", "json", "yaml"), help="default: short, but json for bootstrap")
    add("-n", "--namespace", help="the pod's namespace; default: that of the kubeconfig's context")
    add("--context", help="the kubeconfig context to use")
    add("--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, then ~/.kube/config")
    add("--proxy-admin-port", type=port_number, metavar="PORT", help=f"the admin port in the pod ({PROXY_ADMIN})")
    add("--admin", type=host_port, metavar="HOST:PORT", help="read this Envoy admin address instead of a pod")
    add("-f", "--file", metavar="DUMP", help="read a saved dump instead of a pod; - is standard input")
    # Every filter parses everywhere, so that a misplaced one gets a better answer than "unrecognized".
    for name, options in FILTERS.items():
        add(f"--{name}", **(options if name in filters else options | {"help": argparse.SUPPRESS}))


def _refuse_flags_without_effect(args: argparse.Namespace) -> None:
    sources = {"POD": args.pod, "--admin": args.admin, "--file": args.file}
    given = [name for name, value in sources.items() if value is not None]
    if not given:
        raise CommandError("name a pod, or give --admin HOST:PORT or --file DUMP")
    if len(given) > 1:
        raise CommandError(f"give only one of {' and '.join(given)}")
    if args.kind == "log" and args.file is not None:
        raise CommandError("log needs a running proxy: a dump holds no log levels")
    for name in POD_FLAGS:
        if args.pod is None and getattr(args, name) is not None:
            raise CommandError(f"--{name.replace('_', '-')} applies to a pod, not to {given[0]}")
    accepted = SUBCOMMANDS[args.kind].filters
    for name in FILTERS:
        if getattr(args, name) is None:
            continue
        if name not in accepted:
            takes = ", ".join(f"--{other}" for other in accepted) or "no filter"
            raise CommandError(f"--{name} does not apply to {args.kind}, which takes {takes}")
        if args.kind == "all" and args.output in ("json", "yaml"):
            raise CommandError(f"--{name} does not apply to all -o {args.output}, which prints the whole dump")


def run(args: argparse.Namespace) -> int:
    _refuse_flags_without_effect(args)

    from meshctl.inspect import admin
    from meshctl.inspect.proxy_config import report
    from meshctl.inspect.proxy_config.tables import FilterFlags

    output = args.output or ("json" if args.kind == "bootstrap" else "short")
    if args.kind == "log":
        report.show_levels(apply_levels(_running_proxy(args).post, args.level), output)
    else:
        proxy = _running_proxy(args) if args.file is None else admin.from_file(args.file)
        report.show(proxy, args.kind, FilterFlags(**{name: getattr(args, name) for name in FILTERS}), output)
    return 0


def _running_proxy(args: argparse.Namespace) -> "EnvoyAdmin":
    from meshctl.inspect import admin

    if args.admin is not None:
        return admin.from_address(args.admin)
    target = PodArgument.parse(args.pod, args.namespace)
    return admin.from_pod(target, args.kubeconfig, args.context, args.proxy_admin_port or PROXY_ADMIN)
