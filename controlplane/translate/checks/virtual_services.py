"""Which proxies obey a VirtualService, what it names that does not exist, and the parts that no traffic reaches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, FieldRef, Report
from controlplane.config.istio.gateway import Gateway
from controlplane.config.istio.virtual_service import VirtualService
from controlplane.config.keys import REQUEST_AUTHENTICATION, SERVICE, SERVICE_ENTRY, ObjectKey
from controlplane.config.kubernetes.service import Protocol, Service
from controlplane.config.routing.listener import GatewayListener, Traffic
from controlplane.config.routing.route_set import MESH, ConnectionRule, Destination, HttpRule, MatchContext, RouteSet
from controlplane.incremental import Database, Index, query
from controlplane.model.names import host_index_keys, is_valid_sni, overlap_keys
from controlplane.model.proxy import PUBLIC, Scope
from controlplane.translate.checks import hints, names
from controlplane.translate.checks.references import (
    any_of,
    check_destination,
    home_scope,
    report_missing_host,
    source_of,
)
from controlplane.translate.frontends.istio import roots_of
from controlplane.translate.registry.services import namespaces_defining, resolve, service_at, service_spelt
from controlplane.translate.registry.workloads import selected_gateways
from controlplane.translate.security.policies import authentications_for
from controlplane.translate.tables import GATEWAYS, SERVICE_ENTRIES, SERVICES

Section = Literal["http", "tcp", "tls"]
_OF_SERVER: dict[Traffic, Section] = {Traffic.HTTP: "http", Traffic.TCP: "tcp", Traffic.PASSTHROUGH: "tls"}
_OF_PORT: dict[Protocol, tuple[Section, ...]] = {
    Protocol.HTTP1: ("http",),
    Protocol.HTTP2: ("http",),
    Protocol.GRPC_WEB: ("http",),
    Protocol.TCP: ("tcp",),
    Protocol.TLS: ("tls", "tcp"),
    Protocol.DETECTED: ("http", "tcp"),
}
_HOSTS, _GATEWAYS = ("spec", "hosts"), ("spec", "gateways")


class Binding(NamedTuple):
    """The sidecars, or one Gateway. Unless `is_known`, it may have more ports than those listed."""

    gateway: ObjectKey
    scopes: tuple[Scope, ...]
    ports: frozenset[tuple[Section, int]]
    is_known: bool

    def is_in(self, context: MatchContext) -> bool:
        return not context.gateways or self.gateway in context.gateways

    def ports_in(self, section: Section, context: MatchContext) -> set[int]:
        return {port for own, port in self.ports if own == section and context.port in (0, port)}

    def scopes_in(self, context: MatchContext) -> list[Scope]:
        if self.gateway != MESH:
            return list(self.scopes)
        scopes = [Scope(context.source_namespace)] if context.source_namespace else self.scopes
        return [replace(scope, labels=context.source_labels) for scope in scopes]


def _to_sidecars(db: Database, routes: RouteSet) -> Binding:
    own = home_scope(routes.meta, routes.visibility)
    services = [resolve(db, own, host) for host in routes.hosts]
    ports = (port for service in services if service for port in service.ports)
    sections = frozenset((section, port.number) for port in ports for section in _OF_PORT[port.protocol])
    others = [Scope(namespace) for namespace in sorted(routes.visibility.namespaces or ())]
    # Nobody else calls a host that is private to this namespace, whoever can see its rules.
    if routes.visibility.namespaces is None and any(resolve(db, PUBLIC, host) for host in routes.hosts):
        others = [PUBLIC]
    is_known = bool(services) and all(services) and not any(host.startswith("*") for host in routes.hosts)
    return Binding(MESH, (own, *others), sections, is_known)


def _filed_servers(gateway: Gateway) -> Iterable[tuple[tuple[ObjectKey, str], set[GatewayListener]]]:
    """Each host by itself, and without its place in the Gateway, so that another server's edit changes nothing."""
    filed = defaultdict[tuple[ObjectKey, str], set[GatewayListener]](set)
    for server in gateway.servers:
        for host in server.hosts:
            bare = GatewayListener(server.meta, (), server.parent, server.port, (host,), server.traffic)
            for key in host_index_keys(host.pattern):
                filed[server.parent, key].add(bare)
    return filed.items()


