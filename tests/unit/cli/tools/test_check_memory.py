import pytest

from controlplane.api.introspection_pb2 import Proxy
from meshctl.tools.check.memory import sidecar_memory


def results(clusters, memory, role="sidecar", discovery="ALL"):
    sidecar = {"name": "istio-proxy", "resources": {"requests": {"memory": memory} if memory else {}}}
    pod = {"metadata": {"name": "a", "namespace": "book"}, "spec": {"initContainers": [sidecar], "containers": []}}
    proxy = Proxy(name="a", namespace="book", role=role, outbound_discovery=discovery, clusters=clusters)
    return list(sidecar_memory([proxy], [pod]))


def test_on_demand_is_recommended_for_a_thousand_services_under_the_default_request():
    [result] = results(3000, "128Mi")
    assert result.message == "sidecars need more memory than they request, up to about 287 MiB: a.book"
    assert "outboundDiscovery: ON_DEMAND" in result.hint


@pytest.mark.parametrize(
    "case",
    [
        (300, "128Mi"),
        (3000, "0.5Gi"),
        (3000, None),
        (3000, "128Mi", "gateway"),
        (3000, "128Mi", "sidecar", "ON_DEMAND"),
    ],
)
def test_it_is_not_recommended_where_it_would_not_help(case):
    assert results(*case) == []
