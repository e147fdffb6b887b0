import argparse
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from controlplane import ports
from meshctl.arguments import HostPort, host_port
from meshctl.errors import CommandError
from meshctl.terminal import printable, structured, table

if TYPE_CHECKING:
    from controlplane.api.introspection_pb2 import ListProxiesResponse, Proxy

_TYPES = ("CDS", "LDS", "EDS", "RDS")
_TIMEOUT_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--xds-address",
        type=host_port,
        metavar="HOST:PORT",
        help=f"the control plane (default: the running demo's, or else 127.0.0.1:{ports.XDS_PLAINTEXT})",
    )
    parser.add_argument("-n", "--namespace", default="", help="only the proxies in this namespace")
    parser.add_argument("-o", "--output", choices=["short", "json", "yaml"], default="short")


def _fetch(address: HostPort, namespace: str) -> "ListProxiesResponse":
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from controlplane.api import INTROSPECTION
    from controlplane.api.introspection_pb2 import ListProxiesRequest, ListProxiesResponse

    options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(str(address), options) as channel:
        method = f"/{INTROSPECTION}/ListProxies"
        call = channel.unary_unary(method, ListProxiesRequest.SerializeToString, ListProxiesResponse.FromString)
        try:
            return call(ListProxiesRequest(namespace=namespace), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            reason = error.code().name.lower().replace("_", " ")
            raise CommandError(f"no meshctl control plane answers at {address} ({reason}); see --xds-address") from None


def _summary(proxies: "Sequence[Proxy]") -> str:
    rows, reasons = [], []
    for proxy in proxies:
        name = f"{proxy.name}.{proxy.namespace}"
        states = {status.type: status.State.Name(status.state).replace("_", " ") for status in proxy.types}
        rows.append([name, *(states[kind] for kind in _TYPES), proxy.protocol, proxy.envoy_version or "-"])
        reasons += [printable(f"{name} rejected {each.type}: {each.reason}") for each in proxy.types if each.reason]
    return "\n".join([table(["NAME", *_TYPES, "PROTOCOL", "VERSION"], rows), *(["", *reasons] if reasons else [])])


def run(args: argparse.Namespace) -> int:
    from google.protobuf.json_format import MessageToDict

    from meshctl.demo.registry import running_demo

    demo = None if args.xds_address else running_demo()
    address = args.xds_address or (demo.xds if demo else HostPort("127.0.0.1", ports.XDS_PLAINTEXT))
    response = _fetch(address, args.namespace)
    if args.output == "short":
        print(_summary(response.proxies))
    else:
        print(structured(MessageToDict(response, always_print_fields_with_no_presence=True), args.output))
    return 0
