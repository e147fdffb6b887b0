"""Diagnostics that depend on more than one object."""

from controlplane.config.authorization_policy import AuthorizationPolicy
from controlplane.config.destination import Destination
from controlplane.config.destination_rule import DestinationRule
from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, ObjectKey, Report
from controlplane.config.gateway import Gateway
from controlplane.config.http_rule import HttpRule
from controlplane.config.mesh_config import MeshConfig
from controlplane.config.peer_authentication import PeerAuthentication
from controlplane.config.request_authentication import RequestAuthentication
from controlplane.config.rule_context import MESH
from controlplane.config.service import Service
from controlplane.config.virtual_service import VirtualService
from controlplane.incremental import Database, query
from controlplane.model.scope import PUBLIC, Scope
from controlplane.ports import PROXY_OWN
from controlplane.translate.istio import policy_findings
from controlplane.translate.istio.arrival import destination_port
from controlplane.translate.istio.gateway_findings import check_connection_rules, check_servers
from controlplane.translate.istio.mutual_tls import check_peer_authentication
from controlplane.translate.istio.precedence import destination_rules, mesh_rules
from controlplane.translate.istio.registry import resolve
from controlplane.translate.istio.scope import namespace_scope
from controlplane.translate.kubernetes.services import (
    address_owner,
    clients_pick_endpoint,
    service_spelt,
)
from controlplane.translate.tables import BY_KIND, GATEWAYS

CHECKED_KINDS = frozenset(
    {
        "Service",
        "Gateway",
        "PeerAuthentication",
        "VirtualService",
        "DestinationRule",
        "AuthorizationPolicy",
        "RequestAuthentication",
        "ConfigMap",
    }
)
_ANSWER_503 = "its requests are answered 503"


def _viewer(db: Database, rule: VirtualService | DestinationRule) -> Scope:
    """The scope to judge a rule in: its own namespace's, unless it is meant only for others."""
    namespace = rule.meta.namespace
    is_for_others = not rule.visibility.includes(namespace)
    return namespace_scope(db, min(rule.visibility.namespaces or [namespace]) if is_for_others else namespace)


def _sources(host: str) -> list[ObjectKey]:
    name, _, rest = host.partition(".")
    namespace, is_service, _ = rest.partition(".svc.")
    return [ObjectKey("Service", namespace, name) if is_service else ObjectKey("ServiceEntry", "", "")]


def _spelling_hint(db: Database, host: str, namespace: str) -> str:
    meant = service_spelt(db, host, namespace)
    return f"write {meant.host}" if meant else ""


def _check_service(db: Database, service: Service, report: Report) -> None:
    for address in service.addresses:
        if (owner := address_owner(db, address)) and owner != service:
            report.add(Code.CONFLICT, ("spec", "clusterIP"), f"{address} belongs to {owner.meta.key}")
    for port in service.ports:
        path = ("spec", "ports", port.position)
        if port.target in PROXY_OWN:
            report.add(Code.RESERVED_PORT, path, f"port {port.target} is the proxy's own; proxies do not forward to it")
        if port.protocol.is_opaque and not service.addresses and not clients_pick_endpoint(service):
            message = "TCP is routed by address, and the Service has none"
            report.add(Code.NO_EFFECT, path, message, "set spec.clusterIP")


def _check_destination_rule(db: Database, rule: DestinationRule, report: Report) -> None:
    if rule.host.startswith("*"):
        return
    service = resolve(db, _viewer(db, rule), rule.host)
    if service is None:
        hint = _spelling_hint(db, rule.host, rule.meta.namespace)
        report.add(Code.MISSING_HOST, ("spec", "host"), f"there is no Service {rule.host}", hint, _sources(rule.host))
        return
    if service.host != rule.host:
        message = f"{rule.host} is another name for {service.host}, whose DestinationRule applies"
        report.add(Code.NO_EFFECT, ("spec", "host"), message)
        return
    merged = destination_rules(db, _viewer(db, rule), service)
    for older in merged[: merged.index(rule)] if rule in merged else ():
        if rule.policy and older.policy:
            report.add(
                Code.CONFLICT, ("spec", "trafficPolicy"), f"the trafficPolicy of {older.meta.key} is used instead"
            )
        for subset in rule.subsets:
            if any(subset.name == taken.name for taken in older.subsets):
                message = f"the subset {subset.name} of {older.meta.key} is used instead"
                report.add(Code.CONFLICT, ("spec", "subsets", subset.position), message)
    policies = [rule.policy, *(subset.policy for subset in rule.subsets)]
    for port in sorted({port for policy in policies if policy for port, _ in policy.by_port if not service.port(port)}):
        report.add(Code.MISSING_PORT, ("spec",), f"portLevelSettings name port {port}, which {service.host} lacks")


