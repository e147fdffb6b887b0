"""A DestinationRule's host, its rivals, its subsets, and whether its TLS can be set up and suits the servers."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.istio.destination_rule import REFUSED
from controlplane.config.keys import NODE, PEER_AUTHENTICATION, POD, SECRET, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Resolution, Service
from controlplane.config.routing.backend_policy import BackendPolicy, ClientTls
from controlplane.config.routing.listener import Traffic
from controlplane.config.routing.route_set import MESH
from controlplane.incremental import Database, query
from controlplane.model.cluster import TOPOLOGY_LABELS, Algorithm
from controlplane.model.names import host_covers, outbound_cluster
from controlplane.model.proxy import Scope
from controlplane.model.words import label_text
from controlplane.translate.checks import expiry, hints
from controlplane.translate.checks.gateways import secret_hint
from controlplane.translate.checks.references import (
    any_of,
    check_selector,
    home_scope,
    labels_behind,
    pods_or_likely,
    report_missing_host,
    servers_of,
)
from controlplane.translate.checks.virtual_services import bindings
from controlplane.translate.proxies.clusters import service_clusters
from controlplane.translate.proxies.secret_access import accounts_of
from controlplane.translate.registry.endpoints import Workload, has_subset_in_place, names_topology
from controlplane.translate.registry.services import hosts_in, resolve, service_at, service_namespaces
from controlplane.translate.registry.workloads import gateway_workload
from controlplane.translate.routing.backend_policies import backend_policies, lost_in_merge, shared_policy, subsets_of
from controlplane.translate.routing.inputs import route_sets_to, senders_to
from controlplane.translate.routing.listeners import merged_listeners
from controlplane.translate.routing.selection import LossReason
from controlplane.translate.security.certificates import origination
from controlplane.translate.security.policies import passes_through_sidecar, peer_modes

_NO_SIDECAR = "have no sidecar on that port"


def _check_rivals(db: Database, rule: BackendPolicy, service: Service, report: Report) -> None:
    """To lose as a whole, to a more specific host or a nearer namespace, is no mistake."""
    winners = backend_policies(db, home_scope(rule.meta, rule.visibility, rule.selector), service)
    if rule not in winners:
        return
    for loser in lost_in_merge(rule, winners):
        what = f"subset {loser.name}" if loser.reason is LossReason.SUBSET_TAKEN else "trafficPolicy"
        report.add(
            Code.CONFLICT,
            loser.source.path,
            f"the {what} of {loser.winner} is used instead",
            "merge the two DestinationRules",
        )


def _check_selected(db: Database, rule: BackendPolicy, service: Service, report: Report) -> None:
    """For a rule with a selector, which is merged with few others."""
    if rule.selector is None:
        return
    scope, path = home_scope(rule.meta, rule.visibility), ("spec", "workloadSelector")
    callers = {pod.labels for pod in pods_or_likely(db, rule.meta.namespace, rule.selector)}
    firsts = (first for labels in callers for first in backend_policies(db, replace(scope, labels=labels), service)[:1])
    if older := [first.meta for first in firsts if first.host == rule.host and first.selector != rule.selector]:
        message = f"{min(older).key} is older and selects some of the same callers, which use only that one"
        hint = "give the two the same selector to have them merged, or selectors that pick different pods"
        report.add(Code.CONFLICT, path, message, hint)
    own = backend_policies(db, replace(scope, labels=rule.selector), service)
    for other in backend_policies(db, scope, service) if own[:1] == [rule] else ():
        if other in own or (other.meta.namespace, other.host) != (rule.meta.namespace, rule.host):
            continue
        lacked = (subset.name for subset in other.subsets if subset.name not in subsets_of(own))
        lost = [f"the subset {name}" for name in lacked if senders_to(db, service.host, name)]
        lost += ["the trafficPolicy"] if other.policy and not shared_policy(own) else []
        if lost:
            message = f"the selected callers do not get {' or '.join(lost)} of {other.meta.key}"
            report.add(Code.CONFLICT, path, message, 'repeat that here, or give the other rule exportTo: [".", "*"]')


def _check_exports(rule: BackendPolicy, service: Service, report: Report) -> None:
    own, home = rule.meta.namespace, service.meta.namespace
    others = sorted((rule.visibility.namespaces or set()) - {own})
    if others and own != home and not rule.meta.is_in_root:
        where = f"their own namespace, {home} and the root"
        message = f"proxies in {', '.join(others)} look for this host's rules in {where}"
        report.add(Code.NO_EFFECT, ("spec", "exportTo"), message, f"move the DestinationRule to {home}")


def _check_choices(rule: BackendPolicy, service: Service, report: Report) -> None:
    """For a host whose clients pick the address or the name."""
    paths = [subset.source.at("labels").path for subset in rule.subsets if subset.labels]
    for path, _, policy in rule.policies():
        if policy.default.balancer and policy.default.balancer.algorithm is not Algorithm.PASSTHROUGH:
            paths.append((*path, "loadBalancer"))
    for path in paths:
        message = f"with the resolution {service.resolution.name}, {service.host} has no endpoints to choose from"
        report.add(
            Code.NO_EFFECT,
            path,
            message,
            "remove it, or give the ServiceEntry endpoints and the resolution STATIC or DNS",
        )


def _check_subsets(db: Database, rule: BackendPolicy, service: Service, report: Report) -> None:
    for subset in rule.subsets:
        if not subset.labels or any(subset.labels <= labels for labels in labels_behind(db, service)):
            continue
        if names_topology(subset.labels) and has_subset_in_place(db, service, subset.labels):
            continue
        path = subset.source.at("labels").path
        message = f"no endpoint of {service.host} has the labels {label_text(subset.labels)}"
        absent = [] if service.is_outside_mesh else [any_of(POD, service.meta.namespace)]
        absent += [any_of(NODE)] if absent and names_topology(subset.labels) else []
        may_see_pods = rule.meta.is_in_root or rule.meta.namespace == service.meta.namespace
        label_sets = labels_behind(db, service) if may_see_pods else ()
        hint = hints.for_labels(
            subset.labels, label_sets, "its endpoints have", "deploy that version, or correct the labels"
        )
        if users := senders_to(db, service.host, subset.name):
            report.add(Code.NO_PODS, path, f"{message}; what {users[0]} sends there fails", hint, absent)
        else:
            report.add(Code.EMPTY_SUBSET, path, f"{message}; nothing is routed there yet", hint, absent)


def _check_host(db: Database, rule: BackendPolicy, report: Report) -> None:
    selector = frozenset(label for label in rule.selector or () if label[0] not in TOPOLOGY_LABELS)
    check_selector(db, selector, ("spec", "workloadSelector"), report, "it picks the callers, not the servers")
    scope = home_scope(rule.meta, rule.visibility)
    service = resolve(db, scope, rule.host)
    if service is None and rule.host.startswith("*"):
        for check in (_check_rivals, _check_selected):
            check(db, rule, Service(rule.meta, rule.host, (), (), rule.visibility), report)
    elif service is None:
        report_missing_host(db, scope, rule.host, ("spec", "host"), report)
    elif service.host != rule.host:
        message = f"{rule.host} is another name for {service.host}, whose DestinationRule applies"
        report.add(Code.NO_EFFECT, ("spec", "host"), message, f"write {service.host}")
    else:
        _check_rivals(db, rule, service, report)
        _check_selected(db, rule, service, report)
        _check_exports(rule, service, report)
        resolutions = {own.resolution for _, own in service.by_port} or {service.resolution}
        if resolutions <= {Resolution.NONE, Resolution.DYNAMIC_DNS}:
            _check_choices(rule, service, report)
        else:
            _check_subsets(db, rule, service, report)
        for path, _, policy in rule.policies():
            for port, _ in policy.by_port:
                if not service.port(port) and not rule.host.startswith("*"):
                    hint = f"use one of {[own.number for own in service.ports]}"
                    report.add(Code.MISSING_PORT, (*path, "portLevelSettings"), f"{rule.host} has no port {port}", hint)


class WrittenTls(NamedTuple):
    """TLS settings, and the subset and port that they are written for. An empty one is any."""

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


def _written_tls(rule: BackendPolicy) -> Iterator[WrittenTls]:
    for path, subset, policy in rule.policies():
        for port, settings in ((0, policy.default), *policy.by_port):
            if settings.tls:
                yield WrittenTls((*path, "portLevelSettings" if port else "tls"), subset, port, settings.tls)


def _objection(db: Database, mode: str, server: Workload, port: int) -> str | None:
    if isinstance(server, Pod) and server.is_gateway:
        sockets = [socket for socket in merged_listeners(db, gateway_workload(db, server)).ports if socket.port == port]
        is_plain = any(not socket.has_tls and socket.listeners[0].traffic is Traffic.HTTP for socket in sockets)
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
        apart = [other.labels for other in clusters.values() if other.port == own.port and other.tls != own.tls]
        for server, port in servers_of(db, service, own.port):
            is_apart = any(own.labels < labels <= server.labels for labels in apart)
            is_used = own.labels <= server.labels and not is_apart
            if is_used and (reason := _objection(db, own.tls.mode, server, port)):
                found.add(_Mismatch(host, own.port, name, own.tls, reason, server.key.namespace, rules))
    return frozenset(found)


@query
def _mismatches_within(db: Database, scope: Scope, pattern: str, namespace: str) -> frozenset[_Mismatch]:
    """A wildcard also covers hosts without sidecars that nobody calls, such as the cluster's DNS."""
    hosts = (host for host in hosts_in(db, namespace) if host_covers(pattern, host))
    found = (mismatch for host in hosts for mismatch in _mismatches(db, scope, host))
    return frozenset(mismatch for mismatch in found if mismatch.reason != _NO_SIDECAR)


