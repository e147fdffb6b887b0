"""Real sidecars on demand, under STRICT mutual TLS. Each test calls Services that nobody has called before."""

import contextlib
import itertools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import objects
from tests.support.components import eventually, frozen
from tests.support.load import steady_load
from tests.support.objects import destination_rule, port, route, service, service_entry, virtual_service
from tests.support.secure_mesh import SIDECAR, SecureMesh

PORTS = [port("http", 9080), port("tcp", 9000), port("unnamed", 8080), port("grpc", 7070)]
_numbers = itertools.count(1)


class OnDemandMesh(SecureMesh):
    """`client` and `sibling` are pods of one workload."""

    def start(self):
        self.add("client", 11, {"app": "client", "pod-template-hash": "a", **SIDECAR})
        self.add("sibling", 12, {"app": "client", "pod-template-hash": "b", **SIDECAR})
        for number in (1, 2):
            self.add(f"server-v{number}", 20 + number, {"app": "server", "version": f"v{number}", **SIDECAR})
        self.add("outside", 71, {}, proxy=None)
        strict = objects.security("PeerAuthentication", "default", "istio-system", mtls={"mode": "STRICT"})
        self.start_with([strict], sotw=[])

    def pod(self, workload):
        result = super().pod(workload)
        if workload.name == "sibling":
            result["spec"]["serviceAccountName"] = "client"
        return result

    def token(self, workload):
        flags = ["-n", "book", "--audience=meshctl", "--bound-object-kind=Pod", f"--bound-object-name={workload.name}"]
        return self.api.kubectl("create", "token", self.pod(workload)["spec"]["serviceAccountName"], *flags).strip()

    def new_service(self, *rules, address=None, **more):
        """The name of a Service of the servers. Its rules are made from that name."""
        name = f"s{(number := next(_numbers))}"
        written = service(name, address or f"10.96.1.{number}", PORTS, **{"selector": {"app": "server"}, **more})
        self.learn_addresses([written])
        self.apply(written, *(manifest for rule in rules for manifest in rule(name)))
        self.await_known(name)
        return name

    def await_known(self, name):
        slices = ["get", "endpointslices", "-n", "book", "-l", f"kubernetes.io/service-name={name}", "-o=name"]
        eventually(lambda: self.api.kubectl(*slices))
        eventually(lambda: f" {name}.book " in self["client"].admin("/config_dump?resource=ecds_filters"))
        for rule in (each["metadata"]["name"] for each in self._applied if each["kind"] == "VirtualService"):
            self.api.kubectl("wait", "-n", "book", f"VirtualService/{rule}", "--for=condition=Programmed")
        self.wait_until_synced()

    def held(self, pod="client"):
        """The first label of each host whose clusters the pod has."""
        names = (name for name in self[pod].cluster_names() if name.startswith("outbound|"))
        return {name.rpartition("|")[2].partition(".")[0] for name in names}

    def replace_envoy(self, pod):
        workload = self[pod]
        workload.envoy.kill()
        workload.envoy.wait()
        argv = workload.envoy.args[workload.envoy.args.index("env") :]
        workload.envoy = workload.netns.spawn(argv, self.folder / f"envoy-{pod}.log")
        workload.wait_until_ready()


def pinned(name):
    """Rules that send everything to v2."""
    to_v2 = route(name, "v2")
    return destination_rule(name, "v1", "v2"), virtual_service(name, to_v2, tcp=[to_v2])


@pytest.fixture(scope="module")
def _mesh(tmp_path_factory):
    with contextlib.closing(OnDemandMesh(tmp_path_factory.mktemp("on-demand"), on_demand=True)) as mesh:
        mesh.start()
        yield mesh


@pytest.fixture
def mesh(_mesh):
    with _mesh.for_one_test():
        yield _mesh


def _websocket(client, name):
    with client.connect(name, 9080) as connection, connection.makefile("rwb") as stream:
        stream.write(f"GET / HTTP/1.1\r\nhost: {name}\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n".encode())
        stream.flush()
        assert b" 101 " in stream.readline()
        while stream.readline().strip():
            pass
        stream.write(b"hello\n")
        stream.flush()
        assert stream.readline() == b"hello\n"
    return "server-v2"