_SERVERS = Index(GATEWAYS, _filed_servers)
_GATEWAY_NAMES = Index(GATEWAYS, lambda gateway: [(gateway.meta.namespace, gateway.meta.name)])


def _servers_near(db: Database, gateway: ObjectKey, hosts: Iterable[str]) -> set[GatewayListener]:
    """Those that may admit one of the hosts."""
    keys = dict.fromkeys(key for host in hosts for key in overlap_keys(host))
    return {server for key in keys for servers in db.find(_SERVERS, (gateway, key)) for server in servers}


@query
def _gateway_scopes(db: Database, key: ObjectKey) -> tuple[Scope, ...] | None:
    """None if there is no such Gateway."""
    if (gateway := db.get(GATEWAYS, key)) is None:
        return None
    scopes = [Scope(pod.namespace, pod.labels, is_gateway=True) for pod in selected_gateways(db, gateway.selector)]
    return tuple(sorted(scopes, key=lambda scope: (scope.namespace, sorted(scope.labels))))


@query
def _passes_tls_through(db: Database, key: ObjectKey) -> bool:
    gateway = db.get(GATEWAYS, key)
    return gateway is not None and any(server.traffic is Traffic.PASSTHROUGH for server in gateway.servers)


def _to_gateway(db: Database, routes: RouteSet, key: ObjectKey) -> Binding:
    near = _servers_near(db, key, routes.hosts)
    servers = [server for server in near if server.admitted(routes.meta.namespace, routes.hosts)]
    ports = frozenset((_OF_SERVER[server.traffic], server.port) for server in servers)
    return Binding(key, _gateway_scopes(db, key) or (), ports, bool(servers))


def bindings(db: Database, route_set: RouteSet) -> Iterator[Binding]:
    """A delegate has those of the VirtualServices that delegate to it."""
    for root in roots_of(db, route_set.meta.key) if _is_delegate(route_set) else [route_set]:
        if not _is_delegate(root):
            yield from (_to_sidecars(db, root) if key == MESH else _to_gateway(db, root, key) for key in root.parents)


def _is_delegate(route_set: RouteSet) -> bool:
    return isinstance(route_set, VirtualService) and route_set.is_delegate


def _on_port_80(services: Iterable[Service]) -> list[tuple[None, bool]]:
    ports = (service.port(80) for service in services)
    return [(None, True)] if any(port and not port.protocol.is_opaque for port in ports) else []


_ON_PORT_80 = (
    Index(SERVICES, lambda service: _on_port_80([service])),
    Index(SERVICE_ENTRIES, lambda entry: _on_port_80(entry.services)),
)


@query
def _is_80_open(db: Database) -> bool:
    return any(db.find(index, None) for index in _ON_PORT_80)