def _check_tls_modes(db: Database, rule: BackendPolicy, report: Report) -> None:
    written, scope = list(_written_tls(rule)), home_scope(rule.meta, rule.visibility, rule.selector)
    if not written:
        return
    if rule.host.startswith("*"):
        namespaces = service_namespaces(db)
        found = [mismatch for name in namespaces for mismatch in _mismatches_within(db, scope, rule.host, name)]
    else:
        found = list(_mismatches(db, scope, rule.host))
    found.sort(key=lambda mismatch: (mismatch.host, mismatch.port, mismatch.reason))
    for path, subset, port, tls in written:
        for mismatch in found:
            is_in_subset = not subset or mismatch.cluster == outbound_cluster(mismatch.host, mismatch.port, subset)
            if mismatch.tls == tls and port in (0, mismatch.port) and is_in_subset and rule.meta.key in mismatch.rules:
                servers = f"servers of {mismatch.host}:{mismatch.port}"
                message = f"the mode is {tls.mode}, but {servers} {mismatch.reason}; calls fail"
                hint = "leave out tls, and mutual TLS is used wherever it can be"
                report.add(Code.TLS_MISMATCH, path, message, hint, [any_of(PEER_AUTHENTICATION, mismatch.namespace)])
                break


def _readers(db: Database, rule: BackendPolicy) -> set[tuple[str, str | None]]:
    """Where its Secrets are looked up, and for which account. No namespace says that only sidecars would need them."""
    if rule.selector is not None:
        places = {(rule.meta.namespace, rule.selector, of_gateways) for of_gateways in (False, True)}
    else:
        bound = (binding for routes in route_sets_to(db, rule.host) for binding in bindings(db, routes))
        gateways = [binding for binding in bound if binding.gateway != MESH]
        if not gateways and not rule.host.startswith("*"):
            return {("", None)}
        scopes = (scope for binding in gateways for scope in binding.scopes)
        visible = (scope for scope in scopes if rule.visibility.includes(scope.namespace))
        places = {(scope.namespace, scope.labels, True) for scope in visible}
    return {(place[0], account) for place in places for account in accounts_of(db, *place)}


def _check_origination(db: Database, rule: BackendPolicy, report: Report) -> None:
    for path, _, _, tls in _written_tls(rule):
        if tls.mode not in ("SIMPLE", "MUTUAL"):
            continue
        for namespace, account in _readers(db, rule) if tls.secret else {("", None)}:
            name = tls.secret.rpartition("/")[2]
            if not isinstance(problem := origination(db, tls, namespace, account=account), str):
                if name and tls.mode == "MUTUAL":
                    expiry.check_secrets(db, namespace, [name], path, report)
                continue
            key, message = SECRET.key(namespace, name), f"{problem}; {REFUSED}"
            if not tls.secret:
                report.add(Code.NO_EFFECT, path, message, "set caCertificates or credentialName")
            elif not namespace:
                hint = "add a workloadSelector, or route to the host through a gateway"
                report.add(Code.MISSING_SECRET, path, message, hint, [any_of(VIRTUAL_SERVICE, rule.meta.namespace)])
            else:
                absent = [key] if problem == f"there is no {key}" else []
                hint = secret_hint(problem, "the calling proxy")
                report.add(Code.MISSING_SECRET, path, message, hint, absent)


CHECKS = (_check_host, _check_origination, _check_tls_modes)
