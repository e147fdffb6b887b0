"""Real Envoy accepts everything that we serve for generated objects, odd values included.

MESHCTL_TEST_OBJECTS says how many objects to serve, and MESHCTL_TEST_SEED which.
"""

import contextlib
import os
import random
from collections import Counter

import pytest

from controlplane.config.diagnostics import Severity
from tests.support.compiled import parsed
from tests.support.components import eventually
from tests.support.field_values import Files
from tests.support.inspection import DUMP, meshctl_in
from tests.support.mesh import XDS
from tests.support.random_objects import Generator, fields_of, schemas, world
from tests.support.twins import TwinsInCluster, TwinsOnFiles, serve

OBJECTS = int(os.environ.get("MESHCTL_TEST_OBJECTS", "150"))
SEED = int(os.environ.get("MESHCTL_TEST_SEED", "0"))


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture(params=[TwinsOnFiles, pytest.param(TwinsInCluster, marks=pytest.mark.slow)], ids=["files", "cluster"])
def twins(request, tmp_path, files):
    with contextlib.closing(request.param(tmp_path)) as mesh:
        mesh.start(world(files))
        yield mesh


@pytest.mark.timeout(180 + OBJECTS)
def test_envoy_rejects_nothing(twins, files):
    rng, control_plane = random.Random(SEED), twins.control_plane
    generator, served, sound, most = Generator(rng, files), Counter(), 0, Counter()
    while served.total() < OBJECTS:
        # Each batch replaces the last. A small one has fewer conflicts, so more of it takes effect.
        batch = [generator.istio_object(oddness=0.4) for _ in range(rng.choice([15, 40, 70]))]
        batch += [generator.kubernetes_object(oddness=0.3) for _ in range(rng.choice([2, 10]))]
        for each in serve(twins, batch):
            if "istio.io" in str(each.get("apiVersion")) or each.get("kind") == "ConfigMap":
                served[each["kind"]] += 1
                sound += all(found.code.severity is not Severity.ERROR for found in parsed(each).diagnostics)
        for proxy in twins.proxies:
            for name, count in proxy.stats("active_clusters|total_listeners_active").items():
                most[proxy.name, name] = max(most[proxy.name, name], count)
    print(f"{served.total()} objects, {sound} of them without errors: {dict(served)}\nAt most: {dict(most)}")

    assert control_plane.events(code="InvalidFile") == []
    assert served.total() / 2 < sound < served.total()
    assert len(most) == 8 and min(most.values()) >= 3, "too little reached a proxy to prove anything"
    if OBJECTS >= 2000:
        assert [field for kind in schemas() for field in fields_of(kind) if not generator.uses[field]] == []


@pytest.mark.slow
def test_proxy_status_finds_no_difference_where_there_is_none(twins, files):
    generator = Generator(random.Random(SEED), files)
    for _ in range(4):
        serve(twins, [generator.istio_object(oddness=0.1) for _ in range(50)])
        for proxy in twins.proxies:

            def matches(proxy=proxy):
                outcome = meshctl_in(twins.network.hub, "ps", "--xds-address", XDS, "-f", "-", stdin=proxy.admin(DUMP))
                assert outcome.status == 0, outcome.out + outcome.err
                return True

            eventually(matches, 10)  # A cluster that has gone is removed a little later.
