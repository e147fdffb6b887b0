"""Kubernetes Services, through real sidecars."""

import contextlib
import json
import sys
import time

import pytest

from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import (
    destination_rule,
    endpoint_slice,
    external_name,
    port,
    route,
    service,
    sidecar,
    virtual_service,
)
from tests.support.policies import settles

pytestmark = pytest.mark.sotw_is_slow

GRPC_CLIENT = """
import grpc, sys
with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    for _ in range(int(sys.argv[2])):
        try:
            print(channel.unary_unary("/test.Echo/Who")(b"", timeout=20).decode())
        except grpc.RpcError as error:
            print('{"pod": "%s"}' % error.code().name)
"""
TAG = {"request": {"set": {"x-routed": "yes"}}}


def call_grpc(workload, address, count):
    printed = workload.netns.run(sys.executable, "-c", GRPC_CLIENT, address, str(count))
    return {json.loads(line)["pod"] for line in printed.splitlines()}


def test_requests_are_spread_over_the_pods_and_pass_both_sidecars(client):
    eventually(lambda: client.pods_answering("http://reviews:9080/") == REVIEWS)
    assert client.get("http://reviews:9080/").app["peer"][0].endswith("127.0.0.6")


def test_every_spelling_of_the_name_reaches_the_service(mesh, client):
    for host in ("ratings", "ratings.book", "ratings.book.svc", "ratings.book.svc.cluster.local.", "10.96.0.30"):
        assert client.get(f"http://{host}:9080/").pod == "ratings-v1"
    assert client.get("http://ratings:9080/", {"host": "RATINGS"}).pod == "ratings-v1"
    assert mesh["shop"].get("http://ratings.book:9080/").pod == "ratings-v1"
    assert mesh["shop"].get("http://ratings:9080/", via="outside").pod == "outside"


def test_target_ports_by_name_and_number(client):
    assert client.get("http://reviews/").app["port"] == 8080
    assert client.get("https://reviews:443/").app["port"] == 8443


def test_tcp_is_balanced_and_the_server_may_speak_first(client):
    eventually(lambda: {client.greeting("reviews", 9000)["pod"] for _ in range(60)} == REVIEWS)
    assert client.greeting("legacy", 9000)["pod"] == "legacy-v1"


def test_pods_without_sidecars_call_and_are_called(mesh, client):
    assert client.get("http://legacy:9080/").pod == "legacy-v1"
    assert mesh["legacy-v1"].get("http://reviews-v2:9080/").pod == "reviews-v2"


def test_a_pod_calls_itself_through_its_own_service(mesh):
    assert mesh["ratings-v1"].get("http://ratings:9080/").pod == "ratings-v1"


def test_what_no_service_declares_is_passed_through(client):
    assert client.get("http://ratings-v1:8080/").pod == "ratings-v1"
    assert client.greeting("ratings-v1", 9000)["pod"] == "ratings-v1"
    assert client.get("http://www.example.test:9080/", via="outside").pod == "outside"
    assert client.get("https://outside:8443/").pod == "outside"


def test_tls_to_a_stranger_passes_a_port_that_the_mesh_uses_for_http(mesh, client):
    mesh.apply(service("odd", "10.96.1.1", [port("http", 8443, 9080)], selector={"app": "ratings"}))
    eventually(lambda: client.get("http://odd:8443/").pod == "ratings-v1")
    assert client.get("https://outside:8443/").pod == "outside"


@pytest.mark.parametrize("declared", [port("grpc-api", 7070), port("api", 7070, appProtocol="grpc"), port("api", 7070)])
def test_grpc_calls_on_one_connection_are_balanced(mesh, client, declared):
    mesh.apply(service("api", "10.96.1.2", [declared], selector={"app": "reviews"}))
    eventually(lambda: call_grpc(client, "10.96.1.2:7070", 60) == REVIEWS)


def test_a_grpc_abort_reaches_the_client_as_that_status(mesh, client):
    abort = {"abort": {"grpcStatus": "PERMISSION_DENIED", "percentage": {"value": 100}}}
    api = service("api", "10.96.1.2", [port("grpc", 7070)], selector={"app": "reviews"})
    mesh.apply(api, virtual_service("api", route("api", fault=abort)))
    eventually(lambda: call_grpc(client, "10.96.1.2:7070", 3) == {"PERMISSION_DENIED"})


