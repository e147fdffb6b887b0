import argparse
import os
from pathlib import Path

from controlplane import ports
from meshctl.arguments import HostPort, host_port
from meshctl.errors import CommandError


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
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    parser.add_argument("--log-format", choices=["json", "text"], default="json")


def run(args: argparse.Namespace) -> int:
    if args.config and (args.kubeconfig or args.context):
        raise CommandError("--config reads files instead of a cluster, so it cannot go with --kubeconfig or --context")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # gRPC's own lines would break the log's format.

    import uvloop

    from controlplane import app, logs

    logs.configure(args.log_level, as_json=args.log_format == "json")
    uvloop.run(app.serve(app.Options(args.config, args.kubeconfig, args.context, args.xds_plaintext, args.monitoring)))
    return 0
