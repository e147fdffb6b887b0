"""The provider meshctl-envoy, with real Envoys and real iptables."""

import contextlib
import http.client
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.access import network_policy
from tests.support.components import eventually
from tests.support.control_plane import MESHCTL
from tests.support.field_values import Files
from tests.support.mesh import XDS
from tests.support.node_proxy import NodeMesh
from tests.support.objects import (
    annotated,
    destination_rule,
    endpoint_slice,
    handed_to,
    istio,
    port,
    route,
    service,
    service_entry,
    to,
    virtual_service,
)
from tests.support.random_objects import Generator, on_node_proxy, world

pytestmark = pytest.mark.slow

WEB = {"web-1", "web-2", "web-3"}
CLUSTER_IP, NODE_A, NODE_B = "http://10.96.0.1:8080", "http://10.244.0.101:30062", "http://10.244.0.102:30062"
EXTERNAL = "http://192.0.2.80:8080"
NO_APP = {"key": "app", "operator": "DoesNotExist"}
SUBSETS = destination_rule("web", "v1", "v2")


def web(name="http", **spec):
    ports = [port(name, 8080, 80, nodePort=30062), port("greet", 9000, nodePort=30090)]
    return handed_to(
        "meshctl-envoy", service("web", "10.96.0.1", ports, type="NodePort", externalIPs=["192.0.2.80"], **spec)
    )


@pytest.fixture(scope="module")
def _nodes(tmp_path_factory):
    with contextlib.closing(NodeMesh(tmp_path_factory.mktemp("nodes"))) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def nodes(_nodes):
    yield _nodes
    assert [each for each in _nodes.control_plane.events(level="error") if "code" not in each] == []


def answers_on_one_connection(caller, count=30):
    with contextlib.closing(http.client.HTTPConnection("web")) as client:
        client.sock = caller.connect("10.96.0.1", 8080)
        for _ in range(count):
            client.request("GET", "/")
            yield json.load(client.getresponse())


def assert_refused(caller, url):
    with pytest.raises(ConnectionRefusedError):
        caller.get(url)


def test_every_frontend_reaches_the_target_port_from_containers_the_host_and_outside(nodes):
    nodes.apply(web())
    inside = [(caller, url) for caller in ("client", "node-a", "web-1") for url in (CLUSTER_IP, NODE_A, NODE_B)]
    for caller, url in (*inside, ("outside", NODE_A), ("outside", NODE_B), ("outside", EXTERNAL)):
        assert nodes[caller].pods_answering(url) == WEB, (caller, url)
    assert nodes["client"].greeting("10.96.0.1", 9000)["port"] == 9000


def test_a_service_whose_pods_a_network_policy_selects_is_refused(nodes):
    nodes.apply(web(), network_policy("web", {"from": [{"podSelector": {"matchLabels": {"app": "a"}}}]}, app="web"))
    for caller, url in (("client", CLUSTER_IP), ("outside", NODE_A), ("outside", EXTERNAL)):
        assert_refused(nodes[caller], url)
    assert any("NetworkPolicy book/web" in each["message"] for each in nodes.control_plane.events(code="Refused"))
    nodes.apply(web(), network_policy("web", {"ports": [{"port": 80}, {"port": 9000}]}, app="web"))
    assert nodes["client"].pods_answering(CLUSTER_IP) == WEB


def test_a_rule_cannot_lead_to_a_pod_that_a_network_policy_selects(nodes):
    entry = service_entry("around", "around.test", endpoints=[nodes["client"].ip])
    objects = web(), entry, virtual_service("web", route("around.test", port=80))
    nodes.apply(*objects)
    assert nodes["outside"].get(NODE_A).pod == "client"
    nodes.apply(*objects, network_policy("rest", podSelector={"matchExpressions": [NO_APP]}))
    assert_refused(nodes["outside"], NODE_A)


def test_with_no_rule_a_connection_keeps_its_pod_and_is_not_read(nodes):
    nodes.apply(web(), SUBSETS)
    answers = list(answers_on_one_connection(nodes["client"]))
    assert len({each["pod"] for each in answers}) == 1
    assert answers[0]["seen"].keys() == {"host", "accept-encoding"}


