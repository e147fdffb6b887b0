"""Removes an installation, or one part of it. A removal that was interrupted can be run again."""

from collections.abc import Iterable, Iterator

from meshctl import defaults
from meshctl.install import chart, installed, objects
from meshctl.install.installer import apply, delete
from meshctl.install.objects import CRD, Ref, is_ours
from meshctl.install.plan import installed_objects
from meshctl.kube import KubeCluster
from meshctl.output.terminal import counted


def _refs(values: chart.Values, namespace: str) -> list[Ref]:
    return [Ref.to(manifest) for manifest in chart.render(values | {"besideIstio": False}, namespace)]


def remove(cluster: KubeCluster, namespace: str, *, purge: bool) -> Iterator[str]:
    """Removes meshctl, and yields a line for each thing done."""
    rendered = _refs(_with_all(installed.installed_values(cluster, namespace), defaults.OPTIONAL_COMPONENTS), namespace)
    ours = list(installed_objects(cluster, rendered))
    # The binding records where meshctl is installed, so it goes last.
    binding = [ref for ref in ours if ref.kind == "ClusterRoleBinding"]
    records = [Ref("ConfigMap", defaults.VALUES_CONFIG_MAP, namespace)]
    records += [Ref("Lease", name, namespace) for name in defaults.LEASES]
    yield from delete(cluster, [*(ref for ref in ours if ref not in binding), *records])

    ca_bundles = objects.list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}")
    refs = [Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, bundle["metadata"]["namespace"]) for bundle in ca_bundles]
    if count := len(list(delete(cluster, refs))):
        yield f"ConfigMap {defaults.ROOT_CONFIG_MAP}: deleted from {counted(count, 'namespace')}"
    if purge:
        kept_by_default = [Ref("Secret", defaults.CA_SECRET, namespace), Ref("ConfigMap", defaults.NAME, namespace)]
        yield from delete(cluster, kept_by_default)
        crds = [ref for ref in _refs({}, namespace) if ref.kind == CRD and is_ours(ref.find(cluster))]
        if crds and objects.has_istio(cluster):
            yield "The CRDs stay, because Istio is installed and reads their objects"
        else:
            yield from delete(cluster, crds)
    yield from delete(cluster, binding)


def _with_all(values: chart.Values, components: Iterable[str], *, enabled: bool = True) -> chart.Values:
    """The default gateway is switched under both its names."""
    for component in components:
        for gateway in (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO):
            values = chart.overlay(values, installed.enabling(component, gateway, enabled=enabled))
    return values


def remove_component(cluster: KubeCluster, namespace: str, name: str) -> Iterator[str]:
    values = installed.installed_values(cluster, namespace)
    with_it, without = (_refs(_with_all(values, [name], enabled=enabled), namespace) for enabled in (True, False))
    own = set(with_it) - set(without)
    if record := installed.remembered_values(cluster, namespace):
        disabling = installed.enabling(name, objects.gateway_name(cluster, namespace), enabled=False)
        apply(cluster, installed.values_config_map(namespace, chart.overlay(record.values, disabling)))
    return delete(cluster, [ref for ref in installed_objects(cluster, own) if ref in own])
