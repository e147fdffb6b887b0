"""A pod's own settings, from its annotation proxy.istio.io/config, under running Envoys."""

import json

import pytest

from tests.support import echo
from tests.support.components import eventually
from tests.support.objects import annotated, gateway, port, route, service, virtual_service
from tests.support.policies import listening, mesh_settings, policy, rule, settles

pytestmark = pytest.mark.sotw_is_slow
EDGE = gateway("front"), virtual_service("edge", route("ratings"), hosts=["*"], gateways=["front"])
AT_GATEWAY = {"selector": {"matchLabels": {"istio": "ingressgateway"}}, "namespace": "istio-system"}
CLIENT, OTHER = "192.0.2.1", "192.0.2.2"


def configured(workload, **config):
    pod = workload.manifest()
    labels = workload.labels | ({"meshctl.io/proxy": "gateway"} if workload.proxy == "gateway" else {})
    pod["metadata"]["labels"] = labels
    return annotated(pod, pod["metadata"].get("annotations", {}) | {"proxy.istio.io/config": json.dumps(config)})


def test_rules_judge_the_client_that_a_gateways_own_topology_finds(mesh):
    def status(case):
        path, client = case
        headers = {"x-forwarded-for": f"{client}, 198.51.100.7", "x-envoy-external-address": OTHER}
        return mesh["outside"].get(f"http://a.test{path}", headers, via="gateway", port=18080).status

    rules = [
        policy("edge", rule({"remoteIpBlocks": [CLIENT]}, paths=["/edge"]), action="DENY", **AT_GATEWAY),
        policy("deny", rule({"remoteIpBlocks": [CLIENT]}, paths=["/deny"]), action="DENY"),
        policy("allow", rule({"notRemoteIpBlocks": [CLIENT]}, paths=["/allow"]), rule(notPaths=["/allow"])),
    ]
    paths = ("/edge", "/deny", "/allow")
    mesh.apply(*EDGE, *rules, configured(mesh["gateway"], gatewayTopology={"numTrustedProxies": 2}))
    settles(status, {(path, who): 403 if who == CLIENT else 200 for path in paths for who in (CLIENT, OTHER)})
    forged = {"x-envoy-external-address": CLIENT}
    direct = mesh["outside"].get("http://ratings-v1:9080/deny", forged)
    assert (direct.status, direct.seen.get("x-forwarded-for")) == (200, None)

    mesh.apply(*EDGE, *rules, configured(mesh["gateway"], gatewayTopology={"numTrustedProxies": "two"}))
    settles(status, {(path, OTHER): 403 for path in paths} | {("/", CLIENT): 200})
    assert [mesh["outside"].get(f"http://ratings-v1:9080{path}").status for path in paths] == [200] * 3


def test_one_gateway_expects_a_proxy_header(mesh):
    def client_address():
        with mesh["outside"].connect("gateway", 18080) as connection:
            connection.sendall(b"PROXY TCP4 192.0.2.9 192.0.2.10 1 80\r\nGET / HTTP/1.0\r\nHost: a.test\r\n\r\n")
            return b'"x-envoy-external-address": "192.0.2.9"' in connection.makefile("rb").read()

    mesh.apply(*EDGE, configured(mesh["gateway"], gatewayTopology={"proxyProtocol": {}}))
    eventually(client_address)


def test_headers_are_those_of_the_pod_that_asks_and_not_its_neighbours(mesh, client):
    def added(name):
        seen = mesh[name].get("http://legacy:9080/").seen
        return {"x-request-id", "x-envoy-attempt-count"} & seen.keys()

    quiet = {"requestId": {"disabled": True}, "attemptCount": {"disabled": True}}
    named = configured(mesh["ratings-v1"], proxyHeaders={"server": {"value": "stars"}})
    mesh.apply(configured(client, proxyHeaders=quiet), named)
    settles(added, {"productpage-v1": set(), "reviews-v1": {"x-request-id", "x-envoy-attempt-count"}})
    eventually(lambda: client.get("http://ratings:9080/").headers["server"] == "stars")
    assert client.get("http://reviews:9080/").headers["server"] != "stars"


def test_a_pod_is_traced_at_its_own_rate_and_with_its_own_tags(mesh, client):
    received = []

    class Collector(echo.Http2):
        def take(self, event):
            received.append(getattr(event, "data", b""))

    def is_sampled(name):
        return mesh[name].get("http://legacy:9080/", {"x-tenant": "acme-corp"}).seen["traceparent"].endswith("-01")

    settings = mesh_settings(
        extensionProviders=[
            {"name": "otel", "opentelemetry": {"service": "otel.book.svc.cluster.local", "port": 4317}}
        ],
        defaultProviders={"tracing": ["otel"]},
        defaultConfig={"tracing": {"sampling": 0}},
    )
    tags = {
        "team": {"literal": {"value": "100% %REQ(x)%"}},
        "tenant": {"header": {"name": "X-Tenant"}},
        "zone": {"environment": {"name": "NO_SUCH_VARIABLE", "defaultValue": "nowhere-1"}},
    }
    collector = service("otel", "10.96.0.70", [port("grpc", 4317)], selector={"app": "legacy"})
    with listening(mesh["legacy-v1"], {4317: Collector}):
        mesh.apply(settings, collector, configured(client, tracing={"sampling": 100, "custom_tags": tags}))
        settles(is_sampled, {"productpage-v1": True, "reviews-v1": False})
        wanted = (b"100% %REQ(x)%", b"acme-corp", b"nowhere-1")
        eventually(lambda: is_sampled("productpage-v1") and all(tag in b"".join(received) for tag in wanted))