def test_with_no_backend_the_connection_is_refused_and_an_open_one_lives_on(nodes):
    nodes.apply(web())
    with nodes["client"].connect("10.96.0.1", 9000) as connection, connection.makefile() as reader:
        reader.readline()
        nodes.apply(web(), *(nodes[name].manifest(ready=False) for name in WEB))
        for caller, url in (("client", CLUSTER_IP), ("node-a", CLUSTER_IP), ("node-a", NODE_A), ("outside", NODE_B)):
            assert_refused(nodes[caller], url)
        connection.sendall(b"still here\n")
        assert reader.readline() == "still here\n"
    nodes.apply(web(), *(nodes[name].manifest(ready=False) for name in ("web-1", "web-2")))
    assert nodes["client"].pods_answering(CLUSTER_IP, 10) == {"web-3"}


@pytest.mark.parametrize("port_name", ["http", "unnamed"])
def test_a_caller_with_no_sidecar_obeys_subsets_and_weights(nodes, port_name):
    by_header = route("web", "v1", match=[{"headers": {"x-user": {"exact": "jason"}}}])
    weighted = {"route": [to("web", "v1", weight=10), to("web", "v2", weight=90)]}
    nodes.apply(web(port_name), SUBSETS, virtual_service("web", by_header, weighted))
    for caller, url in (("client", CLUSTER_IP), ("outside", NODE_B)):
        assert nodes[caller].pods_answering(url, 20, headers={"x-user": "jason"}) == {"web-1"}
    # An even spread would give 100.
    assert 5 <= [each["pod"] for each in answers_on_one_connection(nodes["client"], 300)].count("web-1") <= 62
    assert nodes["client"].greeting("10.96.0.1", 9000)["pod"] in WEB


def test_tcp_rules_apply(nodes):
    rules = istio("VirtualService", "web", hosts=["web"], tcp=[route("web", "v1", 9000, match=[{"port": 9000}])])
    nodes.apply(web(), SUBSETS, rules)
    assert {nodes["outside"].greeting("10.244.0.102", 30090)["pod"] for _ in range(20)} == {"web-1"}


def test_circuit_breakers_apply(nodes):
    pool = {"tcp": {"maxConnections": 1}, "http": {"http1MaxPendingRequests": 1, "http2MaxRequests": 1}}
    nodes.apply(web(), destination_rule("web", trafficPolicy={"connectionPool": pool}))
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(nodes["client"].get, [f"{CLUSTER_IP}/?delay=1"] * 6))
    assert {(each.status, each.headers.get("x-envoy-overloaded")) for each in answers} == {(200, None), (503, "true")}

    outliers = {"consecutive5xxErrors": 1, "baseEjectionTime": "5m", "maxEjectionPercent": 100}
    nodes.apply(web(), destination_rule("web", trafficPolicy={"outlierDetection": outliers}))
    eventually(lambda: nodes["client"].get(f"{CLUSTER_IP}/?status=500&only=web-2").status == 500)
    eventually(lambda: nodes["client"].pods_answering(CLUSTER_IP) == {"web-1", "web-3"})


@pytest.mark.parametrize("rules", [[], [virtual_service("web", route("web"))]], ids=["tcp", "http"])
def test_session_affinity_keeps_each_client_on_one_pod(nodes, rules):
    nodes.apply(web(sessionAffinity="ClientIP"), *rules)
    for caller, urls in (("client", [CLUSTER_IP]), ("node-b", [CLUSTER_IP]), ("outside", [NODE_A, NODE_B])):
        (pod,) = set().union(*(nodes[caller].pods_answering(url, 20) for url in urls))
        assert pod in WEB


