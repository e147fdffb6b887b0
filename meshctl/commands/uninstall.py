"""`meshctl uninstall`: removes meshctl, or one optional component, from a cluster."""

import argparse

from meshctl import defaults
from meshctl.arguments import add_cluster_flags, add_installation_namespace_flag
from meshctl.errors import CommandError


def configure(parser: argparse.ArgumentParser) -> None:
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--only",
        # Not the capture agent, which new pods wait for until an install tells injection that it is gone.
        choices=[name for name in defaults.OPTIONAL_COMPONENTS if name != "capture"],
        help="remove the gateway or a provider's DaemonSet, and no more",
    )
    extent.add_argument(
        "--purge",
        action="store_true",
        help="also delete the CA, the settings, Gateways' own proxies, and meshctl's CRDs with every rule in them",
    )
    add_installation_namespace_flag(parser)
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    from meshctl.install.installed import refuse_helm_release
    from meshctl.install.objects import installed_namespace, list_all
    from meshctl.install.removal import managed_gateway_objects, remove, remove_component
    from meshctl.kube import KubeCluster, is_running

    cluster = KubeCluster(args.kubeconfig, args.context)
    refuse_helm_release(cluster, "upgrade" if args.only else "uninstall")
    installed = installed_namespace(cluster)
    if installed and args.namespace not in (None, installed):
        raise CommandError(f"meshctl is installed in namespace {installed}, not in {args.namespace}")
    namespace = installed or args.namespace or defaults.NAMESPACE
    if args.only:
        print(*(list(remove_component(cluster, namespace, args.only)) or ["There is nothing to remove."]), sep="\n")
        return 0
    did_anything = False
    for line in remove(cluster, namespace, purge=args.purge):
        print(line, flush=True)
        did_anything = True
    if not did_anything:
        print("There is nothing to remove.")
    elif not args.purge:
        print(f"Your rules, settings and CA are kept. `meshctl uninstall --purge -n {namespace}` deletes them.")
    if proxies := ", ".join(f"{ref.namespace}/{ref.name}" for ref in managed_gateway_objects(cluster, "Deployment")):
        print(f"These Gateways' proxies keep their last config and their addresses, until you purge them: {proxies}")
    sidecars = filter(is_running, list_all(cluster, "Pod", labelSelector=f"{defaults.PROXY_LABEL}=sidecar"))
    if namespaces := sorted({pod["metadata"]["namespace"] for pod in sidecars}):
        print(f"Restart the pods that still have a sidecar, before their certificates expire: {', '.join(namespaces)}")
    return 0
