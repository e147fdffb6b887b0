"""What a sidecar on demand holds of a host is what it would hold by default."""

import pytest
from envoy.config.route.v3.route_pb2 import RouteConfiguration

from controlplane.model.demand import Demand
from controlplane.translate.registry.workloads import egress_of
from controlplane.xds.resources import CDS, EDS, RDS
from tests.support.compiled import Compiled, contents
from tests.support.field_values import Files
from tests.support.teams import SIDECARS, teams_mesh


def virtual_hosts(snapshot):
    """By table and name, each without the routes and the conditions that only serve to ask for hosts."""
    found = {}
    for table in snapshot[RDS].names():
        for host in RouteConfiguration.FromString(snapshot[RDS].get(table).content(RDS)).virtual_hosts:
            routes = [route for route in host.routes if not route.name.startswith("on-demand|")]
            for route in routes:
                del route.match.dynamic_metadata[:]
                route.typed_per_filter_config.pop("on-demand-cluster", None)
            if routes:
                found[table, host.name] = list(host.domains), routes, host.retry_policy
    return found


def host_of(name):
    """The host that a virtual host is for. An ExternalName or a headless Service may have a second, with a prefix."""
    return name.rpartition(":")[0].rpartition("|")[2]


def clusters_named(routes):
    for action in (route.route for route in routes):
        yield action.cluster
        yield from (weighted.name for weighted in action.weighted_clusters.clusters)
        yield from (mirror.cluster for mirror in action.request_mirror_policies)


@pytest.mark.parametrize("seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.slow)])
def test_a_called_host_has_its_usual_routes_and_all_that_they_lead_to(seeds, tmp_path):
    files, checked = Files(tmp_path), 0
    for seed in seeds:
        compiled = Compiled(*teams_mesh(seed, files))
        for proxy in SIDECARS[seed % 2 :: 2]:
            whole = compiled.snapshot(proxy)
            usual = virtual_hosts(whole)
            if any(egress.is_proxy for egress in egress_of(compiled.compiler.db, proxy)[0]):
                continue
            for host in {host_of(name) for _, name in usual} - {""}:
                held = compiled.on_demand(proxy, [host])
                own = virtual_hosts(held)
                assert {place for place in usual if host_of(place[1]) == host} <= own.keys(), seed
                assert own == {place: usual[place] for place in own}, seed
                named = {cluster for _, routes, _ in own.values() for cluster in clusters_named(routes)}
                for kind in (CDS, EDS):
                    assert all(held[kind].get(name) == whole[kind].get(name) for name in named), seed
                checked += 1
    assert checked > 5 * len(seeds)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 40), marks=pytest.mark.slow)])
def test_after_any_edits_it_holds_what_a_fresh_compile_gives(seeds, tmp_path):
    files, called = Files(tmp_path), frozenset(f"{name}.book.svc.cluster.local" for name in "ab") | {"a.test", "*.test"}

    def watched(compiled):
        compiled.compiler.stage_demand(1, Demand(called))
        compiled.compiler.commit()
        return [compiled.compiler.watch(proxy, stream=1) for proxy in SIDECARS]

    for seed in seeds:
        start, edits = (teams_mesh(seed + offset, files) for offset in (0, 1000))
        watches = watched(live := Compiled(*start))
        for manifest in edits:
            live.apply(manifest)
        for watch, fresh in zip(watches, watched(Compiled(*start, *edits)), strict=True):
            assert contents(watch.value) == contents(fresh.value), seed