def test_each_traffic_policy_is_local_by_itself(nodes):
    nodes.apply(web(internalTrafficPolicy="Local"))
    assert nodes["client"].pods_answering(CLUSTER_IP) == {"web-1", "web-2"}
    assert nodes["node-b"].pods_answering(CLUSTER_IP) == {"web-3"}
    assert nodes["outside"].pods_answering(NODE_B) == WEB

    nodes.apply(web(externalTrafficPolicy="Local"), SUBSETS, virtual_service("web", route("web", "v2")))
    assert nodes["outside"].pods_answering(NODE_A) == nodes["outside"].pods_answering(EXTERNAL) == {"web-2"}
    assert nodes["client"].pods_answering(CLUSTER_IP) == {"web-2", "web-3"}

    nodes.apply(web(externalTrafficPolicy="Local"), nodes["web-3"].manifest(ready=False))
    assert_refused(nodes["outside"], NODE_B)
    nodes.apply(
        web(externalTrafficPolicy="Local", healthCheckNodePort=31000), nodes["web-3"].manifest(terminating=True)
    )
    assert nodes["outside"].get("http://10.244.0.101:31000/healthz").status == 200
    assert_refused(nodes["outside"], "http://10.244.0.102:31000/healthz")
    assert nodes["outside"].pods_answering(NODE_B, 5) == {"web-3"}
    assert nodes["node-b"].pods_answering(CLUSTER_IP) == {"web-1", "web-2"}


def test_pods_with_sidecars_call_and_serve(nodes):
    meshed = handed_to("meshctl-envoy", service("meshed", "10.96.0.2", [port("http", 8080, 80)]))
    nodes.apply(web(), meshed)
    assert nodes["meshed"].pods_answering(CLUSTER_IP) == nodes["meshed"].pods_answering(NODE_A) == WEB
    for caller in ("client", "node-b", "meshed"):
        assert nodes[caller].get("http://10.96.0.2:8080").pod == "meshed"


def test_ipv6_frontends_are_served(nodes):
    nodes.apply(web(clusterIPs=["10.96.0.1", "fd00:96::1"]))
    assert nodes["node-a"].pods_answering("http://[fd00:96::1]:8080") == WEB
    assert nodes["outside"].pods_answering("http://[fd00:244::102]:30062") == WEB
    nodes.apply(web())
    assert_refused(nodes["outside"], "http://[fd00:244::102]:30062")


def test_a_service_that_is_not_exported_is_still_served_and_a_rule_needs_no_pod(nodes):
    nodes.apply(annotated(web(), {"networking.istio.io/exportTo": "."}))
    assert nodes["client"].pods_answering(CLUSTER_IP) == WEB
    nodes.apply(web(selector={"app": "none"}), virtual_service("web", {"directResponse": {"status": 418}}))
    assert nodes["client"].get(CLUSTER_IP).status == 418


def test_the_proxy_connects_neither_to_itself_nor_to_the_nodes_loopback(nodes):
    nodes["node-a"].listen(9999, host="127.0.0.1")
    inner = service_entry("inner", "inner.example", ports=[(9999, "HTTP")], endpoints=["127.0.0.1"])
    ports = [{"name": "http", "port": 30062}]
    for objects in (
        [web(), inner, virtual_service("web", route("inner.example"))],
        [web(), destination_rule("web", trafficPolicy={"loadBalancer": {"simple": "PASSTHROUGH"}})],
        [web(selector=None), endpoint_slice("web", "web", ports, ["10.244.0.101"])],
    ):
        nodes.apply(*objects)
        assert_refused(nodes["client"], CLUSTER_IP)
    with pytest.raises(ConnectionResetError):
        nodes["outside"].get("http://10.244.0.101:15001")


def test_the_rules_are_repaired_and_only_they_are_removed(nodes):
    nodes.apply(web())
    node = nodes["node-a"]
    for table in ("nat", "filter"):
        node.netns.run("iptables", "-t", table, "-A", "OUTPUT", "-d", "198.51.100.1", "-j", "RETURN")
    whole = sorted(node.rules())
    damage = ["*nat", "-F MESHCTL_NODE", "-A MESHCTL_NODE -j RETURN", "-F PREROUTING", "COMMIT", "*filter", "-F INPUT"]
    node.netns.run("iptables-restore", "--noflush", stdin="\n".join([*damage, "COMMIT", ""]))
    eventually(lambda: sorted(node.rules()) == whole)
    assert nodes["client"].get(CLUSTER_IP).pod in WEB

    node.agent.terminate()
    try:
        assert node.agent.wait(30) == 0
        assert node.rules() == ["-A OUTPUT -d 198.51.100.1/32 -j RETURN"] * 2
        assert not node.ready_file.exists()
    finally:
        node.start_agent()
        node.wait_until_ready()
    assert sorted(node.rules()) == whole
    assert nodes.folder.joinpath("node-b.log").read_text().count("repaired") == 0


