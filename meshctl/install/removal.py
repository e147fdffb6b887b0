"""Removes an installation, or one part of it. A removal that was interrupted can be run again."""

import functools
from collections.abc import Iterator, Sequence

from controlplane.config.gatewayapi.gateway import CONTROLLER
from meshctl import defaults
from meshctl.install import chart, installed, objects
from meshctl.install.installer import apply, delete
from meshctl.install.objects import CRD, Ref, is_ours
from meshctl.install.plan import installed_objects
from meshctl.kube import KubeCluster
from meshctl.output.terminal import counted

_GATEWAY_NAMES = (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO)
_OF_GATEWAYS = ("HorizontalPodAutoscaler", "PodDisruptionBudget", "Service", "Deployment", "ServiceAccount")


def managed_gateway_objects(cluster: KubeCluster, kind: str) -> list[Ref]:
    """What the control plane has made for Gateways. Those outlast it, so that a new one finds their addresses."""
    found = objects.list_all(cluster, kind, labelSelector=defaults.OF_MANAGED_GATEWAYS)
    return [Ref.to(resource | {"kind": kind}) for resource in found]


def _refs(values: chart.Values, namespace: str) -> list[Ref]:
    return [Ref.to(manifest) for manifest in chart.render(values | {"besideIstio": False}, namespace)]


def remove(cluster: KubeCluster, namespace: str, *, purge: bool) -> Iterator[str]:
    """Removes meshctl, and yields a line for each thing done."""
    rendered = _refs_with(installed.installed_values(cluster, namespace), defaults.OPTIONAL_COMPONENTS, namespace)
    ours = list(installed_objects(cluster, rendered))
    # The binding records where meshctl is installed, so it goes last.
    binding = [ref for ref in ours if ref.kind == "ClusterRoleBinding"]
    records = [Ref("ConfigMap", name, namespace) for name in (defaults.VALUES_CONFIG_MAP, installed.PREVIOUS_VALUES)]
    records += [Ref("Lease", name, namespace) for name in defaults.LEASES]
    yield from delete(cluster, [*(ref for ref in ours if ref not in binding), *records])

    # The control plane made these. A class that somebody else wrote is their data, whichever controller it names.
    for path, found in objects.gateway_classes(cluster).items():
        name = f"GatewayClass {found['metadata']['name']}"
        if is_ours(found) and found["spec"]["controllerName"] == CONTROLLER and cluster.delete(path, name):
            yield f"{name}: deleted"

    ca_bundles = objects.list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}")
    refs = [Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, bundle["metadata"]["namespace"]) for bundle in ca_bundles]
    if count := len(list(delete(cluster, refs))):
        yield f"ConfigMap {defaults.ROOT_CONFIG_MAP}: deleted from {counted(count, 'namespace')}"
    if purge:
        yield from delete(cluster, [ref for kind in _OF_GATEWAYS for ref in managed_gateway_objects(cluster, kind)])
        kept_by_default = [Ref("Secret", defaults.CA_SECRET, namespace), Ref("ConfigMap", defaults.NAME, namespace)]
        yield from delete(cluster, kept_by_default)
        crds = [ref for ref in _refs({}, namespace) if ref.kind == CRD and is_ours(ref.find(cluster))]
        if crds and objects.has_istio(cluster):
            yield "The CRDs stay, because Istio is installed and reads their objects"
        else:
            yield from delete(cluster, crds)
    yield from delete(cluster, binding)


def _switched(
    values: chart.Values, components: Sequence[str], gateways: Sequence[str], *, enabled: bool
) -> chart.Values:
    switches = (installed.enabling(name, gateway, enabled=enabled) for name in components for gateway in gateways)
    return functools.reduce(chart.overlay, switches, values)


def _refs_with(values: chart.Values, components: Sequence[str], namespace: str) -> set[Ref]:
    """With these parts turned on. The default gateway has each of its names in turn, as it cannot have both at once."""
    without = _switched(values, components, _GATEWAY_NAMES, enabled=False)
    each = (_switched(without, components, [gateway], enabled=True) for gateway in _GATEWAY_NAMES)
    return {ref for with_them in each for ref in _refs(with_them, namespace)}


def remove_component(cluster: KubeCluster, namespace: str, name: str) -> Iterator[str]:
    def without_it(values: chart.Values) -> chart.Values:
        return _switched(values, [name], _GATEWAY_NAMES, enabled=False)

    values = installed.installed_values(cluster, namespace)
    own = _refs_with(values, [name], namespace) - set(_refs(without_it(values), namespace))
    if record := installed.remembered_values(cluster, namespace):
        apply(cluster, installed.values_config_map(namespace, without_it(record.values)))
    return delete(cluster, [ref for ref in installed_objects(cluster, own) if ref in own])
