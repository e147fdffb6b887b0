"""A real gateway serves Ingresses from a real API server, which is told how each stands."""

import json
import random
import ssl

import pytest

from tests.support import edge
from tests.support.components import eventually, frozen
from tests.support.ingress_cases import BACKENDS, CASES, send, services, tls_secret
from tests.support.inspection import meshctl_in
from tests.support.load import steady_load
from tests.support.objects import (
    backend,
    destination_rule,
    endpoint_slice,
    gateway,
    handed_to,
    host_rule,
    ingress,
    ingress_class,
    path,
    pod,
    port,
    route,
    security,
    service,
    virtual_service,
)
from tests.support.random_ingresses import NAMES, PATHS, SECRETS, EdgeGenerator
from tests.support.traced import answer_of, mesh_of, traced
from tests.support.workload import Workload

PORTS = {80: 18080, 443: edge.PORT}
CLASS = ingress_class("mesh", "meshctl.io/envoy")
FRONT = service(
    "istio-ingressgateway",
    "10.96.0.60",
    [port(f"port-{number}", number, target) for number, target in PORTS.items()],
    "istio-system",
    selector={"istio": "ingressgateway"},
    type="LoadBalancer",
)
ADDRESSES = {name: f"10.244.0.{number}" for number, name in enumerate(BACKENDS, 81)}


@pytest.fixture(scope="module")
def backends(_secure_mesh):
    """They have no Pods, which only a kubelet could delete."""
    mesh, ports = _secure_mesh, [{"name": "http", "port": 9080}, {"name": "http-web", "port": 8080}]
    workloads = [Workload(mesh, name, [address], {}, proxy=None) for name, address in ADDRESSES.items()]
    for workload in workloads:
        workload.listen(9080), workload.listen(8080)
    slices = [endpoint_slice(name, name, ports, [ADDRESSES[name]], space) for name, space in BACKENDS.items()]
    mesh.api.apply(*(objects := [FRONT, *services(), *slices]))
    yield
    mesh.api.delete(*objects)
    for server in (server for workload in workloads for server in workload.servers):
        server.stop()


@pytest.fixture
def mesh(secure_mesh, backends):
    return secure_mesh


def ask(mesh, url, folder):
    try:
        with mesh["legacy"].connect("gateway", PORTS[443 if url.startswith("https") else 80]) as connection:
            return send(connection, url, folder)[0]
    except (ConnectionError, ssl.SSLError):
        return "closed"


def stored(mesh, name, kind="ingress"):
    return json.loads(mesh.api.kubectl("get", "-n", "book", kind, name, "-o=json"))


def standing(mesh, name):
    """Its conditions' reasons, and its addresses."""
    found = stored(mesh, name)
    conditions = json.loads(found["metadata"].get("annotations", {}).get("meshctl.io/conditions", "[]"))
    return {each["type"].removeprefix("meshctl.io/"): each["reason"] for each in conditions}, found["status"][
        "loadBalancer"
    ].get("ingress")


def publish(mesh, namespace, kind, name, *addresses):
    patch = json.dumps({"status": {"loadBalancer": {"ingress": list(addresses)}}})
    mesh.api.kubectl("patch", "-n", namespace, kind, name, "--subresource=status", "--type=merge", "-p", patch)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_table(mesh, case, tmp_path):
    def check():
        assert case.mismatches(lambda *at: mesh["legacy"].connect("gateway", PORTS[at[2]]), tmp_path) == []
        return True

    mesh.apply(*case.objects("meshctl.io/envoy", tmp_path))
    eventually(check)


def test_rules_change_under_load_with_mutual_tls_and_a_destination_rule_behind(mesh, tmp_path):
    def shop(number):
        """Each change moves the path to a cluster that the gateway does not have."""
        to = path("/", *[("reviews",), ("legacy",), ("one",), ("two",)][number % 4])
        tls = [{"hosts": [host], "secretName": "shop"} for host in ("shop.test", f"n{number}.test")]
        return ingress("shop", host_rule("shop.test", to, path(f"/{number}", "three")), tls=tls)

    def get():
        return mesh["legacy"].get("http://shop.test/", via="gateway", port=PORTS[80])

    sticky = {"loadBalancer": {"consistentHash": {"httpCookie": {"name": "sticky", "ttl": "60s"}}}}
    mesh.apply(
        CLASS,
        tls_secret(tmp_path, "shop", "shop.test"),
        security("PeerAuthentication", "strict", mtls={"mode": "STRICT"}),
        destination_rule("reviews", trafficPolicy=sticky),
        shop(0),
    )
    answer = eventually(lambda: (found := get()).pod == "reviews-v1" and "set-cookie" in found.headers and found)
    assert "URI=spiffe://cluster.local/ns/istio-system/sa/gateway" in answer.seen["x-forwarded-client-cert"]
    with eventually(lambda: edge.dial(mesh["legacy"], "shop.test")) as connection, steady_load(get) as statuses:
        for number in range(1, 9):
            mesh.apply(shop(number))
            wanted = ["reviews-v1", "legacy", "one", "two"][number % 4]
            eventually(lambda wanted=wanted: edge.ask(connection, "shop.test")["pod"] == wanted)
    print(f"{len(statuses)} requests")
    assert set(statuses) == {200}


