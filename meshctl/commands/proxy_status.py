"""`meshctl proxy-status`: which proxies are in sync, or how one differs from what it was sent."""

import argparse
import functools
import sys
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from controlplane import ports
from meshctl.arguments import PodArgument, add_all_namespaces_flag, add_cluster_flags, host_port
from meshctl.errors import CommandError
from meshctl.output.terminal import Style, Styler, printable, structured, table

if TYPE_CHECKING:
    from controlplane.api.introspection_pb2 import Proxy
    from meshctl.client.control_plane import ReplicaAnswer, SentConfig
    from meshctl.inspect import admin

# These come first and in this order. Any other type that the control plane reports follows.
_TYPES = ("CDS", "LDS", "EDS", "RDS")
_STYLES = {"SYNCED": Style.GREEN, "STALE": Style.YELLOW, "REJECTED": Style.RED}
# The two sides cannot be read at one instant, so a difference may be no more than a push on its way.
_ATTEMPTS, _SECONDS_BETWEEN_ATTEMPTS = 3, 0.3


def configure(parser: argparse.ArgumentParser) -> None:
    add_proxy = parser.add_mutually_exclusive_group().add_argument
    add_proxy("pod", nargs="?", metavar="POD", help="compare what this pod's Envoy holds with what it was sent")
    add_proxy("--admin", type=host_port, metavar="HOST:PORT", help="the same, for the Envoy with this admin address")
    add_proxy("-f", "--file", metavar="DUMP", help="the same, for a saved /config_dump?include_eds; - is stdin")
    parser.add_argument(
        "--xds-address",
        type=host_port,
        metavar="HOST:PORT",
        help="the control plane (default: the running demo's, or every replica in the cluster, "
        f"or else 127.0.0.1:{ports.XDS_PLAINTEXT})",
    )
    parser.add_argument("-n", "--namespace", default="", help="the pod's; with no pod, list only this one's proxies")
    add_all_namespaces_flag(parser, "list the proxies of every namespace")
    parser.add_argument("-o", "--output", choices=["short", "json", "yaml"], default="short")
    add_cluster_flags(parser)
    parser.epilog = "A comparison exits with 0 if the two match, 1 if they differ, and 2 if either cannot be read."


def run(args: argparse.Namespace) -> int:
    if args.xds_address and (args.kubeconfig or args.context) and args.pod is None:
        raise CommandError("--xds-address does not go with --kubeconfig or --context, unless they lead to a POD")
    if (args.pod, args.admin, args.file) == (None, None, None):
        return _list(args)
    args.error_status = 2
    if args.all_namespaces:
        raise CommandError("--all-namespaces is for the list of proxies, not for comparing one")
    return _compare(args)


def _list(args: argparse.Namespace) -> int:
    from meshctl.client.control_plane import ask_control_plane, list_proxies

    question = functools.partial(list_proxies, namespace="" if args.all_namespaces else args.namespace)
    answers = ask_control_plane(question, args.xds_address, args.kubeconfig, args.context)
    served = [(proxy, answer.replica) for answer in answers for proxy in answer.proxies]
    served.sort(key=lambda pair: (pair[0].namespace, pair[0].name))
    unanswered = [answer for answer in answers if answer.problem]
    if args.output == "short":
        print(_summary(served, show_replica=any(answer.replica for answer in answers)), flush=True)
    else:
        print(structured(_document(served, unanswered), args.output), flush=True)
    if unanswered:
        raise CommandError(
            f"the proxies of {len(unanswered)} of {len(answers)} replicas are not shown. {_why(unanswered)}"
        )
    return 0


def _compare(args: argparse.Namespace) -> int:
    from meshctl.inspect.comparison import as_document, compare, matches, text_lines

    envoy, may_be_of_demo = _envoy(args)
    earlier = None
    for _ in range(_ATTEMPTS):
        dump = envoy("/config_dump?include_eds")
        sent, replica = _sent(args, dump.node_id(), may_be_of_demo)
        comparison = compare(sent, dump)
        if matches(comparison) or comparison == earlier:
            break
        earlier = comparison
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    if args.output == "short":
        print(*text_lines(sent.proxy, replica, comparison, Styler(sys.stdout)), sep="\n")
    else:
        print(structured(as_document(sent.proxy, replica, comparison), args.output))
    return int(not matches(comparison))


def _envoy(args: argparse.Namespace) -> "tuple[admin.DumpSource, bool]":
    """The proxy to read, and whether a running demo may be its control plane."""
    from meshctl.inspect import admin

    if args.pod is not None:
        target = PodArgument.parse(args.pod, args.namespace or None)
        envoy = admin.from_pod(target, args.kubeconfig, args.context, ports.PROXY_ADMIN)
        return envoy, not envoy.is_in_cluster
    if args.namespace:
        raise CommandError("--namespace applies to a pod, not to --admin or --file")
    return admin.from_address(args.admin) if args.admin else admin.from_file(args.file), True


def _sent(args: argparse.Namespace, node_id: str, asks_demo: bool) -> "tuple[SentConfig, str]":
    from meshctl.client.control_plane import ask_control_plane, sent_configs

    question = functools.partial(sent_configs, node_id=node_id)
    answers = ask_control_plane(question, args.xds_address, args.kubeconfig, args.context, asks_demo)
    # A replica that the proxy has left may not have noticed yet.
    if found := [(sent, answer.replica) for answer in answers for sent in answer.proxies]:
        return max(found, key=lambda pair: pair[0].proxy.connected_at)
    if unanswered := [answer for answer in answers if answer.problem]:
        raise CommandError(f"the proxy {node_id} is not connected to a replica that answers. {_why(unanswered)}")
    raise CommandError(f"the proxy {node_id} is not connected to the control plane; its log may say why")


def _why(unanswered: "Sequence[ReplicaAnswer[Any]]") -> str:
    return "; ".join(f"{answer.replica}: {answer.problem}" for answer in unanswered)


def _summary(served: "Sequence[tuple[Proxy, str]]", *, show_replica: bool) -> str:
    types = list(dict.fromkeys([*_TYPES, *(status.type for proxy, _ in served for status in proxy.types)]))
    rows, reasons = [], []
    for proxy, replica in served:
        name = f"{proxy.name}.{proxy.namespace}"
        states = {status.type: status.State.Name(status.state).replace("_", " ") for status in proxy.types}
        row = [name, *(states.get(kind, "-") for kind in types), proxy.protocol, proxy.envoy_version or "-"]
        rows.append([*row, replica] if show_replica else row)
        reasons += [
            printable(f"{name} rejected {status.type}: {status.reason}") for status in proxy.types if status.reason
        ]
    headings = ["NAME", *types, "PROTOCOL", "VERSION", *(["REPLICA"] if show_replica else [])]
    return "\n".join([table(headings, rows, _STYLES), *(["", *reasons] if reasons else [])])


def _document(served: "Sequence[tuple[Proxy, str]]", unanswered: "Sequence[ReplicaAnswer[Proxy]]") -> dict[str, object]:
    from google.protobuf.json_format import MessageToDict

    proxies = [
        MessageToDict(proxy, always_print_fields_with_no_presence=True) | ({"replica": replica} if replica else {})
        for proxy, replica in served
    ]
    reasons = [{"replica": answer.replica, "reason": answer.problem} for answer in unanswered]
    return {"proxies": proxies, **({"unanswered": reasons} if unanswered else {})}
