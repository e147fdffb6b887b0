"""Real Envoy accepts everything that we serve for generated objects of the Gateway API, odd and broken ones included.

MESHCTL_TEST_OBJECTS says how many objects to serve, and MESHCTL_TEST_SEED which.
"""

import contextlib
import os
import random
from collections import Counter

import pytest

from controlplane.translate.checks.gatewayapi.status import status_of
from tests.support.compiled import Compiled, contents, parsed
from tests.support.envoy_validation import assert_accepted
from tests.support.field_values import Files
from tests.support.gateway_objects import NAME_LABEL, api_object
from tests.support.random_gateway_api import OWN_PROXY, PROXIES, WEIGHTS, GatewayApiGenerator, gateway_api_world
from tests.support.random_objects import matters, places, variants
from tests.support.twins import TwinsOnFiles, serve

OBJECTS = int(os.environ.get("MESHCTL_TEST_OBJECTS", "0"))
SEED = int(os.environ.get("MESHCTL_TEST_SEED", "0"))
_SIDECAR = PROXIES[3]
_OF_OTHER_TYPES = [None, "a", 1, True, [None], {"": ""}, float("nan")]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


class Collector:
    """`causes` has each distinct resource, with the first change that gave it."""

    def __init__(self, files, proxies):
        self.causes, self._proxies = {}, proxies
        self._base = {parsed(manifest).key: manifest for manifest in gateway_api_world(files)}
        self._compiled, self._last = Compiled(*self._base.values()), {}

    def serve(self, batch, cause):
        """Replaces the last batch."""
        batch = {parsed(manifest).key: manifest for manifest in batch}
        gone, self._last = {key: old for key, old in self._last.items() if key not in batch}, batch
        restored = [self._base[key] for key in gone if key in self._base]
        self._compiled.apply(*restored, *batch.values(), delete=[gone[key] for key in gone if key not in self._base])
        for key in batch:
            status_of(self._compiled.compiler.db, key)
        snapshots = (contents(self._compiled.snapshot(proxy)) for proxy in self._proxies)
        served = {(kind, content) for snapshot in snapshots for (kind, _), (_, content) in snapshot.items()}
        for resource in served:
            self.causes.setdefault(resource, cause)
        return served


def batches(files, objects):
    """A small one has fewer conflicts, so more of it takes effect."""
    rng = random.Random(SEED)
    generator = GatewayApiGenerator(rng, files)
    while objects > 0:
        objects -= (size := rng.choice([8, 20, 50]))
        yield [generator.mixed_object(oddness=0.35) for _ in range(size)]


@pytest.mark.timeout(300 + OBJECTS)
@pytest.mark.parametrize("objects", [pytest.param(OBJECTS or 1000, marks=pytest.mark.slow)])
def test_running_envoys_reject_nothing(objects, files, tmp_path):
    most = Counter()
    with contextlib.closing(TwinsOnFiles(tmp_path)) as twins:
        twins.start(gateway_api_world(files), {NAME_LABEL: "a"})
        for batch in batches(files, objects):
            serve(twins, batch)
            for proxy in twins.proxies:
                for name, count in proxy.stats("active_clusters|total_listeners_active").items():
                    most[proxy.name, name] = max(most[proxy.name, name], count)
        assert twins.control_plane.events(code="InvalidFile") == []
    assert len(most) == 8 and min(most.values()) >= 5, "too little reached a proxy to prove anything"


@pytest.mark.timeout(300 + OBJECTS)
@pytest.mark.parametrize("objects", [150, pytest.param(OBJECTS or 4000, marks=pytest.mark.slow)])
def test_envoy_validates_what_proxies_with_keys_are_served(objects, files, tmp_path):
    """The running Envoys are served from files, so they have no listener that terminates TLS."""
    collector = Collector(files, PROXIES)
    for number, batch in enumerate(batches(files, objects)):
        collector.serve(batch, f"batch {number}")
    assert sum(b"kubernetes-gateway://" in content for _, content in collector.causes) > 3
    assert_accepted(collector.causes, tmp_path)


def fields_in(spec):
    """The first place of each field. The items of a list count as one more field."""
    paths, found = {id(spec): ()}, {}
    for holder, key, _, _ in places(spec, {}, ()):
        paths[id(holder[key])] = path = (*paths[id(holder)], key if isinstance(key, str) else "[]")
        found.setdefault(path, (holder, key, None, None))
    return found


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", WEIGHTS)
def test_envoy_accepts_every_odd_value_in_every_field(kind, files, tmp_path):
    generator, collector = GatewayApiGenerator(random.Random(SEED), files), Collector(files, [OWN_PROXY, _SIDECAR])

    def manifest(spec):
        return api_object(kind, "a", None if kind == "GatewayClass" else "book") | {"spec": spec}

    examples = {}
    for spec in sorted((generator.api_spec(kind) for _ in range(1500)), key=lambda spec: len(repr(spec))):
        for field, place in fields_in(spec).items():
            examples.setdefault(field, []).append((spec, place))
    for field, candidates in examples.items():
        # If possible, one where the field changes what is served.
        for spec, place in candidates[:40]:
            if field[-1] != "[]" and matters(spec, place, lambda spec: collector.serve([manifest(spec)], repr(spec))):
                break
        holder, key, meanings = *place[:2], set()
        usual = holder[key]
        for odd in (*variants(usual), *_OF_OTHER_TYPES):
            holder[key] = odd
            if (meaning := repr(parsed(manifest(spec)).value)) not in meanings:
                meanings.add(meaning)
                collector.serve([manifest(spec)], f"{'.'.join(field)} = {odd!r:.80} in {spec!r:.1500}")
        holder[key] = usual
    assert_accepted(collector.causes, tmp_path)
