"""The Gateway API, through a real Envoy gateway and real sidecars. The Gateway binds to the mesh's own gateway."""

import collections
import contextlib
import socket
import threading

import pytest

from tests.support import edge
from tests.support.components import eventually
from tests.support.gateway_objects import (
    a_filter,
    api_route,
    backend,
    exact,
    kubernetes_gateway,
    listener,
    listener_set,
    parent,
    passthrough,
    prefix,
    reference_grant,
    rule,
    service_parent,
)
from tests.support.load import steady_load
from tests.support.objects import gateway, port, route, security, service, virtual_service
from tests.support.workload import HTTP2_PORT

pytestmark = pytest.mark.sotw_is_slow
OLD, NEW = "2020-01-01T00:00:00Z", "2021-01-01T00:00:00Z"
PORTS = [port("http", 9080), port("tcp", 9000), port("tls", 443, 8443), port("undeclared", 7000, HTTP2_PORT)]
PORTS += [port("dns", 53, 5353, protocol="UDP")]
VERSIONS = [
    service(f"v{number}", f"10.96.1.{number}", PORTS, selector={"app": "reviews", "version": f"v{number}"})
    for number in (1, 2, 3)
]


def front(*listeners, **spec):
    return kubernetes_gateway(*listeners, bound_to="ingress.istio-system.svc.cluster.local", **spec)


@pytest.fixture
def visit(mesh):
    return lambda url, port=18080, **more: mesh["outside"].get(url, via="gateway", port=port, **more)


@pytest.fixture
def who(visit):
    return lambda url, **more: (answer := visit(url, **more)).pod or answer.status


def test_matches_of_all_routes_are_tried_by_precedence_and_not_by_age(mesh, who):
    by_header = prefix("/a") | {"headers": [{"name": "X-User", "value": "jo"}]}
    mesh.apply(
        *VERSIONS,
        front(),
        api_route("old", rule("productpage"), rule("v1", match=prefix("/a/")), created=OLD),
        api_route("new", rule("ratings"), rule("v2", match=prefix("/a/b")), rule("v3", match=by_header), created=NEW),
        api_route(
            "verb", rule("legacy", match=prefix("/a") | {"method": "POST"}), rule("ratings", match=exact("/a/b/c"))
        ),
        api_route("regex", rule("v3", match={"path": {"type": "RegularExpression", "value": "/.*[0-9]"}})),
    )
    eventually(lambda: who("http://any.test/") == "productpage-v1")
    paths = ("/a", "/ab", "/a/b/d", "/a/b/c", "/z1", "/a/1")
    assert [who(f"http://any.test{path}") for path in paths] == [
        *("reviews-v1", "productpage-v1", "reviews-v2", "ratings-v1", "reviews-v3", "reviews-v1")
    ]
    assert who("http://any.test/a", headers={"x-user": "jo"}) == "reviews-v3"
    assert who("http://any.test/a", headers={"x-user": "jo"}, method="POST") == "legacy-v1"


def test_a_host_falls_back_to_wildcards_on_its_own_listener_only(mesh, who):
    mesh.apply(
        *VERSIONS,
        front(
            listener("any"), listener("shop", hostname="*.shop.test"), allowedListeners={"namespaces": {"from": "All"}}
        ),
        listener_set("team", listener("bank", hostname="bank.test")),
        api_route("rest", rule("productpage"), parents=[parent(sectionName="any")]),
        api_route("named", rule("v1", match=prefix("/a")), hostnames=["a.test", "a.shop.test"]),
        api_route("thief", rule("v2"), hostnames=["b.shop.test", "bank.test"], parents=[parent(sectionName="any")]),
        api_route("bank", rule("v3", match=prefix("/a")), parents=[parent("team", "book", kind="ListenerSet")]),
    )
    expected = {
        "a.test/a": "reviews-v1",
        "a.test/b": "productpage-v1",
        "a.shop.test/a": "reviews-v1",
        "a.shop.test/b": 404,
        "b.shop.test/": 404,
        "bank.test/a": "reviews-v3",
        "bank.test/b": 404,
    }
    eventually(lambda: {url: who(f"http://{url}") for url in expected} == expected)