def _large_post(client, name):
    body = b"x" * 5 * 2**20
    with client.connect(name, 9080) as connection, connection.makefile("rb") as reader:
        head = f"POST / HTTP/1.1\r\nhost: {name}\r\nconnection: close\r\ncontent-length: {len(body)}\r\n\r\n"
        connection.sendall(head.encode() + body)
        return json.loads(reader.read().partition(b"\r\n\r\n")[2])["pod"]


def _many_at_once(client, name):
    with ThreadPoolExecutor(20) as pool:
        [pod] = set(pool.map(lambda _: client.get(f"http://{name}:9080/").pod, range(40)))
    return pod


FIRST_CALLS = {
    "a bare name": lambda client, name: client.get(f"http://{name}:9080/").pod,
    "a full name": lambda client, name: (
        client.get(f"http://{name.upper()}.book.svc.cluster.local.:9080/", via=name).pod
    ),
    "the cluster IP": lambda client, name: client.get(f"http://{client.mesh.address_of(name)}:9080/").pod,
    "a detected port": lambda client, name: client.get(f"http://{name}:8080/").pod,
    "gRPC": lambda client, name: client.pod_over_grpc(name, 7070),
    "a server that speaks first": lambda client, name: client.greeting(name, 9000)["pod"],
    "WebSocket": _websocket,
    "a large body": _large_post,
    "many at once": _many_at_once,
}


@pytest.mark.parametrize("kind", FIRST_CALLS)
def test_a_first_call_obeys_the_rules(mesh, kind):
    name = mesh.new_service(pinned)
    assert name not in mesh.held()
    assert FIRST_CALLS[kind](mesh["client"], name) == "server-v2"
    assert name in mesh.held()
    assert name not in mesh.held("server-v1")


def test_a_first_request_is_mirrored_and_reaches_the_server_as_it_was_sent(mesh):
    copy = mesh.new_service(pinned)

    def mirrored(name):
        rule = route(name, "v1", mirror={"host": copy, "subset": "v2"})
        return destination_rule(name, "v1"), virtual_service(name, rule)

    answer = mesh["client"].get(f"http://{mesh.new_service(mirrored)}:9080/")
    assert answer.pod == "server-v1"
    assert [header for header in answer.seen if "meshctl" in header] == []
    assert "spiffe://cluster.local/ns/book/sa/client" in answer.seen["x-forwarded-client-cert"]
    eventually(lambda: sorted(answer.deliveries) == ["server-v1", "server-v2"])


def test_a_wildcard_that_is_held_does_not_take_the_first_request_for_a_host_within_it(mesh):
    address = mesh["outside"].ip
    wide = service_entry("wide", "*.test", ports=[(9080, "HTTP")], endpoints=[address])
    exact = virtual_service("exact", {"directResponse": {"status": 418}}, hosts=["exact.test"])
    mesh.new_service(
        lambda _: (wide, service_entry("exact", "exact.test", ports=[(9080, "HTTP")], endpoints=[address]), exact)
    )
    assert mesh["client"].get("http://any.test:9080/", via="10.96.9.9").pod == "outside"
    assert mesh["client"].get("http://exact.test:9080/", via="10.96.9.9").status == 418
    assert mesh["client"].get("http://other.test:9080/", via="10.96.9.9").pod == "outside"


def test_a_pod_is_called_by_its_address_and_by_its_name_with_mutual_tls(mesh):
    name = mesh.new_service(address="None")
    assert mesh["client"].get("http://server-v1:9080/").pod == "server-v1"
    assert name not in mesh.held()
    assert mesh["client"].get(f"http://server-v2.{name}:9080/", via="server-v2").pod == "server-v2"
    assert name in mesh.held()


def test_a_change_to_a_host_that_was_never_called_is_sent_to_nobody_and_is_programmed(mesh):
    name = mesh.new_service(pinned)

    def hosts():
        clusters = (cluster for pod in mesh.proxies for cluster in pod.cluster_names())
        return {cluster.rpartition("|")[2] for cluster in clusters if cluster.startswith(("inbound|", "outbound|"))}

    eventually(lambda: hosts() == {f"{name}.book.svc.cluster.local"})  # Earlier tests' go after a grace period.
    sent = {kind: mesh.control_plane.metric(f'meshctl_xds_responses_total{{type="{kind}"}}') for kind in ("CDS", "RDS")}
    mesh.apply(virtual_service(name, route(name, "v1")), destination_rule(name, "v1"))
    mesh.await_known(name)
    assert {kind: mesh.control_plane.metric(f'meshctl_xds_responses_total{{type="{kind}"}}') for kind in sent} == sent
    assert min(sent.values()) > 0
    assert mesh["client"].get(f"http://{name}:9080/").pod == "server-v1"


