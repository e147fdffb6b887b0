"""Whether sidecars hold more config than fits in the memory that they request."""

from collections.abc import Iterable, Iterator

from controlplane.api.introspection_pb2 import Proxy
from controlplane.config.kubernetes.namespace import OUTBOUND_DISCOVERY
from controlplane.kube.api import Object
from meshctl.output.terminal import some
from meshctl.tools.check.components import CheckResult, warning

# Envoy takes 65 MiB with no config, and 287 MiB with the 3,000 clusters and the routes of 1,000 services.
_EMPTY_MIB, _CLUSTER_MIB = 65, 0.074
_HINT = (
    "set `outboundDiscovery: ON_DEMAND` in the mesh's settings, "
    f"or annotate a namespace with {OUTBOUND_DISCOVERY}=ON_DEMAND; a first call then needs the control plane"
)


def _requested_mib(pod: Object) -> float:
    from kubernetes.utils import parse_quantity  # The client library is slow to import.

    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    proxy: Object = next((container for container in containers if container["name"] == "istio-proxy"), {})
    return float(parse_quantity(proxy.get("resources", {}).get("requests", {}).get("memory", 0))) / 2**20


def sidecar_memory(proxies: Iterable[Proxy], pods: Iterable[Object]) -> Iterator[CheckResult]:
    requested = {(pod["metadata"]["name"], pod["metadata"]["namespace"]): _requested_mib(pod) for pod in pods}
    needs = {
        (proxy.name, proxy.namespace): _EMPTY_MIB + _CLUSTER_MIB * proxy.clusters
        for proxy in proxies
        if proxy.role == "sidecar" and proxy.outbound_discovery == "ALL"
    }
    # A request below what an empty Envoy takes is not one that less config would meet.
    if outgrown := {pod: mib for pod, mib in needs.items() if _EMPTY_MIB < requested.get(pod, 0) < mib}:
        names = some(sorted(map(".".join, outgrown)))
        most = max(outgrown.values())
        yield warning(f"sidecars need more memory than they request, up to about {most:.0f} MiB: {names}", _HINT)
