"""Gateways, through a real Envoy gateway. Its Service maps port 80 to 18080."""

import contextlib
import functools
import http.client
import json
import socket

import h2.connection
import h2.events
import pytest

from tests.e2e.test_services import call_grpc
from tests.support import certificates, edge
from tests.support.components import eventually
from tests.support.mesh import REVIEWS
from tests.support.objects import gateway, port, route, security, server, service, to, virtual_service

pytestmark = pytest.mark.sotw_is_slow


@pytest.fixture
def visit(mesh):
    return lambda url, port=18080: mesh["outside"].get(url, via="gateway", port=port)


def bound(name, hosts, *rules, gateways=("front",), **more):
    return virtual_service(name, *rules, hosts=hosts, gateways=list(gateways), **more)


def test_a_gateway_serves_the_paths_of_a_bound_rule(mesh, visit):
    mesh.apply(gateway("front"), bound("page", ["*"], route("productpage", match=[{"uri": {"exact": "/page"}}])))
    eventually(lambda: visit("http://any.test/page").pod == "productpage-v1")
    assert visit("http://any.test/page").seen["x-forwarded-for"] == mesh["outside"].ip
    assert visit("http://any.test/other").status == 404


def test_a_port_that_no_service_maps_is_bound_as_written(mesh, visit):
    mesh.apply(gateway("front", server("*", number=8081)), bound("page", ["*"], route("productpage")))
    eventually(lambda: visit("http://any.test/", 8081).pod == "productpage-v1")


def test_only_the_selected_pods_serve_a_gateway(mesh, visit):
    elsewhere = gateway("back", server("*", number=8082), selector={"istio": "egressgateway"})
    mesh.apply(gateway("front"), elsewhere, bound("page", ["*"], route("productpage"), gateways=["front", "back"]))
    eventually(lambda: visit("http://any.test/").pod == "productpage-v1")
    with pytest.raises(ConnectionRefusedError):
        visit("http://any.test/", 8082)


def test_a_rule_applies_to_sidecars_only_if_it_names_mesh(mesh, client, visit):
    hosts, rule = ["reviews", "reviews.test"], route("reviews", "v2", 9080)
    mesh.apply(gateway("front"), bound("reviews", hosts, rule))
    eventually(lambda: visit("http://reviews.test:18080/").pod == "reviews-v2")
    eventually(lambda: client.pods_answering("http://reviews:9080/") == REVIEWS)

    edge_only = route("reviews", "v3", 9080, match=[{"gateways": ["book/front"]}])
    mesh.apply(gateway("front"), bound("reviews", hosts, edge_only, rule, gateways=["front", "mesh"]))
    eventually(lambda: client.pods_answering("http://reviews:9080/") == {"reviews-v2"})
    eventually(lambda: visit("http://reviews.test/").pod == "reviews-v3")


def test_rules_for_one_host_merge_with_the_catch_all_last(mesh, visit):
    ratings = route("ratings", match=[{"uri": {"prefix": "/ratings"}}])
    mesh.apply(gateway("front"), bound("a", ["shop.test"], route("productpage")), bound("b", ["Shop.test"], ratings))
    eventually(lambda: visit("http://SHOP.test/ratings").pod == "ratings-v1")
    assert visit("http://shop.test/").pod == "productpage-v1"


def test_a_server_admits_only_its_own_hosts_and_namespaces(mesh, visit):
    page = route("productpage.book.svc.cluster.local")
    mesh.apply(
        gateway("front", server("./*.shop.test")),
        bound("a", ["a.shop.test", "a.else.test"], page),
        bound("b", ["b.shop.test"], page, gateways=["book/front"], namespace="other"),
    )
    eventually(lambda: visit("http://a.shop.test/").pod == "productpage-v1")
    assert [visit(f"http://{host}/").status for host in ("a.else.test", "b.shop.test")] == [404, 404]


def test_https_redirect(mesh, visit):
    mesh.apply(gateway("front", server("shop.test", tls={"httpsRedirect": True})))
    eventually(lambda: visit("http://shop.test/a").headers.get("location") == "https://shop.test/a")


