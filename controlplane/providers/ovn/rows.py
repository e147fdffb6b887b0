"""A Service's balancer as OVN's Load_Balancer rows."""

from collections import defaultdict

from controlplane.config.keys import SECRET, ObjectKey
from controlplane.incremental import Database, query
from controlplane.model.balancer import ProviderName
from controlplane.model.names import is_ipv6, url_host
from controlplane.model.ovn import LoadBalancerRow, OvnCredentials, OvnSettings
from controlplane.translate.balancers import nodes, service_balancer, services_of
from controlplane.translate.tables import SECRETS, mesh_config, settings

_CLIENT = ("ip_src", "ipv6_src")
_FIVE_TUPLE = ("ip_dst", "ip_src", "ipv6_dst", "ipv6_src", "tp_dst", "tp_src")  # A row has only one protocol.


@query
def ovn_settings(db: Database) -> OvnSettings | str | None:
    return mesh_config(db).ovn


@query
def credentials(db: Database, name: str) -> OvnCredentials | str:
    """Or why there are none."""
    key = SECRET.key(settings(db).namespace, name)
    if (secret := db.get(SECRETS, key)) is None:
        return f"there is no {key}, or the control plane runs without --xds-tls and so reads no Secrets"
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    if isinstance(secret.roots, str):
        return f"{key} cannot be used: {secret.roots}"
    if secret.roots.revoked:
        return f"{key} cannot be used: it has a revocation list, which the ovs library does not check"
    assert isinstance(secret.roots.certificates, bytes)
    return OvnCredentials(secret.key_pair, secret.roots.certificates)


@query
def node_addresses(db: Database, of_ipv6: bool) -> tuple[str, ...]:
    found = {address for node in nodes(db) for address in (*node.internal_addresses, *node.external_addresses)}
    return tuple(sorted(address for address in found if is_ipv6(address) == of_ipv6))


def _options(protocol: str, is_for_node_ports: bool) -> dict[str, str]:
    options = {"reject": "true"}
    if protocol == "udp":
        options["ct_flush"] = "true"  # A flow has no end, so it would stay with a pod that has gone.
    if is_for_node_ports:
        options["neighbor_responder"] = "none"  # Or every router would answer ARP for every node.
    return options


@query
def _rows(db: Database, key: ObjectKey) -> tuple[LoadBalancerRow, ...]:
    if (balancer := service_balancer(db, key)) is None:
        return ()
    groups = defaultdict[tuple[str, bool], dict[str, tuple[str, ...]]](dict)
    for frontend in balancer.frontends:
        members = frontend.pool.usable(frontend.is_ipv6)
        backends = tuple(f"{url_host(member.address)}:{member.port}" for member in members)
        addresses = (frontend.address,) if frontend.address else node_addresses(db, frontend.is_ipv6)
        vips = (f"{url_host(address)}:{frontend.port}" for address in addresses)
        groups[frontend.transport.lower(), frontend.kind == "node"] |= dict.fromkeys(vips, backends)
    # With OVN's own affinity_timeout, the userspace datapath loses a client's first SYN.
    fields = _CLIENT if balancer.affinity_seconds else _FIVE_TUPLE
    rows = []
    for (protocol, on_nodes), row_vips in groups.items():
        name = f"{protocol}-nodes" if on_nodes else protocol
        rows.append(LoadBalancerRow(name, protocol, row_vips, fields, _options(protocol, on_nodes), on_nodes))
    return tuple(rows)


@query
def rows_by_service(db: Database) -> dict[str, tuple[LoadBalancerRow, ...]]:
    return {f"{key.namespace}/{key.name}": _rows(db, key) for key in services_of(db, ProviderName.OVN)}