def test_filters_rewrite_redirect_and_edit_headers_as_text(mesh, visit):
    def replacing(type_, old, new):
        path = {"type": "ReplacePrefixMatch", "replacePrefixMatch": new}
        return rule(*(["v1"] if type_ == "URLRewrite" else []), match=prefix(old), filters=[a_filter(type_, path=path)])

    whole = a_filter("URLRewrite", hostname="inner.test", path={"type": "ReplaceFullPath", "replaceFullPath": r"/a\1"})
    edits = a_filter("RequestHeaderModifier", set=[{"name": "X-A", "value": "100% %HOSTNAME%"}], remove=["x-b"])
    rules = [replacing("URLRewrite", "/strip", "/"), replacing("URLRewrite", "/swap/", "/new/")]
    rules += [
        replacing("RequestRedirect", "/moved", ""),
        rule("legacy", match=prefix("/whole"), filters=[whole, edits]),
    ]
    secure = rule(match=prefix("/secure"), filters=[a_filter("RequestRedirect", scheme="https", statusCode=308)])
    mesh.apply(*VERSIONS, front(listener(), listener("other", 8081)), api_route("all", *rules, secure))
    eventually(lambda: visit("http://a.test/strip").pod)
    paths = ("/strip", "/strip/", "/strip/x?q=1", "/swap", "/swap/x")
    assert [visit(f"http://a.test{path}").app["path"] for path in paths] == ["/", "/", "/x?q=1", "/new", "/new/x"]
    answer = visit("http://a.test/whole/x?q=1", headers={"x-b": "1"})
    assert (answer.app["path"], answer.seen["host"]) == (r"/a\1?q=1", "inner.test")
    assert answer.seen["x-a"] == "100% %HOSTNAME%" and "x-b" not in answer.seen
    moved = visit("http://a.test/moved/x?q=1")
    assert (moved.status, moved.headers["location"]) == (302, "http://a.test/x?q=1")
    assert visit("http://a.test/secure").headers["location"] == "https://a.test/secure"
    eventually(lambda: visit("http://a.test:8081/moved", 8081).headers["location"] == "http://a.test:8081/")
    assert visit("http://a.test:8081/secure", 8081).headers["location"] == "https://a.test:443/secure"


def test_an_invalid_backend_or_filter_fails_only_its_own_share(mesh, who):
    unknown = a_filter("ExtensionRef", group="example.com", kind="Login", name="staff")
    rules = [rule("v1", "absent", match=prefix("/half")), rule("v1", match=prefix("/staff"), filters=[unknown])]
    rules += [rule("v2", match={"path": {"type": "RegularExpression", "value": "("}}), rule("v3")]
    foreign = api_route("foreign", rule(backend("v2", namespace="book"), match=prefix("/foreign")), namespace="other")
    objects = (*VERSIONS, front(), api_route("all", *rules), foreign)
    mesh.apply(*objects)
    eventually(lambda: who("http://a.test/") == "reviews-v3")
    assert {who("http://a.test/half") for _ in range(50)} == {"reviews-v1", 500}
    assert (who("http://a.test/staff"), who("http://a.test/foreign")) == (500, 500)
    mesh.apply(*objects, reference_grant("book", "HTTPRoute", "other", "Service", "v2"))
    eventually(lambda: who("http://a.test/foreign") == "reviews-v2")


@pytest.mark.slow
def test_retry_covers_a_closed_connection_and_a_backend_timeout(mesh, visit, who):
    # The pod has no sidecar, which would turn the closed connection into a 503.
    timeouts = {"backendRequest": "1s"}
    again = rule("legacy", match=prefix("/again"), timeouts=timeouts, retry={"attempts": 1})
    mesh.apply(front(), api_route("all", again, rule("legacy", timeouts=timeouts)))
    eventually(lambda: who("http://a.test/") == "legacy-v1")
    paths = [f"{path}?times=1&{fault}" for path in ("/again", "/once") for fault in ("hang-up=1", "delay=30")]
    assert [visit(f"http://a.test{path}").status for path in paths] == [200, 200, 503, 504]


def test_a_grpc_route_shares_a_host_and_needs_no_declared_protocol(mesh, who):
    calls = rule(backend("v2", 7000), match={"method": {"service": "a", "method": "b"}})
    mesh.apply(*VERSIONS, front(), api_route("pages", rule("v1")), api_route("calls", calls, kind="GRPCRoute"))
    eventually(lambda: mesh["outside"].pod_over_grpc("gateway", 18080) == "reviews-v2")
    assert who("http://a.test/a/b") == "reviews-v1"


def test_tcp_and_tls_routes(mesh):
    def tls_route(name, to, hostnames, section):
        parents = [parent(sectionName=section)]
        return api_route(name, rule(backend(to, 443)), kind="TLSRoute", hostnames=hostnames, parents=parents)

    mesh.apply(
        *VERSIONS,
        front(listener("raw", 9001, "TCP"), passthrough("any", edge.PORT), passthrough("own", edge.PORT, "*.own.test")),
        api_route("new", rule(backend("v3", 9000)), kind="TCPRoute", created=NEW),
        api_route("old", rule(backend("v1", 9000), backend("v2", 9000)), kind="TCPRoute", created=OLD),
        tls_route("wide", "v1", ["*.test", "b.own.test"], "any"),
        tls_route("own", "v2", ["a.own.test"], "own"),
    )
    outside = mesh["outside"]
    expected = {"a.test": "reviews-v1", "a.own.test": "reviews-v2", "b.own.test": "closed", "a.else": "closed"}
    eventually(lambda: {name: edge.reach(outside, name) for name in expected} == expected)
    eventually(lambda: {outside.greeting("gateway", 9001)["pod"] for _ in range(40)} == {"reviews-v1", "reviews-v2"})


