"""The cluster table."""

import re
from typing import NamedTuple, Self

from meshctl.inspect.fieldnames import Message
from meshctl.inspect.filters import Filters
from meshctl.output.terminal import table

# The first column has room for an ordinary name, so that most filtered tables line up with each other.
HEADINGS = ("SERVICE FQDN".ljust(32), "PORT", "SUBSET", "DIRECTION", "TYPE")


class ClusterName(NamedTuple):
    """The parts of `direction|port|subset|fqdn`, in the order that they sort by. Any other name is all `fqdn`."""

    fqdn: str
    subset: str = ""
    port: int = 0
    direction: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        parts = re.fullmatch(r"([^|]+)\|([0-9]{1,5})\|([^|]*)\|(.*)", name)
        return cls(parts[4], parts[3], int(parts[2]), parts[1]) if parts else cls(name)


def name_of(cluster: Message) -> ClusterName:
    return ClusterName.parse(cluster.get("name", ""))


def select(clusters: list[Message], filters: Filters) -> list[Message]:
    def wanted(cluster: Message) -> bool:
        name = name_of(cluster)
        return (
            # The whole name counts, so that one copied from a route finds its cluster.
            (filters.fqdn or "") in cluster.get("name", "")
            and (filters.subset or "") in name.subset
            and filters.port in (None, name.port)
            and filters.direction in (None, name.direction)
        )

    return sorted(filter(wanted, clusters), key=name_of)


def summary(clusters: list[Message]) -> str:
    return table(HEADINGS, map(_row, clusters))


def _row(cluster: Message) -> list[object]:
    name = name_of(cluster)
    # STATIC is the enum's zero, which a dump may leave out.
    discovery = cluster.get("clusterType", {}).get("name") or cluster.get("type") or "STATIC"
    return [cell or "-" for cell in (name.fqdn, name.port, name.subset, name.direction, discovery)]
