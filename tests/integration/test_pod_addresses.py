"""Calls to a pod's own address get mutual TLS pod by pod."""

import pytest

from tests.integration.test_mutual_tls import caller, peers, refuses
from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import destination_rule, endpoint_slice, pod, port, service, sidecar
from tests.support.policies import hears_greeting, listening, settles
from tests.support.secure_mesh import SIDECAR

PORTS = [port("http", 9080), port("tcp", 9000), port("unnamed", 8080), port("grpc", 7070)]
CLIENT = "ns/book/sa/client"


def identity_seen(client, url, **options):
    try:
        answer = client.get(url, **options)
    except ConnectionError:
        return "closed"
    return caller(answer) if answer.status == 200 else answer.status


@pytest.mark.parametrize(("name", "identity"), [("client", CLIENT), ("shop", "ns/other/sa/shop")])
def test_strict_admits_a_sidecar_on_every_port_that_a_service_lists(secure_mesh, name, identity):
    client, server = secure_mesh[name], secure_mesh["reviews-v1"]
    others = service(
        "others", "10.96.1.3", [port("http", 80, 6002), port("plain", 81, 6003)], selector={"app": "reviews"}
    )
    with listening(server, {6002: echo.Http1, 6003: echo.Http1}):
        secure_mesh.apply(peers("STRICT", "istio-system"), others)
        eventually(lambda: refuses(lambda: secure_mesh["legacy"].get(f"http://{server.ip}:9080/")))
        urls = [f"http://{server.ip}:{number}/" for number in (9080, 8080, 6002, 6003)]
        settles(lambda url: identity_seen(client, url), dict.fromkeys(urls, identity))
    assert client.pod_over_grpc(server.ip, 7070) == client.greeting(server.ip, 9000)["pod"] == "reviews-v1"
    assert client.get(f"https://{server.ip}:8443/").pod == "reviews-v1"
    legacy = secure_mesh["legacy"].ip
    assert [identity_seen(client, f"http://{legacy}:{number}/") for number in (9080, 8080)] == ["", ""]
    assert client.greeting(legacy, 9000)["pod"] == client.pod_over_grpc(legacy, 7070) == "legacy"


def test_an_open_connection_follows_the_pods_mode(secure_mesh):
    with secure_mesh["client"].pooled("http://10.244.0.21:9080/") as call:
        assert caller(call()) == CLIENT
        secure_mesh.apply(peers("DISABLE"))
        eventually(lambda: (answer := call()).status == 200 and caller(answer) == "")


def test_a_server_must_show_the_address_in_its_certificate(secure_mesh):
    """A Pod claims an address that shop has taken, and there shop's sidecar answers."""
    client, shop, address = secure_mesh["client"], secure_mesh["shop"], "10.244.0.42"
    shop.netns.run("ip", "address", "add", f"{address}/16", "dev", "eth0")
    try:
        assert client.get(f"http://{address}:9080/").pod == "shop"
        secure_mesh.apply(claimant("gone", address, SIDECAR | {"app": "reviews"}))
        eventually(lambda: client.get(f"http://{address}:9080/").status == 503)
        eventually(lambda: not hears_greeting(client, address, 9000))
        assert client.stats("PassthroughCluster.ssl.fail_verify_san")
    finally:
        shop.netns.run("ip", "address", "del", f"{address}/16", "dev", "eth0")


def claimant(name, address, labels):
    written = pod(name, address, labels, ready=False)
    return written | {
        "spec": written["spec"] | {"serviceAccountName": "reviews-v1", "terminationGracePeriodSeconds": 0}
    }


@pytest.fixture
def members(secure_mesh):
    """A headless Service of reviews-v1, which is not ready, and of legacy, which has no sidecar."""

    def mark(label, status):
        secure_mesh.api.kubectl("label", "-n", "book", "pod", "reviews-v1", "legacy", label)
        secure_mesh.api.apply(secure_mesh.pod(secure_mesh["reviews-v1"]) | {"status": status["status"]})

    reviews = secure_mesh["reviews-v1"]
    mark("member=yes", reviews.manifest(ready=False))
    yield service("members", "None", PORTS, selector={"member": "yes"})
    mark("member-", reviews.manifest())
    eventually(lambda: secure_mesh["client"].get("http://reviews:9080/").status == 200)


def test_a_headless_service_has_it_for_each_pod_that_takes_it_ready_or_not(secure_mesh, members):
    client = secure_mesh["client"]
    only_known = sidecar("default", outboundTrafficPolicy={"mode": "REGISTRY_ONLY"})
    secure_mesh.apply(members, peers("STRICT"), only_known)
    eventually(lambda: refuses(lambda: secure_mesh["legacy"].get("http://reviews-v1:9080/")))
    expected = {
        (name, number): who for name, who in (("reviews-v1", CLIENT), ("legacy", "")) for number in (9080, 8080)
    }
    settles(lambda case: identity_seen(client, f"http://members:{case[1]}/", via=secure_mesh[case[0]].ip), expected)
    for name in ("reviews-v1", "legacy"):
        assert client.greeting(secure_mesh[name].ip, 9000)["pod"] == name
        assert client.pod_over_grpc(secure_mesh[name].ip, 7070, "members") == name


def test_a_headless_services_pod_that_is_not_known_is_not_called_in_plaintext(secure_mesh):
    def entry(name, **reference):
        return {"addresses": [secure_mesh[name].ip], "targetRef": {"kind": "Pod", "name": name, **reference}}

    def listing(*entries):
        return endpoint_slice("early", "early", [port("http", 9080)], [entry("reviews-v1"), *entries])

    def seen(name):
        return identity_seen(secure_mesh["client"], "http://early:9080/", via=secure_mesh[name].ip)

    impatient = destination_rule("early", trafficPolicy={"connectionPool": {"tcp": {"connectTimeout": "1s"}}})
    secure_mesh.apply(service("early", "None", selector=None), impatient, listing(entry("legacy")))
    settles(seen, {"reviews-v1": CLIENT, "legacy": ""})
    secure_mesh.apply(listing(entry("legacy", uid="of-a-later-pod-with-this-name")))
    settles(seen, {"reviews-v1": CLIENT, "legacy": 503})


def test_pods_come_and_go_with_no_change_to_a_listener_a_route_or_a_cluster(secure_mesh):
    client, pattern = secure_mesh["client"], "listener_(added|modified)|cluster_(added|modified)|rds.*config_reload$"
    name = "pod-addresses|9000|tcp"
    before = client.stats(pattern)
    with client.connect("reviews-v1", 9000) as connection, connection.makefile("rw") as lines:
        lines.readline()
        secure_mesh.apply(claimant("more", "10.244.0.22", SIDECAR | {"app": "reviews"}))
        eventually(lambda: "10.244.0.22" in client.admin("/config_dump"))
        assert name in client.admin("/config_dump")
        secure_mesh.reset()
        eventually(lambda: "10.244.0.22" not in client.admin("/config_dump"))
        print("still there", file=lines, flush=True)
        assert lines.readline() == "still there\n"
    assert before and client.stats(pattern) == before
