import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane import ports
from meshctl.arguments import HostPort, host_port
from meshctl.errors import CommandError
from meshctl.installation.flags import add_cluster_flags
from meshctl.terminal import printable, structured, table

if TYPE_CHECKING:
    from controlplane.api.introspection_pb2 import Proxy
    from meshctl.installation.replicas import Answer

# These come first and in this order. Any other type that the control plane reports follows.
_TYPES = ("CDS", "LDS", "EDS", "RDS")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--xds-address",
        type=host_port,
        metavar="HOST:PORT",
        help="the control plane (default: the running demo's, or every replica in the cluster, "
        f"or else 127.0.0.1:{ports.XDS_PLAINTEXT})",
    )
    parser.add_argument("-n", "--namespace", default="", help="only the proxies in this namespace")
    parser.add_argument("-o", "--output", choices=["short", "json", "yaml"], default="short")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    answers = _answers(args)
    served = [(proxy, answer.replica) for answer in answers for proxy in answer.proxies]
    served.sort(key=lambda each: (each[0].namespace, each[0].name))
    silent = [answer for answer in answers if answer.problem]
    if args.output == "short":
        print(_summary(served, show_replica=any(answer.replica for answer in answers)), flush=True)
    else:
        print(structured(_document(served, silent), args.output), flush=True)
    if silent:
        reasons = "; ".join(f"{answer.replica}: {answer.problem}" for answer in silent)
        raise CommandError(f"the proxies of {len(silent)} of {len(answers)} replicas are not shown. {reasons}")
    return 0


def _answers(args: argparse.Namespace) -> "list[Answer]":
    from controlplane.kubeconfig import kubeconfig_files
    from meshctl.demo.registry import running_demo
    from meshctl.installation.replicas import ask, find_replicas
    from meshctl.kube import Cluster

    names_cluster = args.kubeconfig or args.context
    if args.xds_address:
        if names_cluster:
            raise CommandError("--xds-address does not go with --kubeconfig or --context")
        return [_ask_directly(args.xds_address, args.namespace)]
    if not names_cluster and (demo := running_demo()):
        return [_ask_directly(demo.xds, args.namespace)]
    context = ""
    if names_cluster or kubeconfig_files(None):
        cluster = Cluster(args.kubeconfig, args.context)
        if replicas := find_replicas(cluster):
            return ask(cluster, replicas, args.namespace)
        context = "the cluster has no meshctl pods, and "
    return [_ask_directly(HostPort("127.0.0.1", ports.XDS_PLAINTEXT), args.namespace, context)]


def _ask_directly(address: HostPort, namespace: str, context: str = "") -> "Answer":
    from meshctl.installation.introspection import NoAnswerError, list_proxies
    from meshctl.installation.replicas import Answer

    try:
        return Answer("", list_proxies(str(address), namespace))
    except NoAnswerError as error:
        problem = f"{context}no meshctl control plane answers at {address} ({error}); see --xds-address"
        raise CommandError(problem) from None


def _summary(served: "Sequence[tuple[Proxy, str]]", *, show_replica: bool) -> str:
    types = list(dict.fromkeys([*_TYPES, *(each.type for proxy, _ in served for each in proxy.types)]))
    rows, reasons = [], []
    for proxy, replica in served:
        name = f"{proxy.name}.{proxy.namespace}"
        states = {status.type: status.State.Name(status.state).replace("_", " ") for status in proxy.types}
        row = [name, *(states.get(kind, "-") for kind in types), proxy.protocol, proxy.envoy_version or "-"]
        rows.append([*row, replica] if show_replica else row)
        reasons += [printable(f"{name} rejected {each.type}: {each.reason}") for each in proxy.types if each.reason]
    headings = ["NAME", *types, "PROTOCOL", "VERSION", *(["REPLICA"] if show_replica else [])]
    return "\n".join([table(headings, rows), *(["", *reasons] if reasons else [])])


def _document(served: "Sequence[tuple[Proxy, str]]", silent: "Sequence[Answer]") -> dict[str, object]:
    from google.protobuf.json_format import MessageToDict

    proxies = [
        MessageToDict(proxy, always_print_fields_with_no_presence=True) | ({"replica": replica} if replica else {})
        for proxy, replica in served
    ]
    unanswered = [{"replica": answer.replica, "reason": answer.problem} for answer in silent]
    return {"proxies": proxies, **({"unanswered": unanswered} if silent else {})}
