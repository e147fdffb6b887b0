"""What the server remembers of each workload's calls."""

import asyncio
import contextlib
import functools

import pytest

from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.model.proxy import Proxy
from controlplane.server import demand
from controlplane.server.committer import Committer
from controlplane.xds.messages import Request
from controlplane.xds.resources import CDS, EDS
from tests.support import objects, policies
from tests.support.compiled import parsed

ANNOTATION = "meshctl.io/outbound-discovery"


def host(name):
    return f"{name}.book.svc.cluster.local"


class Replica(contextlib.ExitStack):
    def __init__(self, *manifests):
        super().__init__()
        self.committer = Committer(CompilerSettings(derives_endpoints=True))
        self.demands = demand.Demands(self.committer)
        self.publish(policies.mesh_settings(outboundDiscovery="ON_DEMAND"), *map(objects.service, "abc"), *manifests)

    def publish(self, *manifests):
        self.committer.publish({found.key: found for found in map(parsed, manifests)})
        self.committer.open()

    def connect(self, name="pod", is_authenticated=False, **labels):
        proxy = Proxy(name, "book", ("10.0.0.1",), labels=frozenset(labels.items()), is_authenticated=is_authenticated)
        return self.enter_context(Stream(self, proxy))


class Stream(contextlib.ExitStack):
    def __init__(self, replica, proxy):
        super().__init__()
        self.demand = self.enter_context(replica.demands.open(proxy, drain_seconds=0))
        self.watch = self.enter_context(contextlib.closing(replica.committer.watch(proxy, list, self.demand.number)))

    def ask(self, *hosts, held=()):
        self.demand.receive(
            Request(CDS.value, [f"on-demand|{name}" for name in hosts], held_versions=dict.fromkeys(held))
        )
        return self

    def clusters(self, prefix="outbound|"):
        return {name.rpartition("|")[2] for name in self.watch.value[CDS].names() if name.startswith(prefix)}


def on_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


@on_a_loop
async def test_pods_of_one_workload_share_their_calls_and_no_other_does():
    with Replica() as replica:
        first = replica.connect("one", app="x", **{"pod-template-hash": "1", "helm.sh/chart": "x-1"}).ask(host("a"))
        sibling = replica.connect("two", app="x", **{"pod-template-hash": "2", "helm.sh/chart": "x-2"}).ask(host("b"))
        assert first.clusters() == sibling.clusters() == {host("a"), host("b")}
        assert replica.connect("three", app="y").clusters() == set()
        assert replica.connect("one", is_authenticated=True, app="x").clusters() == set()


@pytest.mark.parametrize(("kept_seconds", "expected"), [(3600, {host("a")}), (0, set())])
@on_a_loop
async def test_calls_outlive_the_last_pod_for_a_while(monkeypatch, kept_seconds, expected):
    monkeypatch.setattr(demand, "KEPT_SECONDS", kept_seconds)
    with Replica() as replica:
        replica.connect().ask(host("a")).close()
        assert replica.connect().clusters() == expected


@on_a_loop
async def test_made_up_hosts_are_bounded_and_go_with_the_stream_that_asked():
    with Replica() as replica:
        honest, liar = replica.connect("honest").ask(host("later")), replica.connect("liar")
        size = len(replica.committer.compiler.db)
        for batch in range(3):
            liar.ask(*(f"{batch}-{number}.test" for number in range(500)))
        assert len(liar.clusters("on-demand|") - {""}) == demand.MAX_UNKNOWN_HOSTS
        assert liar.ask(host("a")).clusters() == {host("a")}
        liar.close()
        replica.publish(objects.service("later"))
        assert honest.clusters("on-demand|") == {"", host("a"), host("later")}
        assert len(replica.committer.compiler.db) < size + 100


@on_a_loop
async def test_a_sidecar_from_another_replica_keeps_what_it_holds_whichever_type_it_asks_for_first():
    with Replica() as replica:
        stream, held = replica.connect(), [f"outbound|9080||{host(name)}" for name in "ab"]
        stream.demand.receive(Request(EDS.value, held, held_versions=dict.fromkeys(held)))
        assert stream.clusters() == {host("a"), host("b")}
        assert stream.ask(held=[*held, "on-demand|", f"on-demand|{host('a')}"]).clusters() == {host("a")}


@on_a_loop
async def test_a_sidecar_that_held_everything_does_so_until_its_old_listeners_have_drained():
    with Replica() as replica:
        stream = replica.connect().ask(held=[f"outbound|9080||{host('a')}"])
        assert len(stream.clusters()) == 3 and not stream.demand.is_on_demand
        stream.watch.on_change = (changed := asyncio.Event()).set
        stream.demand.listeners_acknowledged()
        await changed.wait()
        assert stream.clusters() == set() and stream.demand.is_on_demand


@on_a_loop
async def test_what_envoy_once_asked_for_is_kept_while_it_holds_everything():
    """It repeats the names when it connects, and does not ask for them again when it is back on demand."""
    with Replica(policies.mesh_settings(outboundDiscovery="ALL")) as replica:
        stream = replica.connect().ask(host("a"), *(f"{number}.test" for number in range(500)))
        assert len(stream.demand.asked) == demand.MAX_UNKNOWN_HOSTS + 1
        replica.publish(policies.mesh_settings(outboundDiscovery="ON_DEMAND"))
        await asyncio.sleep(0)
        stream.watch.on_change = (changed := asyncio.Event()).set
        stream.demand.listeners_acknowledged()
        await changed.wait()
        assert stream.clusters() == {host("a")}


@pytest.mark.parametrize(
    ("of_mesh", "of_namespace", "of_pod", "is_on_demand"),
    [
        ("ALL", None, None, False),
        ("ALL", "ON_DEMAND", None, True),
        ("ALL", "ON_DEMAND", "ALL", False),
        ("ON_DEMAND", "ALL", None, False),
        ("ON_DEMAND", "ALL", "ON_DEMAND", True),
        ("ALL", "ON_DEMAND", "on demand", True),
    ],
)
@on_a_loop
async def test_the_nearest_valid_setting_decides(of_mesh, of_namespace, of_pod, is_on_demand):
    written = (
        {of_namespace: objects.manifest("v1", "Namespace", "book", None)},
        {of_pod: objects.pod("pod", "10.0.0.1", {})},
    )
    annotated = [
        objects.annotated(one, {ANNOTATION: value}) for pair in written for value, one in pair.items() if value
    ]
    with Replica(policies.mesh_settings(outboundDiscovery=of_mesh), *annotated) as replica:
        assert replica.connect().demand.is_on_demand == is_on_demand
        found = [
            (located.diagnostic.code, located.diagnostic.path[-1])
            for located in replica.committer.compiler.diagnostics()
        ]
        assert (("InvalidField", ANNOTATION) in found) == (of_pod == "on demand")
