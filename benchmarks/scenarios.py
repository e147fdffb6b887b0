"""What is run, in the order in which the mesh grows."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import churn, commands, fleets, gateway, mutual_tls
from benchmarks.world import PER_NAMESPACE


class Size(NamedTuple):
    services: int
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

    def is_named(self, word):
        return word in (self.name, self.name.partition("-")[0]) or (word == "table" and self.beside_istiod)


SCENARIOS = [
    Scenario("small", Size(20, 10), fleets.small, beside_istiod=True),
    Scenario("growth-from", Size(300, 300), fleets.growth),
    Scenario("wide", Size(1000, 200), fleets.wide, beside_istiod=True),
    Scenario("scoped", Size(1000, 2000), fleets.scoped, beside_istiod=True),
    Scenario("mtls", Size(1000, 2000), mutual_tls.measure),
    Scenario("churn", Size(1000, 2000), churn.measure),
    Scenario("commands", Size(1000, 2000), commands.measure),
    Scenario("growth-to", Size(3000, 3000), fleets.growth),
    Scenario("gateway", Size(3000, 1), gateway.measure),
]
