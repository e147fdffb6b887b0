"""What a Service with many endpoints or many ports costs to start and to edit, and that its parts do not show."""

import functools
import random
from types import SimpleNamespace

import pytest

from controlplane.model.names import local_cluster
from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, ECDS, EDS
from tests.support.compiled import Compiled, contents
from tests.support.objects import destination_rule, endpoint_slice, handed_to, manifest, pod, port, service
from tests.support.work import Served, steps

ZONES = 3
PORTS = [port("http", 9080), port("grpc", 9090)]
SLICE_PORTS = [{"name": each["name"], "port": each["port"]} for each in PORTS]
CLUSTER = "outbound|9080||big.book.svc.cluster.local"
FAILOVER = {"outlierDetection": {"consecutive5xxErrors": 5}}
CALLER = Proxy("big-0", "book", ("10.0.0.1",), is_authenticated=True)


def address(number):
    return f"10.0.{number // 250}.{number % 250 + 1}"


def replica(number, **options):
    labels = {"app": "big", "version": f"v{number % 2 + 1}", "meshctl.io/proxy": "sidecar"}
    return pod(f"big-{number}", address(number), labels, node=f"node-{number % ZONES}", **options)


def entry(number, **more):
    target = {"kind": "Pod", "name": f"big-{number}"}
    return {"addresses": [address(number)], "nodeName": f"node-{number % ZONES}", "targetRef": target, **more}


def slices(entries, size):
    starts = range(0, len(entries), size)
    return [endpoint_slice(f"big-{start}", "big", SLICE_PORTS, entries[start : start + size]) for start in starts]


def big_service(count, policy=FAILOVER):
    zone = "topology.kubernetes.io/zone"
    return [
        *(manifest("v1", "Node", f"node-{at}", None, labels={zone: f"z{at}"}) for at in range(ZONES)),
        service("big", "10.96.0.1", PORTS),
        destination_rule("big", "v1", "v2", trafficPolicy=policy),
        *map(replica, range(count)),
    ]


def served(objects, proxies, **changes):
    pods = [SimpleNamespace(name=f"big-{at}", namespace="book", address=address(at), labels={}) for at in proxies]
    return Served(SimpleNamespace(objects=objects, proxies=pods, changes=changes, tls=True))


@functools.cache
def costs(count, zones=ZONES):
    entries = list(map(entry, range(count)))
    mesh = served(
        [*big_service(count), *slices(entries, 100)],
        range(zones),
        endpoint=lambda _: slices(entries[1:100], 100),
        unready=lambda _: [replica(7, ready=False)],
        new_pod=lambda _: [replica(5000)],
    ).start()
    return {name: steps(mesh.change(name)) for name in mesh.shape.changes}


@pytest.mark.parametrize("change", ["endpoint", "unready", "new_pod"])
def test_a_change_costs_about_one_slice_however_many_there_are(change):
    assert costs(1200)[change] < 2 * costs(300)[change]


def test_more_zones_do_not_compile_the_endpoints_again():
    assert costs(300)["endpoint"] < 1.3 * costs(300, zones=1)["endpoint"]


def test_a_pod_that_turns_unready_costs_little_until_its_slice_follows():
    assert costs(300)["unready"] < costs(300)["endpoint"] / 2


def test_a_service_with_many_ports_costs_in_proportion_to_them():
    def cost(count):
        ports = [port(f"tcp-{at}", 20000 + at) for at in range(count)]
        listed = [{"name": each["name"], "port": each["port"]} for each in ports]
        mesh = served(
            [service("big", "10.96.0.1", ports), replica(0), endpoint_slice("big", "big", listed, [entry(0)])],
            [9],
            scale=lambda _: [replica(1), endpoint_slice("big", "big", listed, [entry(0), entry(1)])],
        )
        return steps(mesh.start().change("scale"))

    assert cost(100) < 11 * cost(10)


def sent(compiled):
    snapshot = compiled.snapshot(CALLER)
    return contents({kind: snapshot[kind] for kind in (CDS, EDS, ECDS)})


@pytest.mark.parametrize(
    "balancer", [{}, {"localityLbSetting": {"failoverPriority": ["version", "kubernetes.io/hostname"]}}]
)
def test_the_bytes_depend_neither_on_the_slices_nor_on_their_order(balancer):
    objects = big_service(150, FAILOVER | {"loadBalancer": balancer})
    # Two entries disagree about one address, and a third repeats another.
    entries = [*map(entry, range(150)), entry(3, nodeName="node-1"), entry(4)]
    whole = sent(Compiled(*objects, *slices(entries, 1000), derives_endpoints=False))

    for seed in range(3):
        shuffled = random.Random(seed).sample(entries, len(entries))
        compiled = Compiled(*objects, derives_endpoints=False)
        for written in reversed(slices(shuffled, 40)):
            sent(compiled)
            compiled.apply(written)
        assert sent(compiled) == whole


def test_endpoints_that_come_from_a_selector_are_those_that_slices_would_list():
    listed = Compiled(*big_service(300), *slices(list(map(entry, range(300))), 100), derives_endpoints=False)
    assert sent(Compiled(*big_service(300))) == sent(listed)


def test_a_nodes_proxy_has_the_endpoints_of_every_slice_or_only_those_on_its_node():
    exposed = service("big", "10.96.0.1", PORTS, externalIPs=["192.0.2.1"], internalTrafficPolicy="Local")
    loopback = {"addresses": ["127.0.0.1"], "nodeName": "node-1"}
    listed = slices([*map(entry, range(6)), loopback], 2)
    compiled = Compiled(*big_service(6), handed_to("meshctl-envoy", exposed), *listed, derives_endpoints=False)
    proxy = Proxy("node-proxy", "istio-system", ("10.9.0.1",), node="node-1")
    assert sorted(compiled.endpoints(CLUSTER, proxy)) == [f"{address(at)}:9080" for at in range(6)]
    assert compiled.endpoints(local_cluster(CLUSTER), proxy) == [f"{address(at)}:9080" for at in (1, 4)]


def test_a_draining_endpoint_is_used_only_while_no_slice_has_a_ready_one():
    draining = entry(0, conditions={"ready": False, "serving": True, "terminating": True})
    first, second = slices([draining, entry(1)], 1)
    compiled = Compiled(*big_service(2), first, second, derives_endpoints=False)
    assert compiled.endpoints(CLUSTER, CALLER) == ["10.0.0.2:9080"]
    compiled.apply(delete=[second])
    assert compiled.endpoints(CLUSTER, CALLER) == ["10.0.0.1:9080"]
