"""DNS clusters on real Envoys: names that answer late or never, and names with addresses in both families."""

import contextlib
import json

import pytest

from meshctl.demo.sandbox import HUB_V4, HUB_V6
from tests.support.components import eventually
from tests.support.control_plane import ControlPlane
from tests.support.dns import name_server
from tests.support.load import steady_load
from tests.support.mesh import BookMesh
from tests.support.objects import destination_rule, gateway, route, service, service_entry, virtual_service
from tests.support.policies import authentication, listening, settles
from tests.support.tokens import Signer
from tests.support.workload import Workload

OUTSIDE, OUTSIDE_V6 = "10.244.0.71", "fd00:244::71"
NAMES = {"silent.test": None, "slow.test": OUTSIDE, "a.both.test": f"{OUTSIDE} {OUTSIDE_V6}", "six.test": OUTSIDE_V6}


def entry(host, resolution="DNS", **more):
    name = host.removeprefix("*.").replace(".", "-")
    return service_entry(name, host, ports=[(9080, "HTTP")], resolution=resolution, **more)


class DnsMesh(BookMesh):
    """Its proxies wait an hour for an answer, so whatever waits for a silent name never happens."""

    def start(self, stack):
        self.stack = stack
        for number in (1, 2):
            self.add(f"reviews-v{number}", 20 + number, {"app": "reviews", "version": f"v{number}"}, proxy=None)
        self.add("outside", 71, {}, dual_stack=True, namespace=None, proxy=None)
        self.base = [self["reviews-v1"].manifest(), self["reviews-v2"].manifest(), service("reviews", "10.96.0.20")]
        self.config = self.folder / "config"
        self.config.mkdir()
        self.write(*self.base)
        self.control_plane = ControlPlane(self.network.hub, self.folder, "[::]:15010", "--config", self.config)
        self.control_plane.wait_until_ready()

    def with_proxy(self, name, address, *manifests, proxy="sidecar"):
        """A pod whose Envoy starts when these objects exist already."""
        pod = self.workloads[name] = Workload(self, name, [address], {"istio": f"ingress{proxy}"}, proxy=proxy)
        self.base += [pod.manifest(), *manifests]
        self.apply(wait=False)
        self.stack.enter_context(name_server(pod, NAMES, 0.2, "127.0.0.1"))
        spawn = pod.netns.spawn

        def with_patient_resolver(argv, log):
            path = self.folder / f"{name}.json"
            bootstrap = json.loads(path.read_text())
            resolver = {"socketAddress": {"address": "127.0.0.1", "portValue": 53}}
            config = bootstrap["typedDnsResolverConfig"]["typedConfig"]
            config |= {"queryTimeoutSeconds": 3600, "queryTries": 1000, "resolvers": [resolver]}
            path.write_text(json.dumps(bootstrap))
            return spawn(argv, log)

        pod.netns.spawn = with_patient_resolver
        pod.start_envoy(f"[{HUB_V6}]:15010" if ":" in address else f"{HUB_V4}:15010", self.sotw)
        pod.wait_until_ready()
        return pod


@pytest.fixture
def mesh(request, tmp_path):
    discovery = getattr(request, "param", "delta")
    lab = DnsMesh(tmp_path, sotw=discovery == "sotw", on_demand=discovery == "on-demand")
    with contextlib.closing(lab), contextlib.ExitStack() as stack:
        lab.start(stack)
        yield lab
        events = lab.control_plane.events()
        assert [event for event in events if event["message"] == "a proxy rejected an update"] == []
        assert [event for event in events if "traceback" in event] == []


def slow(*values):
    return [
        pytest.param(*(value if isinstance(value, tuple) else (value,)), marks=pytest.mark.slow) for value in values
    ]


def warming(pod):
    return pod.stats("^cluster_manager.warming_clusters$")["cluster_manager.warming_clusters"]


