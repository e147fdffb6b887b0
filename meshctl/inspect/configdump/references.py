"""Envoy is pushed all of its clusters and listeners, and asks for the rest by the names that it finds in those."""

from collections.abc import Iterable

from controlplane.xds.resources import ECDS, EDS, RDS, SDS, ResourceType
from meshctl.inspect.fieldnames import Message


def named_by(resources: Iterable[Message]) -> dict[ResourceType, set[str]]:
    names: dict[ResourceType, set[str]] = {EDS: set(), RDS: set(), SDS: set(), ECDS: set()}
    unvisited: list[object] = list(resources)
    while unvisited:
        value = unvisited.pop()
        if isinstance(value, list):
            unvisited += value
        elif isinstance(value, dict):
            unvisited += value.values()
            for kind, source, name in (
                (EDS, "edsConfig", "serviceName"),
                (RDS, "configSource", "routeConfigName"),
                (SDS, "sdsConfig", "name"),
            ):
                if isinstance(value.get(source), dict) and "ads" in value[source] and name in value:
                    names[kind].add(value[name])
            if "configDiscovery" in value and "name" in value:
                names[ECDS].add(value["name"])
    return names