def greeter(connection):
    """The pod that speaks first on this connection, or nothing if it is closed."""
    return json.loads(connection.recv(1024) or "{}").get("pod")


def test_tcp_and_tls_servers_follow_their_rules_and_the_oldest_keeps_what_two_want(mesh, tmp_path):
    outside, own = mesh["outside"], edge.in_files(certificates.make(tmp_path, "db.test"))
    halves = [to("reviews", version, 9000, weight=50) for version in ("v1", "v2")]
    mesh.apply(
        gateway(
            "front",
            *(server("raw.test", number=number, protocol="TCP") for number in (9001, 9002)),
            edge.https("db.test", protocol="TLS", **own),
            edge.passthrough("./*.shop.test", "*.wild.test"),
        ),
        gateway(
            "late", server("*", number=9001), server("*", number=edge.PORT), edge.https("db.test", "ok.test", **own)
        ),
        edge.tcp_rule("a", to("legacy", port=9000), match={"port": 9001}),
        edge.tcp_rule("b", *halves, hosts=["raw.test"]),
        edge.tcp_rule("c", to("reviews", "v3", 9000), hosts=["db.test"]),
        edge.tls_rule("d", ["a.shop.test", "*.wild.test", "*-dev.shop.test", "else.test"], "reviews", "v1", 443),
        edge.tls_rule("e", ["a.shop.test", "b.shop.test", "b.wild.test"], "reviews", "v2", 443),
        edge.tls_rule(
            "f", ["c.shop.test"], "reviews.book.svc.cluster.local", port=443, gateways=["book/front"], namespace="other"
        ),
        bound("page", ["*"], route("productpage"), gateways=["late"]),
    )
    eventually(lambda: outside.greeting("gateway", 9001)["pod"] == "legacy-v1")
    assert {outside.greeting("gateway", 9002)["pod"] for _ in range(40)} == {"reviews-v1", "reviews-v2"}
    expected = {
        "a.shop.test": "reviews-v1",
        "a.wild.test": "reviews-v1",
        "b.shop.test": "reviews-v2",
        "b.wild.test": "reviews-v2",
        "ok.test": "productpage-v1",
        **dict.fromkeys(("c.shop.test", "a-dev.shop.test", "else.test"), "closed"),
    }
    eventually(lambda: {name: edge.reach(outside, name) for name in expected} == expected)
    with edge.dial(outside, "db.test") as connection:
        assert greeter(connection) == "reviews-v3"


def test_a_policy_guards_tcp_and_passthrough_servers(mesh):
    denied = [{"to": [{"operation": {"ports": ["9001"]}}]}, {"when": [{"key": "connection.sni", "values": ["b.test"]}]}]
    mesh.apply(
        gateway("front", *(server("*", number=n, protocol="TCP") for n in (9001, 9002)), edge.passthrough("*")),
        edge.tcp_rule("raw", to("legacy", port=9000)),
        edge.tls_rule("names", ["a.test", "b.test"], "reviews", "v1", 443),
        security(
            "AuthorizationPolicy",
            "edge",
            "istio-system",
            selector={"matchLabels": {"istio": "ingressgateway"}},
            action="DENY",
            rules=denied,
        ),
    )
    outside = mesh["outside"]
    eventually(lambda: outside.greeting("gateway", 9002)["pod"] == "legacy-v1")
    eventually(lambda: [edge.reach(outside, name) for name in ("a.test", "b.test")] == ["reviews-v1", "closed"])
    with pytest.raises(ConnectionResetError):
        outside.greeting("gateway", 9001)