def test_a_connection_is_not_reused_across_an_ingress_and_a_gateway(mesh, tmp_path):
    mesh.apply(
        CLASS,
        *(tls_secret(tmp_path, "wild", "*.test", namespace) for namespace in ("book", "istio-system")),
        gateway("front", edge.https("b.test", number=443, credentialName="wild")),
        virtual_service("b", route("two", port=9080), hosts=["b.test"], gateways=["front"]),
        ingress("a", defaultBackend=backend("one"), tls=[{"hosts": ["a.test"], "secretName": "wild"}]),
    )
    eventually(lambda: edge.browse(mesh["legacy"], "a.test", ["a.test", "b.test"]) == ["one", 421])
    eventually(lambda: edge.browse(mesh["legacy"], "b.test", ["a.test", "b.test"]) == [421, "two"])


@pytest.mark.slow
def test_status_follows_the_gateway_s_service_and_is_cleared_when_an_ingress_leaves(mesh):
    def written(name, of_class="mesh", to="one"):
        return ingress(name, host_rule(f"{name}.test", path("/", to)), of_class=of_class)

    first, theirs = [{"ip": "192.0.2.1"}, {"hostname": "lb.test"}], [{"ip": "192.0.2.9"}]
    mesh.apply(CLASS, written("good"), written("flawed", to="absent"), written("theirs", "nginx"))
    publish(mesh, "book", "ingress", "theirs", *theirs)
    untouched = stored(mesh, "theirs")
    eventually(lambda: standing(mesh, "good")[0].get("Programmed") == "Programmed")
    publish(mesh, "istio-system", "service", "istio-ingressgateway", *first)
    eventually(lambda: standing(mesh, "good")[1] == standing(mesh, "flawed")[1] == first)
    assert "MissingHost" in standing(mesh, "flawed")[0].values() and stored(mesh, "good")["metadata"]["generation"] == 1

    listed = meshctl_in(mesh.network.hub, "get", "loadbalancers", "--kubeconfig", mesh.api.kubeconfig)
    assert [" ".join(line.split()) for line in listed.out.splitlines()[1:]] == [
        "book ingress/flawed meshctl.io/envoy 192.0.2.1, lb.test none Programmed",
        "book ingress/good meshctl.io/envoy 192.0.2.1, lb.test 10.244.0.81:9080 Programmed",
    ]
    assert "there is no Service book/absent" in listed.err

    mesh.apply(written("flawed"))
    eventually(lambda: standing(mesh, "flawed") == standing(mesh, "good"))
    mesh.apply(written("good", "nginx"))
    eventually(lambda: standing(mesh, "good") == ({}, None))

    # The next controller may write its address before we have cleared ours.
    with frozen(mesh.control_plane.process):
        mesh.apply(written("flawed", "nginx"))
        publish(mesh, "book", "ingress", "flawed", *theirs)
    eventually(lambda: standing(mesh, "flawed") == ({}, theirs))
    assert stored(mesh, "theirs") == untouched


@pytest.mark.slow
def test_a_service_s_conditions_are_written_and_cleared_beside_those_of_others(mesh):
    def types():
        return {each["type"] for each in stored(mesh, "web", "service")["status"].get("conditions", ())}

    mesh.apply(service("web"))
    other = {
        "type": "Other",
        "status": "True",
        "reason": "R",
        "message": "",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    }
    patch = json.dumps({"status": {"conditions": [other]}})
    mesh.api.kubectl("patch", "-n", "book", "service", "web", "--subresource=status", "-p", patch)
    mesh.apply(handed_to("meshctl-ovn", service("web")))
    eventually(lambda: types() >= {"Other", "meshctl.io/Programmed"})
    mesh.apply(service("web"))
    eventually(lambda: types() == {"Other"})


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 25))])
def test_envoy_accepts_generated_objects_and_does_what_trace_says(mesh, seed, tmp_path):
    rng, hosts = random.Random(seed), dict(zip(SECRETS, ("a.test", "*.test", "*.a.test"), strict=True))
    secrets = [tls_secret(tmp_path, *each, space) for each in hosts.items() for space in ("book", "istio-system")]
    generator = EdgeGenerator(rng, ["one", "two", "three", "four"])
    batch = [generator.any_object() for _ in range(rng.choice([6, 12, 20]))]
    # Which of two is older would depend on the clock, so trace is given them as they are stored.
    written = {(each["kind"], *map(each["metadata"].get, ("namespace", "name"))): each for each in batch}
    mesh.apply(*secrets, *written.values())
    kinds = "ingress,ingressclass,gateways.networking.istio.io,virtualservices"
    live = json.loads(mesh.api.kubectl("get", kinds, "-A", "-o=json"))["items"]
    pods = [
        pod(name, ADDRESSES[name], {"app": name, "sidecar.istio.io/inject": "false"}, space)
        for name, space in BACKENDS.items()
    ]
    model = mesh_of(tmp_path, FRONT, *services(), *pods, mesh["gateway"].manifest(), *secrets, *live)
    urls = [
        f"{scheme}://{name}{asked}" for scheme in ("http", "https") for name in NAMES for asked in rng.sample(PATHS, 4)
    ]
    expected = {url: answer_of(traced(model, url, caller="gateway.istio-system")) for url in urls}

    def check():
        assert {url: ask(mesh, url, tmp_path) for url in urls} == expected
        return True

    eventually(check)
