"""The endpoint table: a row for each host of each cluster."""

from meshctl.inspect.addresses import Address, host_order
from meshctl.inspect.clusters import name_of
from meshctl.inspect.fieldnames import Message
from meshctl.inspect.filters import Filters
from meshctl.output.terminal import table


def select(statuses: list[Message], filters: Filters) -> list[Message]:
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


def summary(statuses: list[Message], outliers_known: bool) -> str:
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


def _address(host: Message) -> Address:
    return Address.of(host.get("address", {}))


def _status(host: Message) -> str:
    return str(host.get("healthStatus", {}).get("edsHealthStatus", "UNKNOWN"))
