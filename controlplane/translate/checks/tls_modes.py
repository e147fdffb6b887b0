"""A DestinationRule's TLS mode against what the servers accept."""

from collections.abc import Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.keys import PEER_AUTHENTICATION, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.routing.backend_policy import BackendPolicy, ClientTls
from controlplane.config.routing.listener import Traffic
from controlplane.incremental import Database, query
from controlplane.model.names import host_covers, outbound_cluster
from controlplane.model.scope import Scope
from controlplane.translate.checks.hosts import home_scope
from controlplane.translate.checks.workloads import Workload, any_of, servers_of
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.registry.services import hosts_in, service_at, service_namespaces
from controlplane.translate.registry.workloads import gateway_workload
from controlplane.translate.routing.backend_policies import backend_policies
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.security.mutual_tls import passes_through_sidecar, peer_modes

_NO_SIDECAR = "have no sidecar on that port"


class WrittenTls(NamedTuple):
    """What is empty is any."""

    path: FieldPath
    subset: str
    port: int
    tls: ClientTls


class _Mismatch(NamedTuple):
    host: str
    port: int
    cluster: str
    tls: ClientTls
    reason: str
    namespace: str
    rules: tuple[ObjectKey, ...]


def written_tls(rule: BackendPolicy) -> Iterator[WrittenTls]:
    for path, subset, policy in rule.policies():
        for port, settings in ((0, policy.default), *policy.by_port):
            if settings.tls:
                yield WrittenTls((*path, "portLevelSettings" if port else "tls"), subset, port, settings.tls)


def _objection(db: Database, mode: str, server: Workload, port: int) -> str | None:
    if isinstance(server, Pod) and server.is_gateway:
        sockets = [each for each in merged_listeners(db, gateway_workload(db, server)).ports if each.port == port]
        is_plain = any(not each.has_tls and each.listeners[0].traffic is Traffic.HTTP for each in sockets)
        return "are gateways that serve plain HTTP there" if is_plain and mode != "DISABLE" else None
    if not passes_through_sidecar(db, server, port):
        return _NO_SIDECAR if mode == "ISTIO_MUTUAL" and isinstance(server, Pod) else None
    accepted = peer_modes(db, server.key.namespace, server.labels).on(port)
    contradicts = accepted == ("DISABLE" if mode == "ISTIO_MUTUAL" else "STRICT")
    return f"have the PeerAuthentication mode {accepted}" if contradicts else None


@query
def _mismatches(db: Database, scope: Scope, host: str) -> frozenset[_Mismatch]:
    service, found = service_at(db, scope, host), set()
    if service is None or service.is_outside_mesh:
        return frozenset()
    clusters = service_clusters(db, scope, host)
    rules = tuple(rule.meta.key for rule in backend_policies(db, scope, service))
    for name, own in clusters.items():
        if own.tls is None or own.tls.mode == "BROKEN":
            continue
        # A subset with a mode of its own is how a host with two kinds of servers is meant to be reached.
        apart = [each.labels for each in clusters.values() if each.port == own.port and each.tls != own.tls]
        for server, port in servers_of(db, service, own.port):
            is_used = own.labels <= server.labels and not any(own.labels < each <= server.labels for each in apart)
            if is_used and (reason := _objection(db, own.tls.mode, server, port)):
                found.add(_Mismatch(host, own.port, name, own.tls, reason, server.key.namespace, rules))
    return frozenset(found)


@query
def _mismatches_within(db: Database, scope: Scope, pattern: str, namespace: str) -> frozenset[_Mismatch]:
    """A wildcard also covers hosts without sidecars that nobody calls, such as the cluster's DNS."""
    hosts = (host for host in hosts_in(db, namespace) if host_covers(pattern, host))
    return frozenset(each for host in hosts for each in _mismatches(db, scope, host) if each.reason != _NO_SIDECAR)


def check(db: Database, rule: BackendPolicy, report: Report) -> None:
    written, scope = list(written_tls(rule)), home_scope(rule.meta, rule.visibility, rule.selector)
    if not written:
        return
    if rule.host.startswith("*"):
        found = [each for name in service_namespaces(db) for each in _mismatches_within(db, scope, rule.host, name)]
    else:
        found = list(_mismatches(db, scope, rule.host))
    found.sort(key=lambda each: (each.host, each.port, each.reason))
    for path, subset, port, tls in written:
        for each in found:
            is_in_subset = not subset or each.cluster == outbound_cluster(each.host, each.port, subset)
            if each.tls == tls and port in (0, each.port) and is_in_subset and rule.meta.key in each.rules:
                message = f"the mode is {tls.mode}, but servers of {each.host}:{each.port} {each.reason}; calls fail"
                hint = "leave out tls, and mutual TLS is used wherever it can be"
                report.add(Code.TLS_MISMATCH, path, message, hint, [any_of(PEER_AUTHENTICATION, each.namespace)])
                break
