"""Ingresses, Gateways and VirtualServices that compete: history does not matter, and no name is sent twice."""

import random

import pytest
from envoy.config.listener.v3.listener_pb2 import Listener
from msgspec.structs import replace

from controlplane.providers.envoy.gateway import states
from controlplane.xds.resources import LDS
from meshctl.inputs.rendered import decoded
from tests.support.compiled import GATEWAY, Compiled, contents, parsed
from tests.support.ingress_cases import BACKENDS, services, tls_secret
from tests.support.objects import pod
from tests.support.random_ingresses import SECRETS, EdgeGenerator
from tests.support.whole_snapshots import assert_whole

PROXIES = [GATEWAY, replace(GATEWAY, is_authenticated=True)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder, namespaces = tmp_path_factory.mktemp("certificates"), ("book", "other", "istio-system")
    hosts = dict(zip(SECRETS, ("a.test", "*.test", "*.a.test"), strict=True))
    secrets = [tls_secret(folder, name, host, namespace) for name, host in hosts.items() for namespace in namespaces]
    pods = [pod(name, f"10.244.8.{n}", {"app": name}, BACKENDS[name]) for n, name in enumerate(BACKENDS, 1)]
    return [*services(), *pods, *secrets]


def distinct_sni_names(snapshot):
    """The SNI names of the filter chains. No two chains of a listener have the same."""
    found = set()
    for name in snapshot[LDS].names():
        chains = decoded(snapshot[LDS].get(name), Listener).filter_chains
        matches = {tuple(chain.filter_chain_match.server_names) for chain in chains}
        assert len(matches) == len(chains)
        found.update(*matches)
    return found


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_output_depends_only_on_what_exists(seed, base):
    rng, existing, live = random.Random(seed), {parsed(each).key: each for each in base}, Compiled(*base)
    generator, told = EdgeGenerator(rng, list(BACKENDS)), set()
    watch = live.compiler.db.watch(lambda: None, states)
    served, sni_names, has_had_status = set(), set(), False
    for _ in range(40):
        batch = [generator.any_object() for _ in range(rng.choice([1, 1, 3]))]
        existing |= {parsed(each).key: each for each in batch}
        live.apply(*batch, delete=[existing.pop(key) for key in rng.sample(sorted(existing), rng.choice([0, 0, 1]))])
        fresh = Compiled(*rng.sample(list(existing.values()), len(existing)))
        for proxy in PROXIES:
            assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
            served |= assert_whole(live.snapshot(proxy))
            sni_names |= distinct_sni_names(live.snapshot(proxy))
        assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
        assert watch.value == states(fresh.compiler.db)
        has_had_status |= bool(watch.value)
        told |= {each.subject.kind for each in live.diagnostics() if each.code == "Conflict"}
    assert served and len(sni_names) > 1 and has_had_status, "nothing was served, so it proved nothing"
    assert "Ingress" in told and len(told) > 1, "nothing competed, so it proved nothing"
