"""Taking meshctl out of a cluster. Every step can be repeated, so an interrupted removal can be run again."""

from collections.abc import Iterator

from meshctl import defaults
from meshctl.install.manifests import InstallSettings, is_of_gateway, render, render_folder
from meshctl.install.objects import CRD, WEBHOOK_KINDS, Ref, is_ours, list_all
from meshctl.install.state import gateway_name, has_istio
from meshctl.kube import KubeCluster
from meshctl.output.words import counted

# The webhooks go first, since one refuses pods once nothing answers it. Then the control plane loses its rights,
# so that it cannot put back what is removed while it shuts down.
_FIRST = (*WEBHOOK_KINDS, "ClusterRole", "Role")


def remove(cluster: KubeCluster, namespace: str, *, purge: bool) -> Iterator[str]:
    """Removes meshctl, and yields a line for each thing done."""
    shipped = [
        Ref.to(manifest)
        for gateway in (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO)
        for manifest in render(InstallSettings(namespace, gateway=gateway, add_ons=defaults.ADD_ONS))
    ]
    ours = [ref for ref in dict.fromkeys(shipped) if is_ours(ref.find(cluster))]
    crds = [ref for ref in ours if ref.kind == CRD]
    # The binding records where meshctl is installed, so it goes last.
    binding = [ref for ref in ours if ref.kind == "ClusterRoleBinding"]
    first = [ref for kind in _FIRST for ref in ours if ref.kind == kind]
    rest = [ref for ref in reversed(ours) if ref not in (*crds, *binding, *first)]

    leases = [Ref("Lease", name, namespace) for name in defaults.LEASES]
    yield from _delete(cluster, [*first, *rest, *leases])
    ca_bundles = list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}")
    refs = [
        Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, config_map["metadata"]["namespace"]) for config_map in ca_bundles
    ]
    if count := len(list(_delete(cluster, refs))):
        yield f"ConfigMap {defaults.ROOT_CONFIG_MAP}: deleted from {counted(count, 'namespace')}"
    if purge:
        kept_by_default = [Ref("Secret", defaults.CA_SECRET, namespace), Ref("ConfigMap", defaults.NAME, namespace)]
        yield from _delete(cluster, kept_by_default)
        if crds and has_istio(cluster):
            yield "The CRDs stay, because Istio is installed and reads their objects"
        else:
            yield from _delete(cluster, crds)
    yield from _delete(cluster, binding)


def remove_component(cluster: KubeCluster, namespace: str, name: str) -> Iterator[str]:
    if name == defaults.GATEWAY_COMPONENT:
        manifests = [
            *filter(is_of_gateway, render(InstallSettings(namespace, gateway=gateway_name(cluster, namespace))))
        ]
    else:
        manifests = render_folder(InstallSettings(namespace), name)
    refs = map(Ref.to, reversed(manifests))
    return _delete(cluster, [ref for ref in refs if is_ours(ref.find(cluster))])


def _delete(cluster: KubeCluster, refs: list[Ref]) -> Iterator[str]:
    for ref in refs:
        if cluster.delete(ref.path, str(ref)):
            yield f"{ref}: deleted"