def _check_mesh_hosts(db: Database, rules: VirtualService, report: Report) -> set[int]:
    """Returns the ports on which sidecars use these rules."""
    ports = set()
    for host in rules.hosts:
        if host == "*":
            hint = "name the hosts, or list only Gateways under gateways"
            report.add(Code.NO_EFFECT, ("spec", "hosts"), "sidecars do not apply rules to the host *", hint)
        elif service := resolve(db, _viewer(db, rules), host):
            http_ports = {port.number for port in service.ports if not port.protocol.is_opaque}
            if rules.rules and not http_ports:
                report.add(Code.NO_EFFECT, ("spec", "hosts"), f"{host} has no HTTP port", "name a port http or grpc")
            ports |= http_ports
        elif hint := _spelling_hint(db, host, rules.meta.namespace):
            report.add(Code.NO_EFFECT, ("spec", "hosts"), f"sidecars do not apply these rules to {host}", hint)
        elif host.endswith(f".svc.{rules.meta.naming.cluster_domain}") and not host.startswith("*"):
            report.add(Code.MISSING_HOST, ("spec", "hosts"), f"there is no Service {host}", "", _sources(host))
        rivals = [other for other in mesh_rules(db, _viewer(db, rules), host) if other.rules and host in other.hosts]
        if rules in rivals[1:] and rivals[0].visibility == rules.visibility:
            message = f"sidecars use {rivals[0].meta.key} for {host}"
            report.add(Code.CONFLICT, ("spec", "hosts"), message, "put a host's rules in one VirtualService")
    return ports


def _check_binding(db: Database, rules: VirtualService, key: ObjectKey, report: Report) -> set[int]:
    """Returns the ports on which this gateway uses these rules."""
    gateway = db.get(GATEWAYS, key)
    if gateway is None:
        report.add(Code.MISSING_GATEWAY, ("spec", "gateways"), f"there is no {key}", absent=[key])
        return set()
    ports = {server.port for server in gateway.servers if server.admitted(rules.meta.namespace, rules.hosts)}
    if not ports:
        report.add(Code.NO_EFFECT, ("spec", "hosts"), f"no server of {key} admits these hosts from this namespace")
    return ports


def _check_destination(
    db: Database, rules: VirtualService, to: Destination, arrival_ports: set[int], path: FieldPath, report: Report
) -> None:
    service = resolve(db, _viewer(db, rules), to.host)
    if service is None:
        hint = _spelling_hint(db, to.host, rules.meta.namespace)
        message = f"there is no Service {to.host}; {_ANSWER_503}"
        report.add(Code.MISSING_HOST, (*path, "host"), message, hint, _sources(to.host))
        return
    for port in sorted({destination_port(to, service, arrival) for arrival in arrival_ports or {0}} - {0}):
        if not service.port(port):
            hint = f"set port.number to one of {[each.number for each in service.ports]}" if service.ports else ""
            report.add(Code.MISSING_PORT, (*path, "port"), f"{to.host} has no port {port}; {_ANSWER_503}", hint)

    def is_defined(scope: Scope) -> bool:
        subsets = (subset for rule in destination_rules(db, scope, service) for subset in rule.subsets)
        return not to.subset or any(subset.name == to.subset for subset in subsets)

    if not is_defined(_viewer(db, rules)):
        message = f"no DestinationRule defines the subset {to.subset} of {to.host}; {_ANSWER_503}"
        report.add(
            Code.MISSING_SUBSET,
            (*path, "subset"),
            message,
            absent=[ObjectKey("DestinationRule", service.meta.namespace, "")],
        )
    elif rules.visibility.namespaces is None and not is_defined(PUBLIC):
        message = f"only proxies in {rules.meta.namespace} have the subset {to.subset}; elsewhere {_ANSWER_503}"
        hint = f"put the DestinationRule in {service.meta.namespace} and export it, or set exportTo here too"
        report.add(Code.MISSING_SUBSET, (*path, "subset"), message, hint)


def _arrival_ports(rule: HttpRule, ports: dict[ObjectKey, set[int]]) -> set[int]:
    return {
        port
        for match in rule.matches
        for gateway in match.context.gateways or ports
        for port in ports.get(gateway, ())
        if match.context.port in (0, port)
    }


def _check_virtual_service(db: Database, rules: VirtualService, report: Report) -> None:
    ports = {
        key: _check_mesh_hosts(db, rules, report) if key == MESH else _check_binding(db, rules, key, report)
        for key in rules.gateways
    }
    for rule in rules.rules:
        path = ("spec", "http", rule.position)
        for position, match in enumerate(rule.matches):
            if match.context.gateways and match.context.gateways.isdisjoint(rules.gateways):
                message = "none of these is among the VirtualService's own gateways"
                report.add(Code.NO_EFFECT, (*path, "match", position, "gateways"), message)
            if (
                match.context.port
                and any(ports.values())
                and not any(match.context.port in each for each in ports.values())
            ):
                message = f"no request for these hosts arrives on port {match.context.port}"
                report.add(Code.NO_EFFECT, (*path, "match", position, "port"), message)
        for to in rule.destinations:
            _check_destination(db, rules, to, _arrival_ports(rule, ports), to.path, report)


@query
def findings(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    report = Report(key)
    match db.get(BY_KIND[key.kind], key):
        case Service() as service:
            _check_service(db, service, report)
        case Gateway() as gateway:
            check_servers(db, gateway, report)
        case PeerAuthentication() as peers:
            check_peer_authentication(db, peers, report)
        case DestinationRule() as rule:
            _check_destination_rule(db, rule, report)
        case VirtualService() as rules:
            _check_virtual_service(db, rules, report)
            check_connection_rules(db, rules, report)
        case AuthorizationPolicy() as policy:
            policy_findings.check_authorization_policy(db, policy, report)
        case RequestAuthentication() as authentication:
            policy_findings.check_request_authentication(db, authentication, report)
        case MeshConfig():
            policy_findings.check_mesh_config(db, report)
    return tuple(report.diagnostics)