def test_certificates_in_files_are_reloaded_and_a_bad_one_costs_its_server_alone(mesh, tmp_path):
    mesh.allowed_rejections = ("SDS",)
    root = certificates.make(tmp_path, "root", is_ca=True)
    stale = certificates.make(tmp_path, "*.shop.test")
    wild, ann, bob = (certificates.make(tmp_path, name, root) for name in ("*.shop.test", "ann", "bob"))
    checks = {"caCertificates": str(root.certificate), "caCrl": str(certificates.revocation_list(root, bob))}
    mount = tmp_path / "mount"
    mount.mkdir()
    mounted = certificates.Pair(mount / "both.pem", mount / "both.pem")
    mounted.key.write_text("".join(stale.entries().values()))
    front = gateway(
        "front",
        edge.https("gone.shop.test", serverCertificate=f"{mount}/absent", privateKey=f"{mount}/absent"),
        edge.https("rootless.shop.test", mode="MUTUAL", caCertificates=f"{mount}/absent", **edge.in_files(wild)),
        edge.https("odd.shop.test", **edge.in_files(certificates.Pair(wild.certificate, ann.key))),
        edge.https("www.shop.test", **edge.in_files(mounted)),
        edge.https("admin.shop.test", mode="MUTUAL", tlsCertificates=[edge.in_files(wild)], **checks),
    )
    mesh.apply(front, bound("page", ["*"], route("productpage")), wait=False)
    reach = functools.partial(edge.reach, mesh["outside"])
    eventually(lambda: reach("www.shop.test") == reach("admin.shop.test", identity=ann) == "productpage-v1")
    assert {reach("admin.shop.test", identity=bob), reach("admin.shop.test"), reach("gone.shop.test")} == {"closed"}
    assert {reach("rootless.shop.test"), reach("rootless.shop.test", identity=ann)} == {"closed"}

    assert reach("www.shop.test", root=root) == "closed"
    (mount / "next").write_text("".join(wild.entries().values()))
    (mount / "next").replace(mounted.key)
    eventually(lambda: reach("www.shop.test", root=root) == "productpage-v1")

    for each in front["spec"]["servers"]:
        each["hosts"].append(each["hosts"][0].replace(".", "2.", 1))
    mesh.apply(front, bound("page", ["*"], route("productpage")), wait=False)
    eventually(lambda: reach("www2.shop.test") == "productpage-v1")
    assert {reach("odd.shop.test"), reach("odd2.shop.test")} == {"closed"}
    mesh.apply()


def test_a_server_listens_only_where_it_is_bound(mesh, visit):
    pod = mesh["gateway"]
    binds = ((8081, "127.0.0.1"), (8082, pod.ip), (8083, "10.244.0.99"), (0, "unix://@edge"))
    servers = (server("*", number=number, bind=bind) for number, bind in binds)
    mesh.apply(gateway("front", *servers), bound("page", ["*"], route("productpage")))
    eventually(lambda: visit("http://any.test/", 8082).pod == pod.get("http://127.0.0.1:8081/").pod == "productpage-v1")
    for number in (8081, 8083):
        with pytest.raises(ConnectionRefusedError):
            visit("http://any.test/", number)
    with pod.netns.socket(socket.AF_UNIX) as connection:
        connection.connect("\0edge")
        assert edge.ask(connection, "any.test")["pod"] == "productpage-v1"


def test_edits_to_routes_and_to_other_servers_close_no_connection(mesh, tmp_path):
    outside, own = mesh["outside"], edge.in_files(certificates.make(tmp_path, "*.shop.test"))
    kept = [server("*"), server("*", number=9001, protocol="TCP"), edge.passthrough("*.raw.test")]
    rules = [edge.tcp_rule("raw", to("legacy", port=9000)), edge.tls_rule("a", ["a.raw.test"], "reviews", "v1", 443)]
    first = edge.https("first.shop.test", **own)
    mesh.apply(
        gateway("front", first, *kept, edge.https("www.shop.test", **own)),
        *rules,
        bound("page", ["*"], route("productpage")),
    )
    eventually(lambda: edge.reach(outside, "www.shop.test") == "productpage-v1")
    with contextlib.ExitStack() as stack:
        raw, plain = (stack.enter_context(outside.connect("gateway", number)) for number in (9001, 18080))
        secure, through, doomed = (
            stack.enter_context(edge.dial(outside, name)) for name in ("www.shop.test", "a.raw.test", "first.shop.test")
        )
        assert greeter(raw) == "legacy-v1"
        mesh.apply(
            gateway("early", edge.https("early.shop.test", **own), server("new.test")),
            gateway("front", edge.https("www.shop.test", "more.shop.test", **own), *kept),
            *rules,
            edge.tls_rule("b", ["b.raw.test"], "reviews", "v2", 443),
            bound("page", ["*"], route("ratings")),
        )
        assert doomed.recv(1) == b""  # Once the server that was removed has drained, so has any other.
        assert [edge.ask(each, "www.shop.test")["pod"] for each in (plain, secure, through)] == [
            "ratings-v1",
            "ratings-v1",
            "reviews-v1",
        ]
        raw.sendall(b"still here\n")
        assert raw.recv(64) == b"still here\n"


