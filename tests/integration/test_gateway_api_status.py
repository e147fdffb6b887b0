"""The Gateway API's status and `meshctl wait`, with its real CRDs and real Envoys."""

import json
import shutil

import pytest
import yaml

from controlplane.config.gatewayapi.features import FEATURES
from controlplane.config.gatewayapi.gateway import CONTROLLER
from tests.support.components import eventually, frozen
from tests.support.gateway_api import crds, install_crds
from tests.support.gateway_objects import (
    api_object,
    api_route,
    backend,
    kubernetes_gateway,
    listener,
    parent,
    rule,
    service_parent,
)
from tests.support.installation import Site
from tests.support.objects import gateway, port, service

EDGE, THEIRS = parent(namespace="book"), "other.test/controller"
PORTS = [
    port("http", 80, 18080),
    port("tls", 443, 18443),
    port("tcp", 90, 18090),
    port("udp", 53, 18053, protocol="UDP"),
]
FRONT = service("front", "10.96.0.61", PORTS, selector={"istio": "ingressgateway"})
OTHER_CLASS = api_object("GatewayClass", "other", None, controllerName=THEIRS)
KINDS = "gtw,gw,listenersets,httproutes,grpcroutes,tlsroutes,tcproutes,udproutes,backendtlspolicies"


def edge(*listeners, **spec):
    return kubernetes_gateway(*listeners, namespace="book", bound_to="front.book.svc.cluster.local", **spec)


class Objects:
    def __init__(self, mesh):
        self.mesh, self.api, self.site = mesh, mesh.api, Site(mesh.api)

    def read(self, name):
        return json.loads(self.api.kubectl("get", "-n", "book", name, "-o=json"))

    def status(self, name):
        return self.read(name).get("status", {})

    def wait(self, *arguments):
        return self.site.meshctl("wait", "-n", "book", *arguments)

    def apply_and_wait(self, *manifests):
        (path := self.mesh.folder / "gateway-api.yaml").write_text(yaml.safe_dump_all(manifests))
        self.api.apply(*manifests)
        return self.wait("-f", str(path))


@pytest.fixture(scope="module")
def _objects(_cluster):
    """The control plane has been running since before the CRDs."""
    _cluster.reset()
    install_crds(_cluster.api)
    _cluster.api.apply(FRONT, OTHER_CLASS)
    _cluster.api.kubectl("label", "-n", "book", "pod/gateway", "meshctl.io/proxy=gateway")
    yield Objects(_cluster)
    _cluster.api.kubectl("label", "-n", "book", "pod/gateway", "meshctl.io/proxy-")
    _cluster.api.delete(FRONT, *crds())
    shutil.rmtree(_cluster.api.folder / "cache")  # Or kubectl would go on taking "gateways" for these.
    for message in ("cannot write status; retrying", "a bug raised while reporting status"):
        assert _cluster.control_plane.events(message=message) == []


@pytest.fixture
def objects(_objects):
    yield _objects
    _objects.api.kubectl("delete", "-n", "book", KINDS, "--all")


def reasons(place):
    return {each["type"]: each["reason"] for each in place["conditions"]}


def test_our_class_is_accepted_and_anothers_is_left_alone(objects):
    outcome = objects.apply_and_wait(api_object("GatewayClass", "meshctl", None, controllerName=CONTROLLER))
    assert outcome == (0, "GatewayClass meshctl is live\n", "")
    status = objects.status("gc/meshctl")
    assert reasons(status) == {"Accepted": "Accepted", "SupportedVersion": "SupportedVersion"}
    assert tuple(feature["name"] for feature in status["supportedFeatures"]) == FEATURES
    assert reasons(objects.status("gc/other")) == {"Accepted": "Pending"}


