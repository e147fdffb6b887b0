"""`meshctl install`: installs meshctl into a cluster, or upgrades it."""

import argparse
import sys

from meshctl import arguments, defaults
from meshctl.errors import CommandError
from meshctl.output.terminal import printable

_TIMEOUT = 5 * 60
_CLUSTER = object()  # What --from-istio reads when it has no FILE.
_INSTALL_FLAGS = {
    "values_files": "--values",
    "set_values": "--set",
    "set_strings": "--set-string",
    "image": "--image",
    "envoy_image": "--envoy-image",
    "components": "--with",
    "reset_values": "--reset-values",
    "dry_run": "--dry-run",
    "timeout": "--timeout",
}
_CLUSTER_FLAGS = {"namespace": "--namespace", "kubeconfig": "--kubeconfig", "context": "--context"}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    arguments.add_installation_namespace_flag(parser)
    add(
        "--with",
        dest="components",
        action="append",
        default=[],
        choices=defaults.OPTIONAL_COMPONENTS,
        help="also install the capture agent, a load-balancer provider, or beside Istio the gateway; repeatable",
    )
    add("--reset-values", action="store_true", help="forget the values that earlier installs were given")
    add("--dry-run", action="store_true", help="print the manifests, and change nothing")
    add(
        "--timeout",
        type=arguments.duration_seconds,
        metavar="DURATION",
        help="how long to wait until it is ready; 0 does not wait (default: 5m)",
    )
    add(
        "--from-istio",
        nargs="?",
        const=_CLUSTER,
        metavar="FILE",
        help="change nothing, but print the values that match the cluster's Istio, or an IstioOperator in FILE",
    )
    arguments.add_cluster_flags(parser)
    arguments.add_values_flags(parser, is_install=True)


def run(args: argparse.Namespace) -> int:
    return _install(args) if args.from_istio is None else _print_istios_values(args)


def _print_istios_values(args: argparse.Namespace) -> int:
    from meshctl.kube import KubeCluster
    from meshctl.tools.from_istio.output import print_values

    def refuse(flags: dict[str, str], reason: str) -> None:
        for name, flag in flags.items():
            if (value := getattr(args, name)) is not False and value not in (None, []):
                raise CommandError(f"{reason}, so it cannot go with {flag}")

    refuse(_INSTALL_FLAGS, "--from-istio only prints values")
    if args.from_istio is _CLUSTER:
        print_values(KubeCluster(args.kubeconfig, args.context), args.namespace)
    else:
        refuse(_CLUSTER_FLAGS, "--from-istio FILE reads no cluster")
        print_values(args.from_istio, None)
    return 0


def _install(args: argparse.Namespace) -> int:
    from controlplane.kube.access import kubeconfig_files
    from meshctl.install.chart import complete
    from meshctl.install.choices import InstallFlags
    from meshctl.install.installer import install
    from meshctl.install.plan import plan, plan_for_empty_cluster
    from meshctl.install.values import given_values
    from meshctl.kube import KubeCluster
    from meshctl.output.yamltext import to_yaml

    flags = InstallFlags(args.namespace, given_values(args), tuple(args.components), args.reset_values)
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

    values, namespace = complete(chosen.choice.values), chosen.choice.namespace
    print(printable(f"Installing {values['image']} with {values['envoyImage']} in namespace {namespace}"))
    timeout = _TIMEOUT if args.timeout is None else args.timeout
    install(cluster, chosen, timeout, lambda line: print(printable(line), flush=True))
    if not timeout:
        print("Applied. `meshctl check` shows when it is ready.")
    elif values["besideIstio"]:
        print("meshctl is ready. To move a namespace from Istio, label it and restart its pods:")
        labels = f"{defaults.INJECTION_LABEL}=enabled istio-injection=disabled istio.io/rev-"
        print(f"    kubectl label namespace NAME --overwrite {labels}")
    else:
        print("meshctl is ready. To give a namespace's new pods a sidecar:")
        print("    kubectl label namespace NAME istio-injection=enabled")
    return 0
