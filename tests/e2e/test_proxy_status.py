"""`meshctl proxy-status` for one proxy, and `meshctl render`, against real Envoy."""

import json
import signal

import pytest

from tests.support.components import eventually
from tests.support.gateway_objects import api_route, backend, kubernetes_gateway, listener, rule
from tests.support.inspection import DUMP, in_force, meshctl, meshctl_in
from tests.support.mesh import XDS
from tests.support.objects import (
    destination_rule,
    gateway,
    port,
    route,
    server,
    service,
    service_entry,
    virtual_service,
)

pytestmark = pytest.mark.sotw_is_slow

PAGE = virtual_service("page", route("productpage"), hosts=["*"], gateways=["front"])
REVIEWS = "outbound|9080||reviews.book.svc.cluster.local"
RULES = (
    gateway("front"),
    PAGE,
    virtual_service("reviews", route("reviews", "v2", timeout="0.25s", fault={"abort": {"httpStatus": 418}})),
    destination_rule("ratings", trafficPolicy={"outlierDetection": {}, "retryBudget": {"budgetInterval": "2s"}}),
    service_entry("far", "far.test", endpoints=[{"address": "10.244.0.71", "weight": 3, "locality": "north/a"}]),
)


def compare(mesh, dump, *flags):
    return meshctl_in(mesh.network.hub, "ps", "--xds-address", XDS, "--file", "-", *flags, stdin=dump)


def differences(outcome):
    types = json.loads(outcome.out)["types"]
    return {
        (kind["type"], each["name"]): each
        for kind in types
        for each in kind["resources"]
        if each["state"] != "matching"
    }


@pytest.mark.not_on_demand
def test_render_prints_what_envoy_holds(mesh):
    mesh.apply(*RULES)
    for pod in ("productpage-v1", "gateway"):
        rendered = in_force(meshctl("render", "--proxy", pod, "-f", mesh.config).out)
        assert rendered["cluster"] and rendered["listener"] and rendered["route"] and rendered["endpoint"]

        def is_held(pod=pod, rendered=rendered):
            assert in_force(mesh[pod].admin(DUMP)) == rendered
            return True

        eventually(is_held)  # What earlier tests left is removed after a grace period.


def test_a_gateway_with_a_udp_listener_matches(mesh):
    dns = service("dns", "10.96.2.4", [port("dns", 53, protocol="UDP")], selector={"app": "reviews"})
    edge = kubernetes_gateway(listener("dns", 9053, "UDP"), bound_to="ingress.istio-system.svc.cluster.local")
    mesh.apply(dns, edge, api_route("dns", rule(backend("dns", 53, weight=3), backend("gone", 53)), kind="UDPRoute"))

    def matches():
        outcome = compare(mesh, mesh["gateway"].admin(DUMP), "-ojson")
        assert differences(outcome) == {}
        return outcome.out.count('"udp|9053"') == 2 and "udp_0.0.0.0_9053" in outcome.out

    eventually(matches)


def test_a_proxy_matches_until_its_dump_is_out_of_date(mesh, client):
    mesh.have_called(client, service("doomed", "10.96.2.2"), service("new", "10.96.2.3"))
    assert client.get("http://reviews:9080/").pod
    mesh.apply(*RULES, service("doomed", "10.96.2.2"))
    outcome = compare(mesh, before := client.admin(DUMP))
    assert (outcome.status, outcome.out.splitlines()[-1]) == (
        0,
        "productpage-v1.book holds what the control plane sent.",
    )

    slower = virtual_service("reviews", route("reviews", "v2", timeout="9s", fault={"abort": {"httpStatus": 418}}))
    mesh.apply(*RULES, slower, service("new", "10.96.2.3"), without=[mesh["reviews-v3"].manifest()])
    eventually(lambda: not any("||doomed" in name for name in client.cluster_names()))
    outcome = compare(mesh, before, "-o", "json")
    found = differences(outcome)
    assert outcome.status == 1
    assert found["CDS", "outbound|9080||new.book.svc.cluster.local"]["state"] == "missing"
    assert found["CDS", "outbound|9080||doomed.book.svc.cluster.local"]["state"] == "extra"
    assert found["EDS", REVIEWS]["state"] == "different" and "address: 10.244.0.23" in found["EDS", REVIEWS]["diff"]
    changed = [" ".join(line.split()) for line in found["RDS", "9080"]["diff"].splitlines()]
    assert {"- timeout: 9s", "+ timeout: 0.250s"} <= set(changed)
    assert ("CDS", REVIEWS) not in found


def test_a_proxy_matches_right_after_a_first_call(mesh, client):
    mesh.apply(service("uncalled", "10.96.2.4", selector={"app": "ratings"}))
    assert client.get("http://uncalled:9080/").pod == "ratings-v1"
    eventually(lambda: compare(mesh, client.admin(DUMP)).status == 0, 10)


def test_only_the_listener_that_envoy_rejected_is_blamed(mesh):
    mesh.allowed_rejections = ("LDS",)
    edge, flags = mesh["gateway"].netns, ("ps", "--xds-address", XDS, "--admin", "127.0.0.1:15000")
    with edge.socket() as squatter:
        squatter.bind(("0.0.0.0", 8099))
        squatter.listen()
        mesh.apply(gateway("front", server("*"), server("*", number=8099)), PAGE, wait=False)
        eventually(lambda: mesh["outside"].get("http://gateway:18080/").pod == "productpage-v1")
        outcome = meshctl_in(edge, *flags)
    [problem] = (line for line in outcome.out.splitlines() if line[:4] in ("CDS ", "LDS ", "RDS ") and " was " in line)
    assert outcome.status == 1
    assert problem.startswith("LDS listener 0.0.0.0_8099 was rejected: ") and "Address already in use" in problem
    assert outcome.out.splitlines()[2].split() == ["LDS", "1", "-", "-", "-", "-", "1"]
    mesh.apply(gateway("front"), PAGE)


def test_a_secret_that_envoy_cannot_load_is_rejected(mesh):
    mesh.allowed_rejections = ("SDS",)
    tls = {"mode": "SIMPLE", "serverCertificate": "/absent/cert.pem", "privateKey": "/absent/key.pem"}
    mesh.apply(gateway("front", server("*", number=8443, protocol="HTTPS", tls=tls)), PAGE, wait=False)
    eventually(lambda: mesh.control_plane.states()["gateway"]["SDS"] == "REJECTED")
    found = differences(compare(mesh, mesh["gateway"].admin(DUMP), "-o", "json"))
    [secret] = (each for (kind, _), each in found.items() if kind == "SDS")
    assert secret["state"] == "rejected" and "/absent/" in secret["reason"]
    mesh.apply()


@pytest.mark.slow
def test_a_cluster_that_waits_for_its_endpoints_is_warming(mesh, client):
    mesh.have_called(client, service("late", "10.96.2.4"))
    client.envoy.send_signal(signal.SIGSTOP)
    try:
        mesh.apply(service("late", "10.96.2.4"), wait=False)
        mesh.control_plane.kill()
    finally:
        client.envoy.send_signal(signal.SIGCONT)
    try:
        eventually(lambda: client.stats("cluster_manager.warming_clusters")["cluster_manager.warming_clusters"])
        dump = client.admin(DUMP)
    finally:
        mesh.control_plane.start()
    mesh.control_plane.wait_until_ready()
    mesh.wait_until_synced()
    found = differences(compare(mesh, dump, "-o", "json"))
    assert found["CDS", "outbound|9080||late.book.svc.cluster.local"]["state"] == "warming"
