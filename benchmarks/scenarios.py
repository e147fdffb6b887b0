"""What is run, in the order in which the mesh grows."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import (
    churn,
    cliffs,
    commands,
    fleets,
    gateway,
    http_routes,
    init_container,
    mutual_tls,
    request_cost,
    shapes,
    sidecar,
)
from benchmarks.servers import MESHCTL, MESHCTL_ON_DEMAND
from benchmarks.world import PER_NAMESPACE


class Size(NamedTuple):
    services: int  # In a shape, whatever it has many of.
    proxies: int

    def scaled(self, factor):
        """Never under three namespaces, if it had them: the shared one and two ordinary ones."""
        services = max(min(self.services, 3 * PER_NAMESPACE), round(self.services * factor))
        return Size(services, max(1, round(self.proxies * services / self.services)))


class Scenario(NamedTuple):
    name: str
    size: Size
    measure: Callable
    beside_istiod: bool = False
    servers: tuple[str, ...] = (MESHCTL,)
    has_own_cluster: bool = False

    def is_named(self, word):
        return word in (self.name, self.name.partition("-")[0]) or (word == "table" and self.beside_istiod)


def _shape(name, size, build, has_own_cluster=False):
    """With a cluster of its own, a shape is added to one namespace of the usual mesh, and otherwise to all of it."""
    measure = functools.partial(cliffs.measure, build, PER_NAMESPACE if has_own_cluster else None)
    return Scenario(f"shapes-{name}", size, measure, has_own_cluster=has_own_cluster)


SCENARIOS = [
    Scenario("small", Size(20, 10), fleets.small, beside_istiod=True),
    Scenario("init", Size(1, 1), init_container.measure),
    Scenario("growth-from", Size(300, 300), fleets.growth),
    Scenario("wide", Size(1000, 200), fleets.wide, beside_istiod=True),
    Scenario("teams", Size(1000, 200), fleets.teams, beside_istiod=True),
    Scenario("scoped", Size(1000, 2000), fleets.scoped, beside_istiod=True),
    Scenario("sidecar", Size(1000, 1), sidecar.measure, beside_istiod=True, servers=(MESHCTL, MESHCTL_ON_DEMAND)),
    Scenario("demand-wide", Size(1000, 200), fleets.wide_on_demand),
    Scenario("demand-from", Size(1000, 500), fleets.growth_on_demand),
    Scenario("mtls", Size(1000, 2000), mutual_tls.measure),
    Scenario("churn", Size(1000, 2000), churn.measure),
    Scenario("commands", Size(1000, 2000), commands.measure),
    _shape("source-labels", Size(1000, 160), shapes.source_labels),
    _shape("namespace-rules", Size(1000, 50), shapes.namespace_rules),
    _shape("workload-rules", Size(1000, 1000), shapes.workload_rules),
    _shape("sidecars", Size(1000, 200), shapes.sidecars),
    Scenario("growth-to", Size(3000, 3000), fleets.growth),
    Scenario("gateway", Size(3000, 1), gateway.measure),
    Scenario("demand-to", Size(10_000, 5000), fleets.growth_on_demand),
    _shape("private-rules", Size(500, 500), shapes.private_rules, has_own_cluster=True),
    _shape("mesh-policy", Size(5000, 600), shapes.mesh_policy, has_own_cluster=True),
    _shape("helm-labels", Size(2000, 20), shapes.helm_labels, has_own_cluster=True),
    _shape("tls-gateway", Size(2000, 1), shapes.tls_gateway, has_own_cluster=True),
    _shape("large-service", Size(5000, 20), shapes.large_service, has_own_cluster=True),
    _shape("large-secrets", Size(250, 2), shapes.large_secrets, has_own_cluster=True),
    Scenario("routes-hosts", Size(3000, 1), functools.partial(http_routes.measure, False), has_own_cluster=True),
    Scenario("routes-paths", Size(3000, 1), functools.partial(http_routes.measure, True), has_own_cluster=True),
    Scenario("request", Size(10, 2), request_cost.measure, has_own_cluster=True),
]
