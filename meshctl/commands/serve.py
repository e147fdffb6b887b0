"""`meshctl serve`: runs the control plane."""

import argparse
import os
import secrets
import socket
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from controlplane import ports
from meshctl.addresses import HostPort
from meshctl.arguments import host_port, namespace_name
from meshctl.errors import CommandError

if TYPE_CHECKING:
    from controlplane.injection import Defaults

_NEEDS = {
    "certificate_lifetime": ("xds_tls",),
    "webhooks": ("xds_tls",),
    "injection": ("webhooks",),
    "image": ("webhooks",),
    "envoy_image": ("webhooks",),
    "deploy_gateways": ("webhooks",),
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="watch this YAML file or folder instead of a cluster; repeat for more",
    )
    parser.add_argument(
        "--kubeconfig", metavar="FILE", help="default: $KUBECONFIG, the pod's own account, or ~/.kube/config"
    )
    parser.add_argument("--context", help="the kubeconfig context to use")
    parser.add_argument(
        "--xds-plaintext",
        type=host_port,
        default=HostPort("127.0.0.1", ports.XDS_PLAINTEXT),
        metavar="HOST:PORT",
        help="where proxies connect, with no TLS and no authentication (default: %(default)s)",
    )
    parser.add_argument(
        "--monitoring",
        type=host_port,
        default=HostPort("0.0.0.0", ports.MONITORING),
        metavar="HOST:PORT",
        help="where /healthz, /ready and /metrics are served (default: %(default)s)",
    )
    parser.add_argument(
        "--stream-lifetime",
        default="30m",
        metavar="DURATION",
        help="have each proxy reconnect within this long, so that replicas share them; from 10s (default: %(default)s)",
    )
    add = parser.add_argument_group("in a cluster").add_argument
    add("--xds-tls", type=host_port, metavar="HOST:PORT", help="be the mesh's CA, and serve authenticated proxies here")
    add(
        "-n",
        "--namespace",
        type=namespace_name,
        default=os.environ.get("POD_NAMESPACE") or "istio-system",
        help="where the CA, the Leases and the settings are kept (default: $POD_NAMESPACE, or istio-system)",
    )
    add("--certificate-lifetime", metavar="DURATION", help="of proxies' certificates, from 10s (default: 24h)")
    add("--webhooks", type=host_port, metavar="HOST:PORT", help="serve sidecar injection here")
    add("--image", help="meshctl's image for injected pods (default: that of the container meshctl of $POD_NAME)")
    add("--envoy-image", metavar="IMAGE", help="Envoy's (default: that of the init container envoy of $POD_NAME)")
    add("--injection", metavar="JSON", help="the defaults of injected pods, which the chart makes from its values")
    add("--beside-istio", action="store_true", help="leave the GatewayClass istio to Istio, which is installed too")
    add("--deploy-gateways", action="store_true", help="give each Gateway of the Gateway API its own proxies")
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    parser.add_argument("--log-format", choices=["json", "text"], default="json")


def _check_flags(args: argparse.Namespace) -> None:
    def flag(name: str) -> str:
        return "--" + name.replace("_", "-")

    for name in ("kubeconfig", "context", "xds_tls"):
        if args.config and getattr(args, name):
            raise CommandError(f"--config reads files instead of a cluster, so it cannot go with {flag(name)}")
    for name, needs in _NEEDS.items():
        if getattr(args, name) and (missing := [flag(need) for need in needs if not getattr(args, need)]):
            raise CommandError(f"{flag(name)} needs {' and '.join(missing)}")
    if args.webhooks and not (os.environ.get("POD_NAME") or (args.image and args.envoy_image)):
        raise CommandError("--webhooks needs --image and --envoy-image, or $POD_NAME to name the pod that has them")


def _injection_defaults(text: str | None) -> "Defaults":
    import msgspec

    from controlplane.injection import BUILT_IN, InjectionError, read_defaults

    try:
        return BUILT_IN if text is None else read_defaults(msgspec.json.decode(text))
    except (msgspec.DecodeError, UnicodeError, RecursionError, InjectionError) as error:
        raise CommandError(f"--injection: {error}") from None


def _lifetime(flag: str, text: str) -> timedelta:
    from controlplane.config.schema.scalars import duration
    from controlplane.config.schema.spec import Invalid

    try:
        lifetime = timedelta(microseconds=duration(text) // 1000)
    except Invalid as error:
        raise CommandError(f"{flag}: {error}") from None
    if lifetime < timedelta(seconds=10):
        raise CommandError(f"{flag} must be at least 10s")
    return lifetime


def run(args: argparse.Namespace) -> int:
    _check_flags(args)
    lifetime = _lifetime("--certificate-lifetime", args.certificate_lifetime or "24h")
    stream_lifetime = _lifetime("--stream-lifetime", args.stream_lifetime)
    defaults = _injection_defaults(args.injection)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own lines would break the log's format.

    import uvloop

    from controlplane import app, logs, memory

    replica = os.environ.get("POD_NAME") or f"{socket.gethostname()}-{secrets.token_hex(3)}"
    options = app.ServerOptions(
        config=args.config,
        kubeconfig=args.kubeconfig,
        context=args.context,
        namespace=args.namespace,
        replica=replica,
        xds=args.xds_plaintext,
        monitoring=args.monitoring,
        stream_lifetime=stream_lifetime,
        security=app.SecurityOptions(args.xds_tls, lifetime) if args.xds_tls else None,
        injection=app.InjectionOptions(args.webhooks, args.image, args.envoy_image, defaults, args.deploy_gateways)
        if args.webhooks
        else None,
        is_beside_istio=args.beside_istio,
    )
    logs.configure(args.log_level, as_json=args.log_format == "json")
    memory.tune()
    uvloop.run(app.ControlPlane(options).run())
    return 0
