"""The cluster table, and the endpoint table, which has a row for each host of each cluster."""

import re
from typing import NamedTuple, Self

from meshctl.inspect.fieldnames import Message
from meshctl.inspect.proxy_config.filters import EnvoyAddress, FilterFlags, host_order
from meshctl.output.terminal import table

# The first column has room for an ordinary name, so that most filtered tables line up with each other.
_CLUSTER_HEADINGS = ("SERVICE FQDN".ljust(32), "PORT", "SUBSET", "DIRECTION", "TYPE")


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


def select_clusters(clusters: list[Message], filters: FilterFlags) -> list[Message]:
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


def cluster_table(clusters: list[Message]) -> str:
    return table(_CLUSTER_HEADINGS, map(_cluster_row, clusters))


def _cluster_row(cluster: Message) -> list[object]:
    name = name_of(cluster)
    # STATIC is the enum's zero, which a dump may leave out.
    discovery = cluster.get("clusterType", {}).get("name") or cluster.get("type") or "STATIC"
    return [cell or "-" for cell in (name.fqdn, name.port, name.subset, name.direction, discovery)]


def select_endpoints(statuses: list[Message], filters: FilterFlags) -> list[Message]:
    """The clusters that have a matching host, each with those hosts alone."""

    def wanted(host: Message) -> bool:
        address = _address(host)
        return (
            address.has_host(filters.address)
            and filters.port in (None, address.port)
            and filters.status in (None, _status(host))
        )

    return [
        cluster | {"hostStatuses": hosts}
        for cluster in sorted(statuses, key=name_of)
        if filters.cluster is None or filters.cluster.lower() == cluster.get("name", "").lower()
        if (hosts := list(filter(wanted, cluster.get("hostStatuses", ()))))
    ]


def endpoint_table(statuses: list[Message], outliers_known: bool) -> str:
    def outlier_check(host: Message) -> str:
        if not outliers_known:
            return "-"
        return "FAILED" if host.get("healthStatus", {}).get("failedOutlierCheck") else "OK"

    rows = [
        (_address(host), _status(host), outlier_check(host), cluster.get("name", ""))
        for cluster in statuses
        for host in cluster["hostStatuses"]
    ]
    rows.sort(key=lambda row: (host_order(row[0].host), row[0].port, row[3]))
    return table(("ENDPOINT", "STATUS", "OUTLIER CHECK", "CLUSTER"), rows)


def _address(host: Message) -> EnvoyAddress:
    return EnvoyAddress.of(host.get("address", {}))


def _status(host: Message) -> str:
    return str(host.get("healthStatus", {}).get("edsHealthStatus", "UNKNOWN"))
