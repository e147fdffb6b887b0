"""After any history, the incremental output equals a fresh compile of what exists."""

import random

import pytest

from controlplane.config.keys import CONFIG_MAP
from controlplane.xds.resources import CDS, EDS, LDS, RDS
from tests.support.compiled import Compiled, contents, parsed
from tests.support.field_values import Files
from tests.support.random_objects import PROXIES, Generator, fields_of, schemas, world


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return Files(tmp_path_factory.mktemp("certificates"))


def history(rng, files, live, existing, steps):
    generator = Generator(rng, files)
    existing |= {parsed(each).key: each for each in world(files) if rng.random() < 0.7}
    live.apply(*existing.values())
    for _ in range(steps):
        batch = [generator.any_object(oddness=0.15) for _ in range(rng.choice([1, 1, 2, 8]))]
        # Settings that cannot be read leave the last ones in force, so with them history does matter.
        batch = [each for each in batch if parsed(each).value or not parsed(each).key.is_a(CONFIG_MAP)]
        existing |= {parsed(each).key: each for each in batch}
        doomed = rng.sample(sorted(existing), min(len(existing), rng.choice([0, 0, 1, 2])))
        live.apply(*batch, delete=[existing.pop(key) for key in doomed])
        if rng.random() < 0.1:
            live.disconnect(rng.choice(PROXIES))
        yield


def test_the_generator_soon_sets_every_field_in_an_object_without_errors():
    generator = Generator(random.Random(0))
    for kind in schemas():
        for _ in range(400):
            generator.spec(kind)
        assert [".".join(field) for field in fields_of(kind) if not generator.uses[field]] == []


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 40))])
def test_output_depends_on_what_exists_and_not_on_how_it_came_to(seed, files):
    rng, existing = random.Random(seed), {}
    derives_endpoints = seed % 3 > 0
    live, most_clusters = Compiled(derives_endpoints=derives_endpoints), 0
    for _ in history(rng, files, live, existing, 50):
        fresh = Compiled(*rng.sample(list(existing.values()), len(existing)), derives_endpoints=derives_endpoints)
        for proxy in PROXIES:
            assert contents(live.snapshot(proxy)) == contents(fresh.snapshot(proxy))
        assert list(live.compiler.diagnostics()) == list(fresh.compiler.diagnostics())
        most_clusters = max(most_clusters, *(len(live.names(CDS, proxy)) for proxy in PROXIES))
    assert most_clusters > 3, "the history built no mesh, so it proved nothing"

    live.apply(delete=existing.values())
    for proxy in PROXIES:
        live.disconnect(proxy)
    assert len(live.compiler.db) == 0


@pytest.mark.parametrize("seed", range(8))
def test_every_snapshot_is_whole(seed, files):
    """Nothing that Envoy would wait for is missing, and no route table names a domain twice."""
    live = Compiled()
    for _ in history(random.Random(seed), files, live, {}, 40):
        pass
    for proxy in PROXIES:
        clusters = [live.get(CDS, name, proxy) for name in live.names(CDS, proxy)]
        assert {each.name for each in clusters if each.eds_cluster_config} == live.names(EDS, proxy)
        chains = [chain for name in live.names(LDS, proxy) for chain in live.get(LDS, name, proxy).filter_chains]
        handlers = [chain.filters[-1].typed_config.unpack() for chain in chains]
        assert {each.rds.route_config_name for each in handlers if getattr(each, "rds", None)} <= live.names(RDS, proxy)
        for name in live.names(RDS, proxy):
            domains = [domain for host in live.get(RDS, name, proxy).virtual_hosts for domain in host.domains]
            assert len(domains) == len(set(domains))