def _check_mesh_host(db: Database, routes: VirtualService, host: str, report: Report) -> None:
    scope = home_scope(routes.meta, routes.visibility)
    if host == "*":
        hint = "name the hosts, or list only Gateways under gateways"
        report.add(Code.NO_EFFECT, _HOSTS, "sidecars do not apply rules to the host *", hint)
    elif service := resolve(db, scope, host):
        named = service_at(db, scope, host) or service
        unlisted = [port.number for port in service.ports if not (port.protocol.is_opaque or named.port(port.number))]
        if routes.http and service.host not in routes.hosts and (ports := [str(n) for n in unlisted if n != 80]):
            message = f"{host} is another name for {service.host}, whose rules apply on port {', '.join(ports)}"
            report.add(Code.NO_EFFECT, _HOSTS, message, f"list the ports in {named.meta.key}")
    elif (meant := service_spelt(db, host, routes.meta.namespace)) and meant.host != host:
        report.add(Code.NO_EFFECT, _HOSTS, f"sidecars do not apply these rules to {host}", f"write {meant.host}")
    elif source_of(host, "").name and host.endswith(routes.meta.naming.cluster_domain):
        report_missing_host(db, scope, host, _HOSTS, report)
    elif routes.http and not any(namespaces_defining(db, own) for own in routes.hosts) and not _is_80_open(db):
        message = f"no Service has {host}, and none has HTTP on port 80, where sidecars would apply these rules"
        hint = f"add a ServiceEntry for {host}"
        report.add(Code.NO_EFFECT, _HOSTS, message, hint, [any_of(SERVICE), any_of(SERVICE_ENTRY)])


@query
def _missing_gateway_hint(db: Database, key: ObjectKey) -> str:
    otherwise, heading = "write NAMESPACE/NAME for one in another namespace", f"the Gateways in {key.namespace} are"
    return hints.choices(key.name, db.find(_GATEWAY_NAMES, key.namespace), heading, otherwise)


def _check_gateway(db: Database, routes: VirtualService, binding: Binding, report: Report) -> None:
    key = binding.gateway
    if _gateway_scopes(db, key) is None:
        hint = (
            _missing_gateway_hint(db, key)
            if key.namespace == routes.meta.namespace
            else f"kubectl get gateways.{key.group} -A lists those that exist"
        )
        report.add(Code.MISSING_GATEWAY, _GATEWAYS, f"there is no {key}", hint, [key])
    elif not binding.ports:
        report.add(
            Code.NO_EFFECT,
            _HOSTS,
            f"no server of {key} admits these hosts from this namespace",
            f"add {routes.meta.namespace}/HOST to the hosts of one of its servers",
        )
    elif binding.scopes and not any(routes.visibility.includes(scope.namespace) for scope in binding.scopes):
        namespace = binding.scopes[0].namespace
        message = f"the pods of {key} are in {namespace}, to which this is not exported"
        report.add(Code.NO_EFFECT, ("spec", "exportTo"), message, f"add {namespace}")


class _SectionCheck:
    def __init__(
        self, db: Database, routes: VirtualService, bound: list[Binding], section: Section, report: Report
    ) -> None:
        self._db, self._routes, self._bound, self._section, self._report = db, routes, bound, section, report
        self._is_unused = self._is_dead(bound, MatchContext())

    def _is_dead(self, bound: list[Binding], context: MatchContext) -> bool:
        has_no_port = (binding.is_known and not binding.ports_in(self._section, context) for binding in bound)
        return bool(bound) and all(has_no_port)

    def _port_hint(self, bound: list[Binding]) -> str:
        ports = sorted({port for binding in bound for port in binding.ports_in(self._section, MatchContext())})
        return "leave out port" + (f", or use {hints.listed(map(str, ports))}" if ports else "")

    def rule(self, source: FieldRef, contexts: Sequence[MatchContext]) -> None:
        if self._is_unused:
            message = f"these hosts have no port or server that {self._section} rules apply to"
            hint = "the protocol decides: http for HTTP and gRPC, tls for TLS that passes through, tcp for the rest"
            self._report.add(Code.NO_EFFECT, ("spec", self._section), message, hint)
            return
        for number, context in enumerate(contexts):
            path = source.at("match", number).path
            bound = [binding for binding in self._bound if binding.is_in(context)]
            if namespace := context.source_namespace:
                names.check_namespace(
                    self._db, namespace, (*path, "sourceNamespace"), "it matches nobody", self._report
                )
            if context.gateways and not bound and not self._routes.is_delegate:
                message = "none of these is among the VirtualService's own gateways"
                self._report.add(Code.NO_EFFECT, (*path, "gateways"), message, "add it to spec.gateways")
            elif context.port and self._is_dead(bound, context):
                message = f"no {self._section} traffic for these hosts arrives on port {context.port}"
                self._report.add(Code.NO_EFFECT, (*path, "port"), message, self._port_hint(bound))

    def destinations(self, contexts: Sequence[MatchContext], destinations: Iterable[Destination], cost: str) -> None:
        reached = [(binding, context) for context in contexts for binding in self._bound if binding.is_in(context)]
        ports = {port for binding, context in reached for port in binding.ports_in(self._section, context)}
        scopes = dict.fromkeys(scope for binding, context in reached for scope in binding.scopes_in(context))
        own = home_scope(self._routes.meta, self._routes.visibility)
        for to in destinations:
            check_destination(self._db, scopes or [own], to, ports, cost, self._report)


