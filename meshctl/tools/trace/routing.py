"""An HTTP request in a proxy, up to the route that takes it."""

from envoy.config.route.v3 import route_components_pb2, route_pb2

from controlplane.model.balancer import matching_ingress_host
from controlplane.model.paths import normalized
from controlplane.model.route import RequestMatch
from controlplane.translate.frontends.ingress.hosts import NO_PATH, ingress_hosts
from meshctl.inputs.rendered import origin_of, request_match_of
from meshctl.output.words import some
from meshctl.tools.trace import edits, ingresses, paths, reasons, routes
from meshctl.tools.trace.actions import by_route
from meshctl.tools.trace.flow import Flow, Http
from meshctl.tools.trace.guard import through_guard
from meshctl.tools.trace.legs import Hop, Leg, ended
from meshctl.tools.trace.matchers import Metadata
from meshctl.tools.trace.rbac import Caller
from meshctl.tools.trace.result import Mark, Step
from meshctl.tools.trace.written_rules import Unrendered, match_field, rule_field, unused_rules

VirtualHost = route_components_pb2.VirtualHost
_UNKNOWN_HOSTS = ("allow_any", "block_all")


def through_manager(hop: Hop, manager: edits.Manager, flow: Flow, sent: Http, server_name: str) -> Leg:
    if step := paths.refusal(sent.path):
        return ended(flow, step, None if flow.is_http2 and "%00" not in sent.bare_path else 400)
    http, remote_address = edits.received(manager, flow, sent._replace(path=normalized(sent.path)))
    is_inline = manager.HasField("route_config")
    table = manager.route_config if is_inline else hop.config.route_table(manager.rds.route_config_name)

    def routed(caller: Caller) -> Leg:
        return _routed(hop, table or route_pb2.RouteConfiguration(), flow, caller.http or http, caller.metadata)

    leg = through_guard(hop, manager.http_filters, Caller(flow, server_name, remote_address, http, {}), routed)
    return leg if http.path == sent.path else leg.after(Step("path", f"is normalised to {http.path}", Mark.NOTE))


def _routed(hop: Hop, table: route_pb2.RouteConfiguration, flow: Flow, http: Http, metadata: Metadata) -> Leg:
    flow, name = flow._replace(http=http), routes.without_port(http.authority).lower()
    server = reasons.server_source(hop, flow.port, name) if hop.proxy.is_gateway else ()
    if (host := routes.choose_host(table, http.authority)) is None:
        known = some(sorted(domain for each in table.virtual_hosts for domain in each.domains)) or "none"
        hint = f"add {name} to the hosts of this server, and of a VirtualService that is bound to it"
        if (claim := reasons.gateway_claim(hop, flow.port, name)) and claim.member.is_ingress:
            hint = f"add a rule for {name} to an Ingress, or a defaultBackend"
        step = Step("host", f"route table {table.name} has no host {name}; it has {known}", Mark.FAILED, server, hint)
        return ended(flow, step, 404).after(*unused_rules(hop, name, flow.port, ()))
    if hop.is_inbound:
        return by_route(hop, host.routes[0], flow, http)
    service = None if hop.proxy.is_gateway else reasons.service_of(hop, host.name.rpartition(":")[0])
    sources = (hop.mesh.source(service.meta.key),) if service else server
    served = ingresses.host_served(hop, table.name, host.domains[0], name) if hop.proxy.is_gateway else None
    if served is not None:
        sources = ingresses.host_sources(hop.mesh, ingresses.on_gateway(hop.mesh, served), served)
    step = Step("host", f"{host.name} in route table {table.name}", sources=sources)
    if host.require_tls and http.scheme != "https":
        location = f"https://{http.authority}{http.path}"
        sources = reasons.server_source(hop, flow.port, name, "tls", "httpsRedirect")
        return ended(flow, Step("redirect", f"to {location}", sources=sources), 301, location=location).after(step)
    if host.name in _UNKNOWN_HOSTS:
        why = reasons.unknown_destination(hop, flow, is_refused=host.routes[0].HasField("direct_response"))
        if why.mark is Mark.FAILED:
            return ended(flow, why, host.routes[0].direct_response.status).after(step)
        flow = flow._replace(is_to_meshed_pod=flow.address in hop.config.pod_addresses(flow.port, is_http=True))
        return by_route(hop, host.routes[0], flow, http).after(step, why)
    return _by_rules(hop, host, served, flow, http, metadata).after(step)


def _by_rules(hop: Hop, host: VirtualHost, served: str | None, flow: Flow, http: Http, metadata: Metadata) -> Leg:
    """`served` is the host as Ingresses name it, if it is theirs."""
    name, _, port = host.name.rpartition(":")
    number = int(port) if port.isdigit() else flow.port
    unrendered = Unrendered(hop, host.routes, number)
    asked_for = routes.without_port(http.authority).lower() if hop.proxy.is_gateway else name
    owners = [] if served is None else ingresses.on_gateway(hop.mesh, served)
    steps = list(unused_rules(hop, asked_for, number, owners or unrendered.keys))
    if hop.proxy.is_gateway:
        named = matching_ingress_host(asked_for, ingress_hosts(hop.mesh.db))
        steps += ingresses.lost_paths(hop.mesh, ingresses.on_gateway(hop.mesh, named), named, http.bare_path)
    for route in host.routes:
        miss = routes.why_missed(route.match, http, metadata)
        if route.name == NO_PATH.name and not origin_of(route):
            if miss:
                continue
            break
        steps += unrendered.before(route)
        if miss:
            steps.append(Step("rule", miss.reason, Mark.MISSED, match_field(hop, route, *miss.field)))
            continue
        if origin_of(route):
            match = request_match_of(route.match)
            sources = rule_field(hop, route) if match == RequestMatch() else match_field(hop, route)
            steps.append(Step("rule", routes.matched(match), sources=sources))
        elif route.HasField("route"):
            steps.append(Step("rule", "no VirtualService applies, so the default route does"))
        return by_route(hop, route, flow, http).after(*steps)
    if served is not None:
        return ended(flow, ingresses.no_path(hop.mesh, owners, served), 404).after(*steps)
    sources = tuple(hop.mesh.source(key, "spec", "http") for key in unrendered.keys)
    hint = "widen a match, or end the rules with one that has none" if sources else "bind a VirtualService to this host"
    failure = Step("rule", "no rule matches", Mark.FAILED, sources, hint)
    return ended(flow, failure, 404).after(*steps, *unrendered.remaining())