@contextlib.contextmanager
def answering_udp(workload):
    def serve():
        with contextlib.suppress(OSError):
            while (received := server.recvfrom(9000))[0]:
                server.sendto(workload.name.encode().ljust(len(received[0])), received[1])

    with workload.netns.call(lambda: socket.socket(type=socket.SOCK_DGRAM)) as server:
        server.bind((workload.ip, 5353))
        thread = threading.Thread(target=serve)
        thread.start()
        yield
        with contextlib.suppress(OSError):
            server.shutdown(socket.SHUT_RD)
        thread.join()


def test_a_udp_route_shares_datagrams_by_weight(mesh):
    def ask(size=20):
        with mesh["outside"].netns.call(lambda: socket.socket(type=socket.SOCK_DGRAM)) as client:
            client.settimeout(0.5)
            client.sendto(b"?" * size, (mesh["gateway"].ip, 9053))
            return client.recv(9000).decode().strip()

    def udp_route(*backends):
        return *VERSIONS, front(listener("dns", 9053, "UDP")), api_route("dns", rule(*backends), kind="UDPRoute")

    with answering_udp(mesh["reviews-v1"]), answering_udp(mesh["reviews-v2"]):
        mesh.apply(*udp_route(backend("v1", 53, weight=3), backend("v2", 53), backend("v3", 53, weight=0)))
        eventually(ask)
        counts = collections.Counter(ask() for _ in range(80))
        assert counts.keys() == {"reviews-v1", "reviews-v2"} and counts["reviews-v1"] > 2 * counts["reviews-v2"]
        mesh.apply(*udp_route(backend("v2", 53)))
        eventually(lambda: {ask(4000) for _ in range(10)} == {"reviews-v2"})
        mesh.apply(*udp_route(backend("v2", 53)), security("AuthorizationPolicy", "nothing", "istio-system"))
        with pytest.raises(TimeoutError):
            ask()


def test_on_shared_proxies_the_oldest_object_has_a_host_whole(mesh, who):
    def istios(name, host, created):
        return virtual_service(name, route("productpage"), hosts=[host], gateways=["front"], created=created)

    mesh.apply(
        *VERSIONS,
        front(),
        gateway("front"),
        istios("a", "a.test", OLD),
        istios("b", "b.test", "2022-01-01T00:00:00Z"),
        api_route("both", rule("v1", match=prefix("/x")), hostnames=["a.test", "b.test"], created=NEW),
    )
    expected = {"a.test/x": "productpage-v1", "b.test/x": "reviews-v1", "b.test/y": 404}
    eventually(lambda: {url: who(f"http://{url}") for url in expected} == expected)


def test_a_producers_routes_merge_and_a_consumers_replace_them(mesh, client):
    reviews = [service_parent("reviews", namespace="book", port=9080)]
    mesh.apply(
        *VERSIONS,
        api_route("rest", rule("v1"), parents=reviews, created=OLD),
        api_route("beta", rule("v2", match=prefix("/beta")), parents=reviews, created=NEW),
        virtual_service("reviews", route("ratings", port=9080), created=NEW),
        api_route("own", rule(backend("v3", namespace="book")), parents=reviews, namespace="other", created=NEW),
        api_route(
            "raw", rule(backend("v2", 9000)), kind="TCPRoute", parents=[service_parent("reviews", sectionName="tcp")]
        ),
    )
    eventually(lambda: client.pods_answering("http://reviews:9080/", 10) == {"reviews-v1"})
    assert client.pods_answering("http://reviews:9080/beta", 10) == {"reviews-v2"}
    assert client.get("http://reviews/").pod == "ratings-v1"
    eventually(lambda: mesh["shop"].pods_answering("http://reviews.book:9080/beta", 10) == {"reviews-v3"})
    eventually(lambda: {client.greeting("reviews", 9000)["pod"] for _ in range(10)} == {"reviews-v2"})


def test_edits_to_routes_and_listeners_fail_no_request(mesh, client, visit, who):
    def objects(step):
        to, more = f"v{step % 3 + 1}", [listener(f"l{n}", hostname=f"{n}.test") for n in range(step)]
        routes = [api_route(f"r{n}", rule("ratings"), hostnames=[f"h{n}.test"]) for n in range(step)]
        return (
            *VERSIONS,
            front(listener(), *more),
            api_route("a", rule(to), parents=[parent(), service_parent("reviews")]),
            *routes,
        )

    mesh.apply(*objects(0))
    eventually(lambda: who("http://a.test/") == "reviews-v1")
    with (
        steady_load(lambda: visit("http://a.test/"), 2) as at_edge,
        steady_load(lambda: client.get("http://reviews:9080/"), 2) as in_mesh,
    ):
        for step in range(1, 6):
            mesh.apply(*objects(step))
            eventually(lambda pod=f"reviews-v{step % 3 + 1}": visit("http://a.test/").pod == pod)
    assert set(at_edge) == set(in_mesh) == {200}
