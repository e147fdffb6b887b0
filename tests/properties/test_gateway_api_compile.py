"""The Gateway API among Istio's objects and Ingresses: nothing raises, and history does not matter."""

import random
from collections import Counter

import pytest

from controlplane.config.keys import CONFIG_MAP, GATEWAY_API
from controlplane.config.kinds import KINDS
from controlplane.translate.checks.gatewayapi.status import status_of
from tests.support.compiled import Compiled, contents, parsed
from tests.support.field_values import Files
from tests.support.random_gateway_api import PROXIES, WEIGHTS, GatewayApiGenerator, gateway_api_world
from tests.support.whole_snapshots import assert_whole


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("certificates"))


def test_every_kind_is_generated():
    assert WEIGHTS.keys() == {kind.name for kind in KINDS if kind.group == GATEWAY_API}


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 12))])
def test_snapshots_diagnostics_and_statuses_equal_a_fresh_compile(seed, files):
    rng, existing = random.Random(seed), {parsed(each).key: each for each in gateway_api_world(files)}
    generator, live = GatewayApiGenerator(rng, files), Compiled(*existing.values())
    statuses, served, reasons = {}, set(), Counter()
    for _ in range(40 if seed else 15):
        batch = [generator.mixed_object(oddness=0.2) for _ in range(rng.choice([1, 1, 3, 8]))]
        # Settings that cannot be read leave the last ones in force, so with them history does matter.
        batch = [new for new in batch if parsed(new).value or not parsed(new).key.is_a(CONFIG_MAP)]
        existing |= {parsed(each).key: each for each in batch}
        live.apply(*batch, delete=[existing.pop(key) for key in rng.sample(sorted(existing), rng.choice([0, 0, 2]))])
        fresh = Compiled(*rng.sample(list(existing.values()), len(existing)))
        for proxy in PROXIES:
            assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
            served |= {proxy for _ in assert_whole(live.snapshot(proxy))}
        assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
        for key in [key for key in existing if key.group == GATEWAY_API and key not in statuses]:
            statuses[key] = live.compiler.db.watch(lambda: None, status_of, key)
        for key, watch in statuses.items():
            assert watch.value == status_of(fresh.compiler.db, key)
            reasons.update(own.conditions[0].reason for own in (watch.value.parents if watch.value else ()))
    assert any(proxy.is_gateway for proxy in served), "no gateway had a route to an endpoint"
    assert reasons["Accepted"] and len(reasons) > 2, "too little was built to prove anything"

    live.apply(delete=existing.values())
    for watch in statuses.values():
        watch.close()
    for proxy in PROXIES:
        live.disconnect(proxy)
    assert len(live.compiler.db) == 0