def test_a_deleted_service_loses_its_rules_and_clean_removes_those_of_a_killed_agent(nodes):
    node = nodes["node-b"]
    nodes.apply()
    assert node.rules() == []
    nodes.apply(web())
    node.agent.kill()
    node.agent.wait()
    assert nodes["outside"].get(NODE_B).pod in WEB
    assert "Removed" in node.netns.run(*MESHCTL, "node", "--clean") and node.rules() == []
    node.start_agent()
    eventually(node.follows_plan)


def test_a_second_envoy_and_agent_take_over_without_a_gap_in_the_rules(nodes):
    nodes.apply(web())
    node = nodes["node-b"]
    for name in ("successor", "node-b"):
        old, rules = (node.envoy, node.agent), node.rules()
        node.start_envoy(XDS, sotw=name == "successor", name=name)
        node.wait_until_ready()
        assert nodes["outside"].pods_answering(NODE_B) == WEB
        for process in old:
            process.terminate()
            assert process.wait(30) == 0
        assert node.rules() == rules
        assert nodes["outside"].pods_answering(NODE_B) == WEB
    assert "removed the rules" not in nodes.folder.joinpath("successor.log").read_text()


def test_the_admin_api_is_only_for_who_has_the_token(nodes):
    def status(path, method="GET", **headers):
        return node.get(f"http://127.0.0.1:15000{path}", headers, method).status

    node = nodes["node-b"]
    assert status("/config_dump") == status("/quitquitquit", "POST") == status("/ready", authorization="Bearer ") == 401
    assert status("/config_dump", authorization=f"Bearer {node.token_file.read_text()}") == 200
    assert node.admin_socket.stat().st_mode & 0o077 == 0


def test_the_commands_that_inspect_a_proxy_know_a_nodes(nodes):
    nodes.apply(web(externalTrafficPolicy="Local"), SUBSETS, virtual_service("web", route("web", "v2")))
    (saved := nodes.folder / "dump.json").write_text(nodes["node-a"].admin("/config_dump?include_eds"))
    run, admin = nodes["node-a"].netns.run, ("--file", str(saved))
    roles = {
        each["name"]: each["role"] for each in json.loads(nodes.control_plane.proxy_status("-o", "json"))["proxies"]
    }
    assert roles == {"node-a": "node", "node-b": "node", "meshed": "sidecar"}
    run(*MESHCTL, "proxy-status", *admin, "--xds-address", XDS)
    assert "local|8080|v2|web.book.svc.cluster.local" in run(*MESHCTL, "proxy-config", "endpoint", *admin)
    assert "node-plan" in run(*MESHCTL, "proxy-config", "all", *admin)

    dump = run(*MESHCTL, "render", "--proxy", "node/node-a", "-f", str(nodes.config))
    for kind in ("listener", "route", "cluster"):
        rendered = run(*MESHCTL, "proxy-config", kind, "--file", "-", stdin=dump).splitlines()
        live = run(*MESHCTL, "proxy-config", kind, *admin).splitlines()
        assert len(rendered) > 2 and {tuple(each.split()) for each in rendered} <= {
            tuple(each.split()) for each in live
        }

    nodes["outside"].get(NODE_A)
    metrics = nodes["outside"].get("http://10.244.0.101:15090/stats/prometheus").body
    assert 'direction="local"' in metrics and 'destination_subset="v2"' in metrics


def test_envoy_accepts_whatever_rules_are_generated(nodes, tmp_path):
    files = Files(tmp_path)
    generator, services = Generator(random.Random(0), files), [on_node_proxy(each) for each in world(files)]
    services = [each for each in services if each["kind"] != "Node"]
    kinds, most = ("VirtualService", "DestinationRule", "ServiceEntry"), 0
    for _ in range(4):
        nodes.apply(
            *services, *(each for each in (generator.istio_object() for _ in range(40)) if each["kind"] in kinds)
        )
        most = max(most, len(nodes["node-a"].cluster_names()))
    assert most > 15