def test_rules_are_chosen_by_port_and_export_and_may_delegate(mesh, visit):
    new, others = (
        route("reviews", "v3", 9080, match=[{"uri": {"prefix": "/reviews/new"}}]),
        route("reviews", "v1", 9080),
    )
    mesh.apply(
        gateway("front", server("*"), server("*", number=8081, protocol="HTTP2")),
        bound("a-hidden", ["shop.test"], route("legacy", port=9080), exportTo=["."]),
        bound(
            "b-public",
            ["shop.test"],
            {"match": [{"uri": {"prefix": "/reviews"}, "port": 80}], "delegate": {"name": "child"}},
            route("productpage"),
        ),
        bound("c-named", ["shop.test"], route("ratings"), exportTo=["istio-system"]),
        virtual_service("child", new, others, hosts=[]),
    )
    eventually(lambda: visit("http://shop.test/reviews/new").pod == "reviews-v3")
    assert [visit(f"http://shop.test{path}").pod for path in ("/reviews", "/")] == ["reviews-v1", "ratings-v1"]
    assert visit("http://shop.test/reviews", 8081).pod == "ratings-v1"


def test_grpc(mesh):
    rpc = service("rpc", "10.96.0.70", [port("grpc", 7070)], selector={"app": "ratings"})
    mesh.apply(rpc, gateway("front", server("*", protocol="GRPC")), bound("rpc", ["*"], route("rpc")))
    eventually(lambda: call_grpc(mesh["outside"], f"{mesh['gateway'].ip}:18080", 1) == {"ratings-v1"})


def test_http2_at_the_edge_reaches_a_port_that_names_no_protocol_as_http1(mesh):
    plain = service("plain", "10.96.1.1", [port("web", 9080)], selector={"app": "ratings"})
    mesh.apply(plain, gateway("front"), bound("page", ["*"], route("plain")))
    eventually(lambda: status_over_http2(mesh["outside"], "gateway", 18080) == 200)


def status_over_http2(workload, host, number):
    client = h2.connection.H2Connection()
    client.initiate_connection()
    client.send_headers(1, [(":method", "GET"), (":scheme", "http"), (":authority", "a.test"), (":path", "/")], True)
    with workload.connect(host, number) as connection:
        connection.sendall(client.data_to_send())
        while data := connection.recv(65536):
            for event in client.receive_data(data):
                if isinstance(event, h2.events.ResponseReceived):
                    return int(dict(event.headers)[b":status"])
    return None


@pytest.mark.parametrize(("protocol", "port_name"), [("GRPC-WEB", "grpc"), ("HTTP", "grpc-web")])
def test_grpc_web_is_translated_by_a_server_or_a_port_that_names_it(mesh, protocol, port_name):
    api = service("api", "10.96.1.2", [port(port_name, 7070)], selector={"app": "ratings"})
    mesh.apply(api, gateway("front", server("*", protocol=protocol)), bound("api", ["*"], route("api")))

    def body():
        with contextlib.closing(http.client.HTTPConnection("api.test")) as browser:
            browser.sock = mesh["outside"].connect("gateway", 18080)
            browser.request("POST", "/test.Echo/Who", bytes(5), {"content-type": "application/grpc-web"})
            return browser.getresponse().read()

    eventually(lambda: body().endswith(b"grpc-status:0\r\n"))
