"""`meshctl wait`: blocks until objects' `Programmed` conditions hold for their current generations."""

import argparse

from meshctl.arguments import (
    add_all_namespaces_flag,
    add_cluster_flags,
    add_filename_flag,
    duration_seconds,
    namespace_name,
)
from meshctl.errors import CommandError
from meshctl.kube import KubeCluster


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("objects", nargs="*", metavar="OBJECT", help="KIND/NAME... or KIND NAME..., such as vs/reviews")
    add_filename_flag(parser, "FILE", "wait for the objects in this file or folder; - is standard input; repeatable")
    add("--all", action="store_true", help="wait for every object of the kinds that are named, as in `vs,dr --all`")
    add_all_namespaces_flag(parser, "like --all, in every namespace")
    add("-n", "--namespace", type=namespace_name, help="default: the kubeconfig context's")
    add("--timeout", type=duration_seconds, default=60, metavar="DURATION", help="0 looks once (default: 60s)")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.tools.wait import wait
    from meshctl.tools.wait.targets import all_of, from_arguments, from_files, kinds_named, placed

    if not (args.objects or args.paths):
        raise CommandError("name what to wait for, such as vs/reviews or -f rules.yaml")
    if args.all or args.all_namespaces:
        if args.paths:
            raise CommandError("--all and --all-namespaces take kinds, such as vs,dr, and no files")
        kinds, cluster = kinds_named(args.objects), _cluster(args)
        namespace = "" if args.all_namespaces else args.namespace or cluster.default_namespace
        return wait(cluster, all_of(cluster, kinds, namespace), args.timeout)
    named = from_arguments(args.objects, args.namespace or "")
    named += from_files(args.paths, args.namespace or "") if args.paths else []
    if not named:
        raise CommandError("the files hold no Istio objects, and none of the Gateway API")
    cluster = _cluster(args)
    return wait(cluster, list(dict.fromkeys(placed(cluster, target) for target in named)), args.timeout)


def _cluster(args: argparse.Namespace) -> KubeCluster:
    cluster = KubeCluster(args.kubeconfig, args.context)
    cluster.get("/version", "the server's version")  # Elsewhere, a 404 is taken for a kind that is not installed.
    return cluster
