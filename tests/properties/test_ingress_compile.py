"""Ingresses, Gateways and VirtualServices that compete: history does not matter, and no name is sent twice."""

import random

import pytest
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from msgspec.structs import replace

from controlplane.providers.envoy.gateway import states
from controlplane.xds.resources import LDS, RDS
from meshctl.inputs.rendered import decoded
from tests.support.compiled import GATEWAY, Compiled, contents, parsed
from tests.support.ingress_cases import BACKENDS, services, tls_secret
from tests.support.random_ingresses import SECRETS, EdgeGenerator

PROXIES = [GATEWAY, replace(GATEWAY, is_authenticated=True)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder, namespaces = tmp_path_factory.mktemp("certificates"), ("book", "other", "istio-system")
    hosts = dict(zip(SECRETS, ("a.test", "*.test", "*.a.test"), strict=True))
    return [*services(), *(tls_secret(folder, *each, namespace) for each in hosts.items() for namespace in namespaces)]


def check_whole(snapshot):
    for name in snapshot[LDS].names():
        chains = decoded(snapshot[LDS].get(name), Listener).filter_chains
        assert len({tuple(each.filter_chain_match.server_names) for each in chains}) == len(chains)
    for name in snapshot[RDS].names():
        hosts = decoded(snapshot[RDS].get(name), RouteConfiguration).virtual_hosts
        assert len({each.domains[0] for each in hosts}) == len(hosts)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_output_depends_only_on_what_exists(seed, base):
    rng, existing, live = random.Random(seed), {parsed(each).key: each for each in base}, Compiled(*base)
    generator, told = EdgeGenerator(rng, list(BACKENDS)), set()
    watch = live.compiler.db.watch(lambda: None, states)
    for _ in range(40):
        batch = [generator.any_object() for _ in range(rng.choice([1, 1, 3]))]
        existing |= {parsed(each).key: each for each in batch}
        live.apply(*batch, delete=[existing.pop(key) for key in rng.sample(sorted(existing), rng.choice([0, 0, 1]))])
        fresh = Compiled(*rng.sample(list(existing.values()), len(existing)))
        for proxy in PROXIES:
            assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
            check_whole(live.snapshot(proxy))
        assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
        assert watch.value == states(fresh.compiler.db)
        told |= {each.subject.kind for each in live.diagnostics() if each.code == "Conflict"}
    assert "Ingress" in told and len(told) > 1, "nothing competed, so it proved nothing"
