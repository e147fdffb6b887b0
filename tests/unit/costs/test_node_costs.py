"""A Service that looks at its callers' nodes sets them apart for that host alone."""

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support import objects
from tests.support.compiled import Compiled

CALLERS = [Proxy(f"p{number}", "book", (f"10.1.0.{number + 1}",)) for number in range(4)]
SPECS = [{"internalTrafficPolicy": "Local"}, {"trafficDistribution": "PreferSameNode"}]


def unshared(spec, *more, proxies=CALLERS):
    """The resources in the layers that not all of the proxies have, each of which is on a node of its own."""
    mesh = Compiled(
        objects.service("agent", namespace="agents", **spec),
        objects.service("web"),
        objects.pod("web", "10.2.0.1", {"app": "web"}),
        objects.pod("agent", "10.2.0.2", {"app": "agent"}, "agents"),
        *(objects.pod(one.name, one.addresses[0], dict(one.labels), node=one.name) for one in proxies),
        *more,
    )
    first, *others = (
        {layer for kind in (CDS, EDS, LDS, RDS) for layer in mesh.snapshot(one)[kind].layers} for one in proxies
    )
    own = [resource for layer in first.difference(*others) for resource in layer.resources.values()]
    return mesh, {resource.name for resource in own if "nbound" not in resource.name}


@pytest.mark.parametrize("spec", SPECS)
def test_sidecars_on_different_nodes_share_all_but_that_host(spec):
    assert unshared(spec)[1] == {"outbound|9080||agent.agents.svc.cluster.local"}
    assert unshared(spec, objects.sidecar("default", "./*"))[1] == set()


@pytest.mark.parametrize("spec", SPECS)
def test_gateways_on_different_nodes_share_their_routes_and_the_other_hosts(spec):
    labels = frozenset({("istio", "ingressgateway")})
    gateways = [Proxy(one.name, one.namespace, one.addresses, True, labels) for one in CALLERS]
    rules = objects.virtual_service("front", objects.route("web"), hosts=["*"], gateways=["front"])
    mesh, own = unshared(spec, objects.gateway("front"), rules, proxies=gateways)
    [name] = own
    assert len({id(mesh.snapshot(one)[EDS].get(name)) for one in gateways}) == 1
