"""`meshctl version`: the versions of this command, of each replica, and of the proxies."""

import argparse
from typing import TYPE_CHECKING

from controlplane import __version__
from controlplane.errors import UserError
from meshctl.arguments import add_cluster_flags, host_port
from meshctl.errors import CommandError
from meshctl.output.terminal import structured, table, tell

if TYPE_CHECKING:
    from meshctl.client.versions import Versions


def configure(parser: argparse.ArgumentParser) -> None:
    add_source = parser.add_mutually_exclusive_group().add_argument
    add_source("--client", action="store_true", help="show only this command's version, and ask no cluster")
    add_source(
        "--xds-address", type=host_port, metavar="HOST:PORT", help="ask this control plane, and not the cluster's"
    )
    parser.add_argument("-o", "--output", choices=["short", "json", "yaml"], default="short")
    add_cluster_flags(parser)
    parser.epilog = "It exits with 1 if the cluster or a replica does not answer, after it has shown the rest."


def run(args: argparse.Namespace) -> int:
    if args.xds_address and (args.kubeconfig or args.context):
        raise CommandError("--xds-address does not go with --kubeconfig or --context")
    document: dict[str, object] = {"client": {"version": __version__}}
    if args.output == "short":
        print(f"meshctl {__version__}", flush=True)
    try:
        versions = None if args.client else _ask(args)
    except UserError:
        if args.output != "short":
            print(structured(document, args.output), flush=True)
        raise
    if args.output != "short":
        print(structured(document | (_document(versions) if versions else {}), args.output), flush=True)
    elif versions and versions.replicas:
        print("", *_tables(versions), sep="\n", flush=True)
    if versions and (silent := [replica for replica in versions.replicas if replica.problem]):
        why = "; ".join(f"{replica.name}: {replica.problem}" for replica in silent)
        raise CommandError(f"the proxies of {len(silent)} of {len(versions.replicas)} replicas are not shown. {why}")
    return 0


def _ask(args: argparse.Namespace) -> "Versions | None":
    from controlplane.kube.access import kubeconfig_files
    from meshctl.client.control_plane import ask_control_plane
    from meshctl.client.versions import ask_version, cluster_versions, versions_in
    from meshctl.kube import KubeCluster

    if args.xds_address:
        [answer] = ask_control_plane(ask_version, args.xds_address, None, None)
        return versions_in([answer._replace(replica=str(args.xds_address))], {})
    if not (args.kubeconfig or args.context or kubeconfig_files(None)):
        tell("note", "there is no kubeconfig, so no cluster was asked; name one with --kubeconfig or $KUBECONFIG")
        return None
    cluster = KubeCluster(args.kubeconfig, args.context)
    versions = cluster_versions(cluster)
    if not versions.replicas:
        tell("note", f"the cluster at {cluster.server} has no meshctl pods; `meshctl check` says why")
    return versions


def _tables(versions: "Versions") -> list[str]:
    replicas = (
        (replica.name, "no answer" if replica.problem else replica.version or "not reported", replica.image or "-")
        for replica in versions.replicas
    )
    proxies = [
        (count, group.role, group.envoy_version or "-", group.image or "-") for group, count in versions.proxies.items()
    ]
    connected = table(("PROXIES", "ROLE", "ENVOY", "SET UP BY"), proxies) if proxies else "No proxy was found."
    return [table(("REPLICA", "VERSION", "IMAGE"), replicas), "", connected]


def _document(versions: "Versions") -> dict[str, object]:
    return {
        "replicas": [replica._asdict() for replica in versions.replicas],
        "proxies": [
            {"count": count, "role": group.role, "envoyVersion": group.envoy_version, "image": group.image}
            for group, count in versions.proxies.items()
        ],
    }