def test_an_http1_client_reaches_a_server_that_speaks_only_http2(mesh, client):
    declared = port("web", 81, 7070, appProtocol="kubernetes.io/h2c")
    mesh.apply(service("h2", "10.96.1.3", [declared], selector={"app": "ratings"}))
    eventually(lambda: client.get("http://h2:81/").app == {"pod": "ratings-v1", "port": 7070})


def test_an_undeclared_protocol_is_detected(mesh, client):
    ports = [port("a", 7001, 8080), port("b", 7002, 9000), port("c", 7003, 8443)]
    mystery = service("mystery", "10.96.1.4", ports, selector={"app": "ratings"})
    mesh.apply(mystery, virtual_service("mystery", route("mystery", headers=TAG, match=[{"port": 7001}])))
    eventually(lambda: client.get("http://mystery:7001/").seen.get("x-routed") == "yes")
    assert client.greeting("mystery", 7002) == {"pod": "ratings-v1", "port": 9000}
    assert client.get("https://mystery:7003/").app["port"] == 8443


def test_a_connection_that_idles_before_its_first_request_is_still_routed(client):
    with client.connect("ratings", 9080) as connection:
        time.sleep(1.5)
        connection.sendall(b"GET / HTTP/1.1\r\nhost: ratings\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


@contextlib.contextmanager
def websocket(workload, host, port):
    with workload.connect(host, port) as connection, connection.makefile("rwb", buffering=0) as stream:
        stream.write(f"GET / HTTP/1.1\r\nhost: {host}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n".encode())
        assert b" 101 " in stream.readline()
        while stream.readline().strip():
            pass
        yield stream


def test_websockets_and_tcp_connections_outlive_other_edits(mesh, client):
    with websocket(client, "reviews", 9080) as upgraded, client.connect("reviews", 9000) as connection:
        raw = connection.makefile("rwb", buffering=0)
        raw.readline()
        ports = [port("http", 9080), port("x", 7005)]
        neighbour = service("new", "10.96.1.5", ports, created="2030-01-01T00:00:00Z", selector={"app": "reviews"})
        mesh.apply(virtual_service("reviews", route("reviews", "v2", timeout="5s")), neighbour)
        eventually(lambda: client.pods_answering("http://reviews:9080/") == {"reviews-v2"})
        time.sleep(1.5)  # Longer than these Envoys take to drain.
        for stream in (upgraded, raw):
            stream.write(b"still here\n")
            assert stream.readline() == b"still here\n"


def test_a_headless_service_keeps_the_pod_that_the_client_chose(mesh, client):
    members = service("members", "None", [port("http", 9080), port("tcp", 9000)], selector={"app": "reviews"})
    mesh.apply(members, virtual_service("members", route("members", headers=TAG)))
    url = "http://reviews-v2.members:9080/"
    eventually(lambda: client.get(url).seen.get("x-routed") == "yes")
    assert client.pods_answering(url) == {"reviews-v2"}
    assert {client.greeting("reviews-v3", 9000)["pod"] for _ in range(20)} == {"reviews-v3"}
    assert client.stats(r"outbound.9000..members.*upstream_cx_total")


def test_a_rule_can_send_another_hosts_requests_to_a_headless_service(mesh, client):
    mesh.apply(service("members", "None", selector={"app": "reviews"}), virtual_service("ratings", route("members")))
    eventually(lambda: client.pods_answering("http://ratings:9080/") == REVIEWS)


def test_an_external_name_for_a_service_follows_that_services_rules(mesh):
    alias = external_name("opinions", "reviews.book.svc.cluster.local", namespace="other")
    mesh.apply(alias, virtual_service("reviews", route("reviews", "v3")))
    eventually(lambda: mesh["shop"].pods_answering("http://opinions:9080/", via="reviews") == {"reviews-v3"})


def test_an_external_name_outside_the_cluster_can_have_rules_and_be_a_destination(mesh, client):
    partner = external_name("partner", mesh["outside"].ip, [port("http", 8080)])
    mesh.apply(
        partner,
        virtual_service("partner", route("partner", headers=TAG)),
        virtual_service("ratings", route("partner")),
    )
    eventually(lambda: client.get("http://partner:8080/", via="outside").seen.get("x-routed") == "yes")
    eventually(lambda: client.get("http://ratings:9080/").pod == "outside")


def test_a_service_without_a_selector_follows_its_endpoint_slices(mesh, client):
    manual = service("manual", "10.96.1.6", [port("http", 80)], selector=None)
    mesh.apply(manual)
    eventually(lambda: client.get("http://manual/").body == "no healthy upstream")
    mesh.apply(manual, endpoint_slice("manual-1", "manual", [port("http", 8080)], [mesh["outside"].ip]))
    eventually(lambda: client.get("http://manual/").pod == "outside")


def test_terminating_pods_serve_only_while_no_pod_is_ready(mesh, client):
    unready, terminating = mesh["reviews-v1"].manifest(ready=False), mesh["reviews-v2"].manifest(terminating=True)
    mesh.apply(unready, terminating)
    eventually(lambda: client.pods_answering("http://reviews:9080/") == {"reviews-v3"})
    mesh.apply(unready, terminating, without=[mesh["reviews-v3"].manifest()])
    eventually(lambda: client.pods_answering("http://reviews:9080/") == {"reviews-v2"})


def test_client_ip_affinity_holds_for_http_and_tcp(mesh, client):
    ports = [port("http", 9080), port("tcp", 9000)]
    mesh.apply(service("sticky", "10.96.1.7", ports, selector={"app": "reviews"}, sessionAffinity="ClientIP"))
    eventually(lambda: client.get("http://sticky:9080/").pod in REVIEWS)
    assert len({client.get("http://sticky:9080/", {"x-forwarded-for": f"10.0.0.{n}"}).pod for n in range(40)}) == 1
    assert len({client.greeting("sticky", 9000)["pod"] for _ in range(40)}) == 1


def test_a_service_reaches_the_pods_addresses_and_loopback_only_by_a_default_endpoint(mesh, client):
    ratings = mesh["ratings-v1"]
    bindings = {6001: "127.0.0.1", 6002: ratings.addresses[0], 6003: ratings.addresses[1], 6004: "::1"}
    for number, host in bindings.items():
        ratings.listen(number, host=host)
    ports = [port(f"http-{number}", number) for number in bindings]
    mesh.apply(bound := service("bound", "10.96.1.8", ports, selector={"app": "ratings"}))

    def status(number):
        return client.get(f"http://bound:{number}/").status

    settles(status, {6001: 503, 6002: 200, 6003: 200, 6004: 503})

    endpoints = {6001: "127.0.0.1:6001", 6002: ":6002", 6003: ":6001", 6004: "[::1]:6004"}
    ingress = [
        {"port": {"number": number, "protocol": "HTTP"}, "defaultEndpoint": to} for number, to in endpoints.items()
    ]
    mesh.apply(bound, sidecar("ratings", app="ratings", ingress=ingress))
    settles(status, {6001: 200, 6002: 200, 6003: 503, 6004: 200})


def test_ipv6_services(mesh, client):
    ports = [port("http", 9080), port("tcp", 9000)]
    six = service("six", "fd00:96::1", ports, selector={"app": "ratings"})
    mesh.apply(six, destination_rule("six", "v1"), virtual_service("six", route("six", "v1", headers=TAG)))
    eventually(lambda: client.get("http://[fd00:96::1]:9080/").seen.get("x-routed") == "yes")
    assert client.greeting("six", 9000)["pod"] == "ratings-v1"
    assert mesh["ratings-v1"].get("http://six:9080/").pod == "ratings-v1"
    assert client.get("http://[fd00:244::31]:8080/").app["peer"][0] == "::6"
    assert client.get("http://[fd00:244::71]:8080/").pod == "outside"


def test_no_service_exposes_the_proxys_own_ports(mesh, client):
    ports = [port("http-admin", 82, 15000), port("http-odd", 15001, 9080), port("http-status", 15021, 9080)]
    mesh.apply(service("sneaky", "10.96.1.9", ports, selector={"app": "ratings"}))
    eventually(lambda: [client.get(f"http://sneaky:{n}/").pod for n in (15001, 15021)] == ["ratings-v1"] * 2)
    assert client.get("http://sneaky:82/server_info").status == 503
    assert mesh.control_plane.events(code="ReservedPort", object="Service book/sneaky")


@pytest.mark.parametrize("capture_port", [15001, 15006])
def test_a_connection_to_a_capture_port_is_closed_and_does_not_loop(mesh, capture_port):
    before = sum(mesh["ratings-v1"].stats(r"Passthrough.*upstream_cx_total").values())
    with pytest.raises(ConnectionError):
        mesh["outside"].greeting("ratings-v1", capture_port)
    assert sum(mesh["ratings-v1"].stats(r"Passthrough.*upstream_cx_total").values()) <= before + 1
