"""After any history, what a node's Envoy is sent equals a fresh compile, and lacks nothing that it would wait for."""

import random

import pytest

from controlplane.model.proxy import Proxy
from controlplane.xds.resources import CDS, EDS, LDS, RDS, SDS
from meshctl.inspect.resources import named_by, resources_of
from tests.support.compiled import Compiled, contents, parsed
from tests.support.field_values import Files
from tests.support.random_objects import Generator, on_node_proxy, world
from tests.support.whole_snapshots import assert_whole

NODES = [Proxy("a", "istio-system", ("192.0.2.1",), node="node-a"), Proxy("b", "x", ("fd00::9",), node="node-b")]


def check_references(live, proxy):
    """Returns the names of the endpoints that its clusters ask for."""
    resources = resources_of(live.snapshot(proxy))
    named = named_by([*resources[CDS].values(), *resources[LDS].values()])
    assert all(named[kind] <= live.names(kind, proxy) for kind in (EDS, RDS, SDS))
    assert {cluster.get("type", "STATIC") for cluster in resources[CDS].values()} <= {"EDS", "STATIC"}
    return named[EDS]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))])
def test_a_nodes_snapshot_is_whole_and_depends_only_on_what_exists(seed, tmp_path):
    rng, files = random.Random(seed), Files(tmp_path)
    generator, existing = Generator(rng, files), {parsed(each).key: each for each in map(on_node_proxy, world(files))}
    live = Compiled(*existing.values())
    assert len(live.names(LDS, NODES[0])) == 25
    named_endpoints = {proxy: set() for proxy in NODES}
    for step in range(1, 31):
        batch = [on_node_proxy(generator.any_object()) for _ in range(4)]
        batch = [each for each in batch if each["kind"] != "ConfigMap" or parsed(each).value]
        existing |= {parsed(each).key: each for each in batch}
        live.apply(*batch, delete=[existing.pop(rng.choice(sorted(existing)))])
        fresh = Compiled(*rng.sample(list(existing.values()), len(existing)))
        assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
        for proxy in NODES:
            assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
            assert_whole(live.snapshot(proxy))
            if step in (1, 10, 20, 30):  # Some histories soon have no Service left.
                named_endpoints[proxy] |= check_references(live, proxy)
    assert all(named_endpoints.values()), "no cluster had endpoints, so it proved nothing"