def test_a_new_pod_starts_with_what_its_siblings_have_called(mesh):
    name = mesh.new_service(pinned)
    assert mesh["client"].get(f"http://{name}:9080/").pod == "server-v2"
    mesh.replace_envoy("sibling")
    with frozen(mesh.control_plane.process):
        assert mesh["sibling"].get(f"http://{name}:9080/").pod == "server-v2"


def test_made_up_hosts_are_passed_through_and_never_asked_for(mesh):
    mesh.new_service()
    client, before = mesh["client"], mesh["client"].cluster_names()
    with frozen(mesh.control_plane.process):
        for suffix in ("", ".book", ".book.svc.cluster.local", ".test"):
            forged = {"x-meshctl-on-demand": "on-demand|forged"}
            assert client.get(f"http://{uuid.uuid4().hex}{suffix}:9080/", forged, via="outside").pod == "outside"
    assert client.cluster_names() == before


@pytest.mark.slow
def test_another_replica_takes_over_what_a_sidecar_holds(mesh):
    over_http, over_tcp, later = (mesh.new_service(pinned) for _ in range(3))
    client = mesh["client"]
    assert client.get(f"http://{over_http}:9080/").pod == client.greeting(over_tcp, 9000)["pod"] == "server-v2"
    removed = client.stats("cluster_manager.cluster_removed")
    with steady_load(lambda: client.get(f"http://{over_http}:9080/"), 1, 0.02) as outcomes:
        mesh.control_plane.kill()
        mesh.control_plane.start()
        mesh.control_plane.wait_until_ready()
        mesh.wait_until_synced()
        assert client.get(f"http://{later}:9080/").pod == "server-v2"
        mesh.apply(virtual_service(over_http, route(over_http, "v1")))
        eventually(lambda: client.get(f"http://{over_http}:9080/").pod == "server-v1")
    assert set(outcomes) == {200}
    assert client.stats("cluster_manager.cluster_removed") == removed


def test_a_service_that_is_deleted_and_made_again_is_sent_without_being_asked_for(mesh):
    name = mesh.new_service()
    written = service(name, mesh.address_of(name), PORTS, selector={"app": "server"})
    assert mesh["client"].greeting(name, 9000)
    mesh.api.delete(written)
    eventually(lambda: name not in mesh.held())
    mesh.api.apply(written)
    eventually(lambda: name in mesh.held())


@pytest.mark.slow
def test_in_an_outage_only_a_host_without_rules_is_called_at_its_cluster_ip(mesh):
    plain, ruled, impostor = mesh.new_service(), mesh.new_service(pinned), mesh.new_service(selector={"app": "client"})
    for name in (plain, ruled, impostor):  # As kube-proxy would. The last leads to a pod with another identity.
        rule = f"-t nat -A OUTPUT -d {mesh.address_of(name)} -j DNAT --to-destination {mesh['server-v1'].ip}"
        mesh["client"].netns.run("iptables", *rule.split())
    eventually(lambda: "sa/server-v1" in mesh["client"].admin("/config_dump?resource=ecds_filters"))
    with frozen(mesh.control_plane.process), ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda name: mesh["client"].get(f"http://{name}:9080/"), (plain, ruled, impostor)))
    assert [(answer.status, answer.deliveries) for answer in answers] == [(200, ["server-v1"]), (503, []), (503, [])]
    assert "the control plane did not send it" in answers[1].body
    eventually(lambda: mesh["client"].get(f"http://{ruled}:9080/").pod == "server-v2")


@pytest.mark.slow
def test_a_running_sidecar_changes_its_way_of_discovery_and_no_request_fails(mesh):
    called, uncalled = mesh.new_service(pinned), mesh.new_service()
    client = mesh["client"]

    def annotate(value):
        mesh.api.kubectl(
            "annotate", "-n", "book", "pod/client", "--overwrite", f"meshctl.io/outbound-discovery={value}"
        )

    with steady_load(lambda: client.get(f"http://{called}:9080/")) as outcomes:
        annotate("ALL")
        eventually(lambda: uncalled in mesh.held() and "on-demand-cluster" not in client.admin("/config_dump"))
        annotate("ON_DEMAND")
        eventually(lambda: uncalled not in mesh.held())
    assert set(outcomes) == {200}