@pytest.mark.parametrize(
    ("mesh", "proxy"),
    [("delta", "sidecar"), *slow(("sotw", "sidecar"), ("delta", "gateway"), ("sotw", "gateway"))],
    indirect=["mesh"],
)
def test_changes_pass_a_name_with_no_answer_and_fail_no_request(mesh, proxy):
    bound = {"gateways": ["mesh", "front"]}
    front = gateway("front", {"port": {"number": 18080, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]})

    def objects(host, subset=None, **policy):
        rule = route(host, subset, headers={"request": {"set": {"x-to": f"{host}/{subset}"}}})
        versions = [subset] if subset else []
        rules = destination_rule("to", *versions, host=host, trafficPolicy=policy)
        return virtual_service("reviews", rule, hosts=["reviews.book.svc.cluster.local"], **bound), rules

    def send():
        if proxy == "gateway":
            return mesh["outside"].get("http://reviews.book.svc.cluster.local/", via=client.ip, port=18080)
        return client.get("http://reviews:9080/")

    def change(host, subset=None, *more, **policy):
        mesh.apply(*objects(host, subset, **policy), *more, wait=False)
        eventually(lambda: send().seen.get("x-to") == f"{host}/{subset}")

    client = mesh.with_proxy("client", "10.244.0.11", front, *objects("reviews"), proxy=proxy)
    eventually(lambda: send().status == 200)
    silent = entry("silent.test"), virtual_service("silent", route("silent.test"), hosts=["silent.test"], **bound)
    with steady_load(send) as outcomes:
        change("reviews", "v1", *silent)
        change("reviews", "v2", *silent)
        change("slow.test", None, *silent, entry("slow.test"))
        change("slow.test", None, *silent, entry("slow.test"), connectionPool={"tcp": {"maxConnections": 77}})
        eventually(lambda: "max_connections::77" in client.admin("/clusters"))
        change("reviews", "v1", *silent)
    assert warming(client) == 1
    assert set(outcomes) == {200}


@pytest.mark.parametrize("mesh", ["delta", *slow("sotw")], indirect=True)
def test_a_proxy_starts_beside_a_name_with_no_answer(mesh):
    login = authentication("login", {"issuer": "a", "jwksUri": "http://silent.test:9300/"}, selector={})
    client = mesh.with_proxy("client", "10.244.0.11", entry("silent.test"), entry("slow.test"), login)
    assert client.get("http://silent.test:9080/", via="reviews").status == 503
    eventually(lambda: client.get("http://slow.test:9080/", via="reviews").pod == "outside")
    mesh.apply(destination_rule("reviews", "v1"))
    assert warming(client) == 0


@pytest.mark.slow
@pytest.mark.parametrize("mesh", ["on-demand"], indirect=True)
def test_first_calls_pass_a_name_with_no_answer(mesh):
    client = mesh.with_proxy("client", "10.244.0.11", entry("silent.test"), entry("slow.test"))
    assert client.get("http://silent.test:9080/", via="outside").status == 503
    assert client.get("http://reviews:9080/").status == 200
    assert client.get("http://slow.test:9080/", via="reviews").pod == "outside"


@pytest.mark.parametrize("address", ["fd00:244::11", *slow("10.244.0.11")])
def test_a_pod_with_one_family_reaches_hosts_and_key_servers_that_have_both(mesh, address):
    signer, both = Signer("login"), [{"address": "a.both.test"}]
    entries = [
        entry("strict.test", endpoints=both),
        entry("logical.test", "DNS_ROUND_ROBIN", endpoints=both),
        entry("*.both.test", "DYNAMIC_DNS"),
        entry("six.test"),
    ]
    login = authentication("login", signer.rule(jwksUri="http://a.both.test:9300/"), selector={})
    with listening(mesh["outside"], {9300: signer.key_server()}):
        client = mesh.with_proxy("client", address, *entries, login)
        client.listen(9080)
        anywhere = "fd00:96::9" if ":" in address else "10.96.9.9"
        expected = {host: {"outside"} for host in ("strict.test", "logical.test", "a.both.test")}
        expected["six.test"] = {"outside" if ":" in address else 503}
        settles(lambda host: client.pods_answering(f"http://{host}:9080/", 12, via=anywhere), expected)
        tokens = {200: signer.bearer(), 401: Signer("login").bearer()}
        settles(
            lambda status: mesh["outside"].get("http://client:9080/", tokens[status], via=address).status,
            {status: status for status in tokens},
        )
