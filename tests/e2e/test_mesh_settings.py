"""The mesh's settings, changed under running Envoys."""

import uuid

import pytest

from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import gateway, manifest, port, route, service, virtual_service
from tests.support.policies import hears_greeting, listening, mesh_settings, policy, rule, settles

pytestmark = pytest.mark.sotw_is_slow
EDGE = gateway("front"), virtual_service("edge", route("ratings"), hosts=["*"], gateways=["front"])


def test_the_outbound_policy_and_discovery_selectors(mesh, client):
    closed = {"outboundTrafficPolicy": {"mode": "REGISTRY_ONLY"}}
    selectors = [
        {"matchLabels": {"kubernetes.io/metadata.name": "book"}},
        {"matchExpressions": [{"key": "mesh", "operator": "Exists"}]},
    ]
    objects = service("shop", "10.96.0.40", namespace="other"), mesh_settings(discoverySelectors=selectors, **closed)
    mesh.apply(*objects)
    settles(lambda host: client.get(f"http://{host}:9080/").status, {"ratings": 200, "shop.other": 502, "outside": 502})
    assert not hears_greeting(client, "outside", 9000)
    mesh.apply(*objects, manifest("v1", "Namespace", "other", None, labels={"mesh": "on"}))
    eventually(lambda: client.get("http://shop.other:9080/").pod == "shop")


def test_the_root_namespace_and_cluster_domain_outlast_a_mistake(mesh, client):
    everywhere = policy("closed", rule(paths=["/closed"], ports=["9080"]), action="DENY", app=None, namespace="other")
    rules = virtual_service("reviews", route("reviews.book.svc.corp.test", "v2"))
    expected = {
        "reviews.book.svc.corp.test:9080/": {"reviews-v2"},
        "reviews:9080/": {"reviews-v2"},
        "ratings:9080/closed": {403},
    }
    mesh.apply(everywhere, rules, mesh_settings(rootNamespace="other", clusterDomain="corp.test"))
    settles(lambda url: client.pods_answering(f"http://{url}", 6), expected)
    for mistake in (mesh_settings(rootNamespace="Other!"), mesh_settings(files={"mesh": "a: [b"})):
        mesh.apply(everywhere, rules, mistake)
        assert {url: client.pods_answering(f"http://{url}", 6) for url in expected} == expected


def test_a_gateway_believes_as_many_proxies_as_it_is_told_to(mesh):
    def client_address():
        headers = {"x-forwarded-for": "192.0.2.1, 192.0.2.2"}
        return (
            mesh["outside"]
            .get("http://a.test/", headers, via="gateway", port=18080)
            .seen.get("x-envoy-external-address")
        )

    def behind_proxy_header():
        with mesh["outside"].connect("gateway", 18080) as connection:
            connection.sendall(b"PROXY TCP4 192.0.2.9 192.0.2.10 1 80\r\nGET / HTTP/1.0\r\nHost: a.test\r\n\r\n")
            return b'"x-envoy-external-address": "192.0.2.9"' in connection.makefile("rb").read()

    mesh.apply(*EDGE)
    eventually(lambda: client_address() == "10.244.0.71")
    mesh.apply(*EDGE, mesh_settings(defaultConfig={"gatewayTopology": {"numTrustedProxies": 2}}))
    eventually(lambda: client_address() == "192.0.2.1")
    mesh.apply(*EDGE, mesh_settings(defaultConfig={"gatewayTopology": {"proxyProtocol": {}}}))
    eventually(behind_proxy_header)


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_spans_reach_an_opentelemetry_collector(mesh, client, protocol):
    received, trace = [], uuid.uuid4()

    class Http(echo.Http1):
        def do_POST(self):
            received.append(f"{self.path} {self.headers['x-key']}".encode())
            while size := int(self.rfile.readline(), 16):
                received.append(self.rfile.read(size + 2))
            self.rfile.readline()
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

    class Grpc(echo.Http2):
        def take(self, event):
            received.append(repr(event.headers).encode() if hasattr(event, "headers") else getattr(event, "data", b""))

    key = [{"name": "x-key", "value": "open sesame"}]
    export = {"http": {"path": "/spans", "headers": key}} if protocol == "http" else {"grpc": {"initialMetadata": key}}
    collector = {"service": "otel.book.svc.cluster.local", "port": 4317, **export}
    settings = mesh_settings(
        extensionProviders=[{"name": "otel", "opentelemetry": collector}],
        defaultProviders={"tracing": ["otel"]},
        defaultConfig={"tracing": {"sampling": 100}},
    )
    with listening(mesh["legacy-v1"], {4317: Http if protocol == "http" else Grpc}):
        mesh.apply(*EDGE, settings, service("otel", "10.96.0.70", [port(protocol, 4317)], selector={"app": "legacy"}))
        assert eventually(lambda: client.get("http://ratings:9080/").seen.get("traceparent")).endswith("-01")

        def has_every_hop():
            parent = {"traceparent": f"00-{trace.hex}-00000000000000a1-01"}
            client.get("http://ratings:9080/", parent)
            mesh["outside"].get("http://a.test/", parent, via="gateway", port=18080)
            wanted = (
                trace.bytes,
                b"svc-productpage-v1.book",
                b"svc-ratings-v1.book",
                b"svc-gateway.istio-system",
                b"open sesame",
            )
            assert [each for each in wanted if each not in b"".join(received)] == []
            return True

        eventually(has_every_hop)


def test_matching_by_cluster_ip_ignores_the_host_header(mesh, client):
    def pod_answering(call):
        host, address = call
        return client.get(f"http://{host}:9080/", via=address).pod

    rules = virtual_service("reviews", route("reviews", "v2"))
    calls = [("ratings", "reviews"), ("reviews", "ratings"), ("reviews", "reviews-v3"), ("reviews", "reviews")]
    mesh.apply(rules, mesh_settings(serviceMatching="CLUSTER_IP"))
    settles(pod_answering, dict(zip(calls, ["reviews-v2", "ratings-v1", "reviews-v3", "reviews-v2"], strict=True)))
    mesh.apply(rules)
    settles(pod_answering, dict(zip(calls, ["ratings-v1", "reviews-v2", "reviews-v2", "reviews-v2"], strict=True)))
