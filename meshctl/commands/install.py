"""`meshctl install`: installs meshctl into a cluster, or upgrades it."""

import argparse
import sys

from meshctl import arguments, defaults
from meshctl.output.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_image_flags(parser, or_installed=True)
    arguments.add_installation_namespace_flag(parser)
    add(
        "--with",
        dest="components",
        action="append",
        default=[],
        choices=defaults.OPTIONAL_COMPONENTS,
        help="also install a load-balancer provider's DaemonSet, or beside Istio the gateway; may be repeated",
    )
    add("--dry-run", action="store_true", help="print the manifests, and change nothing")
    add(
        "--timeout",
        type=arguments.duration_seconds,
        default="5m",
        metavar="DURATION",
        help="how long to wait until it is ready; 0 does not wait (default: %(default)s)",
    )
    arguments.add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from controlplane.kube.access import kubeconfig_files
    from meshctl.install.installer import InstallFlags, install, plan, plan_for_empty_cluster
    from meshctl.kube import KubeCluster
    from meshctl.output.yamltext import to_yaml

    flags = InstallFlags(args.namespace, args.image, args.envoy_image, frozenset(args.components))
    if args.dry_run and not (args.kubeconfig or args.context or kubeconfig_files(None)):
        chosen = plan_for_empty_cluster(flags)
    else:
        cluster = KubeCluster(args.kubeconfig, args.context)
        chosen = plan(cluster, flags)
    for note in chosen.notes:
        print(printable(note), file=sys.stderr if args.dry_run else sys.stdout)
    if args.dry_run:
        print("\n---\n".join(map(to_yaml, (*chosen.untouched, *chosen.manifests))))
        return 0

    settings = chosen.settings
    print(printable(f"Installing {settings.image} with {settings.envoy_image} in namespace {settings.namespace}"))
    install(cluster, chosen.manifests, args.timeout, lambda line: print(printable(line), flush=True))
    if not args.timeout:
        print("Applied. `meshctl check` shows when it is ready.")
    elif settings.beside_istio:
        print("meshctl is ready. To move a namespace from Istio, label it and restart its pods:")
        labels = f"{defaults.INJECTION_LABEL}=enabled istio-injection=disabled istio.io/rev-"
        print(f"    kubectl label namespace NAME --overwrite {labels}")
    else:
        print("meshctl is ready. To give a namespace's new pods a sidecar:")
        print("    kubectl label namespace NAME istio-injection=enabled")
    return 0
