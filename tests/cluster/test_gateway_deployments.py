"""A Gateway of the Gateway API with its own proxies, in a `restricted` namespace that has no label for injection."""

import pytest

from tests.cluster import objects
from tests.cluster.workloads import PATIENCE, Workloads, injected_namespace, load_from_outside
from tests.support import gateway_api
from tests.support.components import eventually
from tests.support.managed_gateways import API, gateway, listener

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

GATEWAY = "gateways.gateway.networking.k8s.io/edge"


def edge(*ports, **labels):
    listeners = [listener(port) | {"allowedRoutes": {"namespaces": {"from": "All"}}} for port in ports]
    infrastructure = {"annotations": {"networking.istio.io/service-type": "NodePort"}, "labels": labels}
    return gateway("edge", "own-gateway", listeners=listeners, infrastructure=infrastructure)


@pytest.fixture
def team(mesh):
    gateway_api.install_crds(mesh)
    route = {"parentRefs": [{"name": "edge", "namespace": "own-gateway"}]}
    route["rules"] = [{"backendRefs": [{"name": "server", "port": 8080}]}]
    server = [objects.service("server", http=8080), *objects.pod("server", objects.server("http", 8080))]
    mesh.kubectl("create", "namespace", "own-gateway")
    try:
        mesh.kubectl("label", "namespace", "own-gateway", "pod-security.kubernetes.io/enforce=restricted")
        routed = objects.resource(API, "HTTPRoute", "server", spec=route)
        with injected_namespace(mesh, "own-gateway-apps", objects.strict(), routed, *server):
            yield Workloads(mesh, "own-gateway")
    finally:
        mesh.kubectl("delete", "namespace", "own-gateway", "--wait=false")
        mesh.kubectl("delete", "crd", *(crd["metadata"]["name"] for crd in gateway_api.crds()))


def test_its_proxies_serve_port_80_through_edits_and_go_with_it(team):
    def ports():
        return team.get("service", "edge-meshctl")["spec"]["ports"]

    team.apply(edge(80))
    team.wait("wait", "--for=condition=Programmed", GATEWAY)
    pods = team.pods()
    with load_from_outside(team.node, f"http://{team.node.address}:{ports()[0]['nodePort']}/slow"):
        team.apply(edge(80, 81))
        eventually(lambda: len(ports()) == 2, PATIENCE)
        assert team.pods() == pods
        with team.replacing_pods("edge-meshctl"):
            team.apply(edge(80, 81, team="a"))
            eventually(lambda: team.pods("--selector=team=a"), PATIENCE)
    assert "FailedPreStopHook" not in team.kubectl("events")
    team.kubectl("delete", GATEWAY)
    left = ("deployments,services,serviceaccounts", "--selector=meshctl.io/managed")
    eventually(lambda: not team.get(*left)["items"], PATIENCE)
