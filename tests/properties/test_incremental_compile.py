"""After any history, the incremental output equals a fresh compile of what exists."""

import random
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import strategies as st

from controlplane.config.keys import CONFIG_MAP
from controlplane.xds.resources import CDS
from tests.support.compiled import Compiled, contents, parsed
from tests.support.field_values import Files
from tests.support.random_objects import PROXIES, Generator, fields_of, schemas, world
from tests.support.strategies import check_property, long_lists
from tests.support.whole_snapshots import assert_whole

pytestmark = pytest.mark.timeout(900)  # Hypothesis shrinks a failure for up to five minutes.


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("certificates"))


class Commit(NamedTuple):
    applied: list
    deleted: list  # Positions among the objects that exist.
    disconnected: object


def histories(files, max_commits):
    """Some of the usual objects, and then commits. A history shrinks to fewer objects, but each object stays as it is.

    An object is made from a seed, since it takes more random choices than Hypothesis has room for.
    """
    usual = world(files)
    kept = st.lists(st.sampled_from([False, *[True] * 3]), min_size=len(usual), max_size=len(usual))
    start = kept.map(lambda flags: [manifest for manifest, is_kept in zip(usual, flags, strict=True) if is_kept])
    seeds = st.tuples(*[st.integers(0, 99)] * 3)
    manifests = seeds.map(lambda seed: Generator(random.Random(bytes(seed)), files).any_object(oddness=0.15))
    commits = st.builds(
        Commit,
        st.lists(manifests, max_size=8),
        st.lists(st.integers(0, 99), max_size=2),
        st.sampled_from([*[None] * 45, *PROXIES]),
    )
    return st.tuples(start, long_lists(commits, max_commits))


def play(history, live):
    """After each commit, yields the manifests that exist."""
    start, commits = history
    existing = {parsed(manifest).key: manifest for manifest in start}
    live.apply(*start)
    for applied, deleted, disconnected in commits:
        # Settings that cannot be read leave the last ones in force, so with them history does matter.
        batch = [new for new in applied if parsed(new).value or not parsed(new).key.is_a(CONFIG_MAP)]
        existing |= {parsed(manifest).key: manifest for manifest in batch}
        gone = [existing.pop(sorted(existing)[position % len(existing)]) for position in deleted if existing]
        live.apply(*batch, delete=gone)
        live.disconnect(disconnected)
        yield list(existing.values())


@pytest.mark.slow
def test_the_generator_soon_sets_every_field_in_an_object_without_errors():
    generator = Generator(random.Random(0))
    assert ("VirtualService", "http", "match", "uri", "prefix") in fields_of("VirtualService")
    for kind in schemas():
        for _ in range(400):
            generator.spec(kind)
        assert fields_of(kind) and [".".join(field) for field in fields_of(kind) if not generator.uses[field]] == []


@pytest.mark.parametrize("count", [5, pytest.param(80, marks=pytest.mark.slow)])
def test_output_depends_on_what_exists_and_not_on_how_it_came_to(count, files):
    seen = Counter()

    def equals_a_fresh_compile(history, derives_endpoints):
        live, order = Compiled(derives_endpoints=derives_endpoints), random.Random(0)
        for existing in play(history, live):
            fresh = Compiled(*order.sample(existing, len(existing)), derives_endpoints=derives_endpoints)
            for proxy in PROXIES:
                assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
            assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
            has_mesh = any(len(live.names(CDS, proxy)) > 3 for proxy in PROXIES)
            seen.update(commits=1, with_a_mesh=has_mesh, with_diagnostics=bool(live.diagnostics()))

        live.apply(delete=existing)
        for proxy in PROXIES:
            live.disconnect(proxy)
        assert len(live.compiler.db) == 0

    check_property(equals_a_fresh_compile, histories(files, 50), st.sampled_from([False, True, True]), examples=count)
    assert min(seen.values()) > seen["commits"] / 2, "the histories built too little to prove anything"


@pytest.mark.slow
def test_every_snapshot_is_whole(files):
    served = Counter()

    def is_whole(history):
        live = Compiled()
        for _ in play(history, live):
            served.update(proxy for proxy in PROXIES if assert_whole(live.snapshot(proxy)))

    usual = Compiled(*world(files))
    for proxy in PROXIES:
        assert assert_whole(usual.snapshot(proxy)), f"no listener of {proxy.name} leads to an endpoint"
    check_property(is_whole, histories(files, 40), examples=9)
    assert served.keys() == set(PROXIES), "no history left these proxies a listener that leads to an endpoint"
