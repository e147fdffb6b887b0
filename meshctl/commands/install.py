import argparse
import sys

from meshctl.installation import defaults, flags
from meshctl.sidecar.options import namespace_name
from meshctl.terminal import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_image_flags(parser)
    add(
        "-n",
        "--namespace",
        type=namespace_name,
        help=f"default: where meshctl is installed, or else {defaults.NAMESPACE}",
    )
    add(
        "--with",
        dest="add_ons",
        action="append",
        default=[],
        choices=defaults.ADD_ONS,
        help="also install the DaemonSet of this load-balancer provider; may be repeated",
    )
    add("--dry-run", action="store_true", help="print the manifests, and change nothing")
    add(
        "--timeout",
        type=flags.seconds,
        default="5m",
        metavar="DURATION",
        help="how long to wait until it is ready; 0 does not wait (default: %(default)s)",
    )
    flags.add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from controlplane.kubeconfig import kubeconfig_files
    from meshctl.installation.apply import install
    from meshctl.installation.manifests import Settings, render
    from meshctl.installation.plan import Plan, plan
    from meshctl.kube import Cluster
    from meshctl.yamltext import to_yaml

    if args.dry_run and not (args.kubeconfig or args.context or kubeconfig_files(None)):
        settings = Settings(args.namespace or defaults.NAMESPACE, args.image, args.envoy_image)
        settings = settings._replace(add_ons=tuple(sorted(set(args.add_ons))))
        chosen = Plan(settings, render(settings), ["There is no kubeconfig: this is for a cluster without Istio"])
    else:
        cluster = Cluster(args.kubeconfig, args.context)
        chosen = plan(cluster, args.namespace, args.image, args.envoy_image, args.add_ons)
    for note in chosen.notes:
        print(note, file=sys.stderr if args.dry_run else sys.stdout)
    if args.dry_run:
        print("\n---\n".join(map(to_yaml, chosen.manifests)))
        return 0

    print(f"Installing {args.image} with {args.envoy_image} in namespace {chosen.settings.namespace}")
    install(cluster, chosen.manifests, args.timeout, lambda line: print(printable(line), flush=True))
    if not args.timeout:
        print("Applied. `meshctl check` shows when it is ready.")
    elif chosen.settings.beside_istio:
        print("meshctl is ready. To move a namespace from Istio, label it and restart its pods:")
        labels = f"{defaults.INJECTION_LABEL}=enabled istio-injection=disabled istio.io/rev-"
        print(f"    kubectl label namespace NAME --overwrite {labels}")
    else:
        print("meshctl is ready. To give a namespace's new pods a sidecar:")
        print("    kubectl label namespace NAME istio-injection=enabled")
    return 0
