"""`meshctl wait`: blocks until objects' `Programmed` conditions hold for their current generations."""

import argparse

from meshctl.arguments import (
    add_cluster_flags,
    add_filename_flag,
    duration_seconds,
    namespace_name,
)
from meshctl.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("objects", nargs="*", metavar="OBJECT", help="KIND/NAME... or KIND NAME..., such as vs/reviews")
    add_filename_flag(
        parser, "FILE", "wait for the Istio objects in this file or folder; - is standard input; repeatable"
    )
    add("-n", "--namespace", type=namespace_name, help="default: the kubeconfig context's")
    add("--timeout", type=duration_seconds, default=60, metavar="DURATION", help="0 looks once (default: 60s)")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.kube import KubeCluster
    from meshctl.tools.wait import from_arguments, from_files, wait

    if not (args.objects or args.paths):
        raise CommandError("name what to wait for, such as vs/reviews or -f rules.yaml")
    named = from_arguments(args.objects, args.namespace or "")
    named += from_files(args.paths, args.namespace or "") if args.paths else []
    if not named:
        raise CommandError("the files hold no Istio objects")
    cluster = KubeCluster(args.kubeconfig, args.context)
    cluster.get("/version", "the server's version")  # Elsewhere, a 404 is taken for a kind that is not installed.
    placed = (target._replace(namespace=target.namespace or cluster.default_namespace) for target in named)
    return wait(cluster, list(dict.fromkeys(placed)), args.timeout)