def test_every_kind_gets_a_status_that_its_crd_takes(objects):
    tls = listener("tls", 443, "TLS", tls={"mode": "Passthrough"})
    listeners = [listener(), tls, listener("tcp", 90, "TCP"), listener("udp", 53, "UDP")]
    dns = service("dns", "10.96.0.53", [port("dns", 9080, protocol="UDP")], selector={"app": "reviews"})
    validation = {"hostname": "reviews.test", "wellKnownCACertificates": "System"}
    target = service_parent("reviews", sectionName="http-web")
    outcome = objects.apply_and_wait(
        dns,
        api_object("BackendTLSPolicy", "tls", targetRefs=[target], validation=validation),
        api_route("a", rule("reviews"), parents=[EDGE, service_parent("reviews")], hostnames=["a.test"]),
        api_route("b", rule(backend("reviews", 80)), kind="GRPCRoute", parents=[EDGE], hostnames=["b.test"]),
        api_route("c", rule("reviews"), kind="TLSRoute", parents=[EDGE], hostnames=["c.test"]),
        api_route("d", rule("reviews"), kind="TCPRoute", parents=[EDGE]),
        api_route("e", rule("dns"), kind="UDPRoute", parents=[EDGE]),
        api_object("ListenerSet", "f", parentRef=EDGE, listeners=[listener("more", hostname="f.test")]),
        edge(*listeners, allowedListeners={"namespaces": {"from": "Same"}}),
    )
    assert (outcome.status, outcome.out.count(" is live\n")) == (0, 8), outcome
    assert objects.mesh["client"].get("http://a.test/", via="gateway", port=18080).pod.startswith("reviews")
    eventually(lambda: [each["attachedRoutes"] for each in objects.status("gtw/edge")["listeners"]] == [2, 1, 1, 1])
    assert objects.status("gtw/edge")["attachedListenerSets"] == 1
    assert objects.status("gtw/edge")["addresses"] == [{"type": "IPAddress", "value": "10.96.0.61"}]
    entries = objects.status("httproute/a")["parents"]
    assert [entry["parentRef"] for entry in entries] == objects.read("httproute/a")["spec"]["parentRefs"]
    assert {entry["controllerName"] for entry in entries} == {CONTROLLER}
    [ancestor] = objects.status("backendtlspolicy/tls")["ancestors"]
    assert ancestor["ancestorRef"].items() >= EDGE.items()
    objects.api.delete(dns)


@pytest.mark.slow
def test_nothing_is_live_before_the_proxy_has_it(objects):
    route = api_route("shop", rule("reviews"), parents=[EDGE])
    with frozen(objects.mesh["gateway"].envoy):
        objects.api.apply(route, edge())
        for name in ("gtw/edge", "httproute/shop"):
            eventually(lambda name=name: "gateway.book has not acknowledged" in objects.wait(name, "--timeout=0").err)
        assert reasons(objects.status("httproute/shop")["parents"][0])["Accepted"] == "Accepted"
    assert objects.api.succeeds("wait", "-n", "book", "--for=condition=Programmed", "gtw/edge")
    assert objects.wait("httproute/shop") == (0, "HTTPRoute book/shop is live\n", "")


@pytest.mark.slow
def test_another_controller_keeps_its_entry_and_ours_goes_with_the_gateway(objects):
    theirs = edge(name="theirs", gatewayClassName="other")
    route = api_route("shop", rule("reviews"), parents=[EDGE, parent("theirs", "book")])
    outcome = objects.apply_and_wait(edge(), theirs, route)
    assert outcome.status == 0 and outcome.err == "note: Gateway book/theirs is another controller's\n"
    assert objects.wait("gtw/theirs").err.endswith("error: none of the objects is meshctl's\n")
    [ours] = objects.status("httproute/shop")["parents"]
    entry = ours | {"controllerName": THEIRS}
    patch = json.dumps({"status": {"parents": [entry]}})
    objects.api.kubectl("patch", "-n", "book", "httproute/shop", "--subresource=status", "--type=merge", "-p", patch)
    eventually(lambda: len(objects.status("httproute/shop")["parents"]) == 2)

    objects.api.apply(edge(gatewayClassName="other"))
    eventually(lambda: objects.status("httproute/shop") == {"parents": [entry]})
    eventually(lambda: "listeners" not in objects.status("gtw/edge"))
    assert reasons(objects.status("gtw/edge")) == reasons(objects.status("gtw/theirs"))


@pytest.mark.slow
def test_wait_says_why_a_route_is_refused_and_finds_either_gateway(objects):
    outcome = objects.apply_and_wait(edge(), api_route("shop", rule("reviews"), parents=[EDGE | {"port": 81}]))
    assert outcome.status == 1 and "HTTPRoute book/shop is not accepted\n  Gateway book/edge: " in outcome.err
    objects.api.apply(gateway("classic"))
    both = "Gateway book/classic is live", "Gateway book/edge is live"
    for words in (["gateway", "classic", "edge"], ["gateways", "--all"]):
        assert tuple(sorted(objects.wait(*words).out.splitlines())) == both
    assert objects.wait("gw/edge").err == "error: there is no Gateway book/edge\n"
