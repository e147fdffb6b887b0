"""Diagnostics about a Gateway's servers, and about the `tcp` and `tls` rules that compete for them."""

import ipaddress

from controlplane.config.diagnostics import Code, Diagnostic, Report
from controlplane.config.istio.gateway import Gateway, Server
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import SECRET, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.routing.listener import Credential, SecretName, Traffic
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import ProviderName
from controlplane.model.names import is_socket_path, is_valid_sni
from controlplane.ports import PROXY_OWN
from controlplane.translate.frontends.ingress.paths import ingresses_of
from controlplane.translate.proxies.secret_access import accounts_of
from controlplane.translate.registry.workloads import GatewayWorkload, gateway_workload
from controlplane.translate.routing.listeners import SniClaim, connection_claims, merged_listeners
from controlplane.translate.security.certificates import access_hint, termination
from controlplane.translate.tables import GATEWAYS, PODS

_GATEWAY_PODS = Index(PODS, lambda pod: [(None, pod)] if pod.is_gateway else [])


@query
def _all_sites(db: Database) -> frozenset[GatewayWorkload]:
    return frozenset(gateway_workload(db, pod) for pod in db.find(_GATEWAY_PODS, None))


def gateway_sites(db: Database, gateway: Gateway) -> list[GatewayWorkload]:
    return [site for site in _all_sites(db) if gateway.selector <= site.labels]


def sites_or_likely(db: Database, gateway: Gateway) -> list[GatewayWorkload]:
    """With no pod in sight, the selector says what any that comes will be like."""
    return gateway_sites(db, gateway) or [GatewayWorkload(gateway.meta.namespace, gateway.selector)]


def _lost_name(lost: SniClaim, owner: SniClaim) -> Diagnostic:
    server = lost.member.server
    message = f"{owner.source} already serves the TLS name {lost.name} on port {server.port}; here it is left out"
    if lost.rule and server.traffic is Traffic.PASSTHROUGH:
        return Diagnostic(Code.CONFLICT, lost.rule.source, lost.rule.path, message)
    return Diagnostic(Code.CONFLICT, lost.member.gateway, lost.member.field("hosts"), message)


@query
def conflicts(db: Database, site: GatewayWorkload) -> dict[ObjectKey, list[Diagnostic]]:
    arranged, found = merged_listeners(db, site), []
    for loser, owner in arranged.lost_ports:
        use = "TLS" if owner.server.has_tls else owner.server.traffic.name
        message = f"{owner.gateway} already uses this port for {use}; the server is left out"
        if loser.is_ingress:
            message = f"{owner.gateway} already uses port {loser.server.port} for {use}; nothing is served there"
        is_for_all = loser.is_ingress and not loser.server.has_tls
        for key in ingresses_of(db, ProviderName.GATEWAY) if is_for_all else (loser.gateway,):
            found.append(Diagnostic(Code.CONFLICT, key, loser.field("port"), message))
    # Within one VirtualService, a later rule for the same connections is an ordinary fallback.
    for lost, holder in arranged.lost_names:
        if not (lost.source == holder.source and lost.source.is_a(VIRTUAL_SERVICE)):
            found.append(_lost_name(lost, holder))
    for member in (member for socket in arranged.sockets for member in socket.members):
        if member.server.traffic is Traffic.TCP:
            rules = [claim.rule for claim in connection_claims(db, site.namespace, member) if claim.rule]
            for rule in (rule for rule in rules if rule.source != rules[0].source):
                message = f"{rules[0].source} already routes port {member.server.port} of {member.gateway}"
                found.append(Diagnostic(Code.CONFLICT, rule.source, rule.path, message, "give each its own port"))
    by_subject: dict[ObjectKey, list[Diagnostic]] = {}
    for diagnostic in found:
        by_subject.setdefault(diagnostic.subject, []).append(diagnostic)
    return by_subject


def _report_conflicts(db: Database, gateways: list[Gateway], report: Report) -> None:
    sites = {site for gateway in gateways for site in sites_or_likely(db, gateway)}
    found = {each for site in sites for each in conflicts(db, site).get(report.subject, ())}
    report.diagnostics += sorted(found, key=lambda each: (each.field, each.message))


def _check_socket(server: Server, sites: list[GatewayWorkload], report: Report) -> None:
    path = ("spec", "servers", server.position)
    for port in sorted({dict(site.target_ports).get(server.port, server.port) for site in sites} & PROXY_OWN):
        message = f"port {port} is the proxy's own; the server is left out unless a Service maps it to another"
        report.add(Code.RESERVED_PORT, (*path, "port", "number"), message)
    if server.bind and not is_socket_path(server.bind) and not ipaddress.ip_address(server.bind).is_loopback:
        message = f"the server is left out on every gateway pod whose address is not {server.bind}"
        report.add(Code.NO_EFFECT, (*path, "bind"), message)


def absent_secrets(credential: Credential, namespace: str, problem: str) -> list[ObjectKey]:
    names = (each.name for each in (*credential.certificates, credential.roots) if isinstance(each, SecretName))
    return [key for name in names if problem == f"there is no {(key := SECRET.key(namespace, name))}"]


def _check_secrets(db: Database, server: Server, namespace: str, account: str | None, report: Report) -> None:
    if server.credential:
        found = termination(db, namespace, server.credential, account)
        path = ("spec", "servers", server.position, "tls", server.credential_field)
        cost = "the other certificate is used" if found.tls else "the server is left out"
        for problem in found.problems:
            absent = absent_secrets(server.credential, namespace, problem)
            hint = "the Secret belongs in the namespace of the gateway's pods" if absent else access_hint(problem)
            report.add(Code.MISSING_SECRET, path, f"{problem}; {cost}", hint, absent)


def check_servers(db: Database, gateway: Gateway, report: Report) -> None:
    namespaces = sorted({site.namespace for site in gateway_sites(db, gateway)})
    for server in gateway.servers:
        _check_socket(server, sites_or_likely(db, gateway), report)
        for namespace in namespaces:
            for account in accounts_of(db, namespace, gateway.selector, True):
                _check_secrets(db, server, namespace, account, report)
    _report_conflicts(db, [gateway], report)


def check_connection_rules(db: Database, rules: VirtualService, report: Report) -> None:
    if not (rules.tcp or rules.tls):
        return
    gateways = [gateway for key in rules.gateways if (gateway := db.get(GATEWAYS, key))]
    _report_conflicts(db, gateways, report)
    for rule in rules.tls:
        for match in rule.matches:
            targets = match.context.gateways or rules.gateways
            if any(not key.namespace for key in targets):
                continue  # Sidecars use it.
            servers = [
                server
                for gateway in gateways
                for server in gateway.servers
                if gateway.meta.key in targets and server.traffic is Traffic.PASSTHROUGH
            ]
            for name in match.server_names if servers else ():
                admitted = (host for server in servers for host in server.admitted(rules.meta.namespace, (name,)))
                if not any(map(is_valid_sni, admitted)):
                    message = f"no PASSTHROUGH server admits the TLS name {name} from this namespace"
                    report.add(Code.NO_EFFECT, ("spec", "tls", rule.position), message, "add it to the server's hosts")
