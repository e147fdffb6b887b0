"""`meshctl haproxy`: runs the load balancers of the Ingresses that are placed on this node."""

import argparse
import os
import shutil
from pathlib import Path

from controlplane.config.schema.scalars import host_name
from meshctl.arguments import add_cluster_flags
from meshctl.errors import CommandError

_MOST_THREADS = 4  # Every Ingress has an HAProxy of its own.


def user_id(text: str) -> int:
    if not 0 < int(text) < 2**31:
        raise ValueError(text)
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--node", required=True, type=host_name, metavar="NAME", help="the name of this node")
    add(
        "--state",
        type=Path,
        default=Path("/run/meshctl-haproxy"),
        metavar="FOLDER",
        help="where configs, keys and sockets are kept (default: %(default)s)",
    )
    add("--user", type=user_id, metavar="UID", help="run HAProxy's workers as this user, in an empty root")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    import asyncio

    from controlplane import logs
    from controlplane.kube.client import KubeClient
    from controlplane.providers.haproxy.agent import HaproxyAgent
    from controlplane.providers.haproxy.haproxy_config import Worker

    if missing := [program for program in ("haproxy", "keepalived", "ip", "setpriv") if not shutil.which(program)]:
        raise CommandError(f"not on the PATH: {', '.join(missing)}")
    os.umask(0o077)
    logs.configure("info", as_json=True)
    worker = Worker(min(len(os.sched_getaffinity(0)), _MOST_THREADS), args.user)
    asyncio.run(HaproxyAgent(KubeClient(args.kubeconfig, args.context), args.node, args.state.resolve(), worker).run())
    return 0