def _check_sni_hosts(db: Database, routes: VirtualService, rule: ConnectionRule, report: Report) -> None:
    for match in rule.matches:
        parents = match.context.gateways or routes.parents
        named = (key for key in routes.parents if key in parents and MESH not in parents)
        gateways = [key for key in named if _passes_tls_through(db, key)]
        for sni in match.server_names:
            near = (server for key in gateways for server in _servers_near(db, key, (sni,)))
            servers = (server for server in near if server.traffic is Traffic.PASSTHROUGH)
            admitted = (host for server in servers for host in server.admitted(routes.meta.namespace, (sni,)))
            if gateways and not any(map(is_valid_sni, admitted)):
                message = f"no PASSTHROUGH server admits the TLS name {sni} from this namespace"
                report.add(Code.NO_EFFECT, rule.source.path, message, "add it to the server's hosts")


@query
def _reads_tokens(db: Database, scope: Scope) -> bool:
    return any(policy.rules for policy in authentications_for(db, scope.namespace, scope.labels))


def _check_claims(db: Database, rule: HttpRule, bound: list[Binding], report: Report) -> None:
    """A token has claims only once a RequestAuthentication has verified it."""
    for match in (match for match in rule.matches if match.reads_claims):
        gateways = (binding for binding in bound if binding.gateway != MESH and binding.is_in(match.context))
        for key, scope in ((binding.gateway, scope) for binding in gateways for scope in binding.scopes):
            if not _reads_tokens(db, scope):
                message = f"no RequestAuthentication selects the pods of {key}, so no request there has claims"
                hint = f"add one for the token's issuer in {scope.namespace}, with the Gateway's selector"
                absent = [any_of(REQUEST_AUTHENTICATION, scope.namespace)]
                report.add(Code.NO_EFFECT, rule.source.at("match", match.position).path, message, hint, absent)


def check(db: Database, routes: VirtualService, report: Report) -> None:
    bound = list(bindings(db, routes))
    for binding in bound:
        if binding.gateway == MESH:
            for host in routes.hosts:
                _check_mesh_host(db, routes, host, report)
        elif not routes.is_delegate:
            _check_gateway(db, routes, binding, report)
    http, tcp, tls = (_SectionCheck(db, routes, bound, section, report) for section in ("http", "tcp", "tls"))
    for rule in routes.http:
        contexts = [match.context for match in rule.matches]
        http.rule(rule.source, contexts)
        _check_claims(db, rule, bound, report)
        http.destinations(contexts, rule.destinations, "its requests are answered 503")
        http.destinations(contexts, rule.options.mirrors or (), "nothing is mirrored there")
    for section, rules in ((tcp, routes.tcp), (tls, routes.tls)):
        for connection_rule in rules:
            contexts = [match.context for match in connection_rule.matches]
            section.rule(connection_rule.source, contexts)
            section.destinations(contexts, connection_rule.destinations, "its connections are closed")
    for connection_rule in routes.tls:
        _check_sni_hosts(db, routes, connection_rule, report)
