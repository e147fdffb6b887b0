"""An HTTP request in a proxy: the route that takes it, and what that route does."""

from collections.abc import Iterator
from functools import partial

from envoy.config.route.v3 import route_pb2
from envoy.config.route.v3.route_components_pb2 import Route, VirtualHost
from envoy.extensions.filters.http.cors.v3 import cors_pb2
from envoy.extensions.filters.http.fault.v3 import fault_pb2
from envoy.extensions.filters.http.set_filter_state.v3 import set_filter_state_pb2
from envoy.type.v3 import percent_pb2
from google.protobuf.duration_pb2 import Duration

from controlplane.config.keys import GATEWAY_API
from controlplane.explain.gateways import implicit_hosts, listener_for, refusal
from controlplane.explain.routes import (
    ExplainedHost,
    default_retries_source,
    explain_gateway_host,
    explain_outbound_host,
)
from controlplane.model import words
from controlplane.model.balancer import one_label_match
from controlplane.model.names import NO_PATH_ROUTE
from controlplane.model.route import TO_HTTPS_ROUTE, normalized
from controlplane.render.connection_manager import path_normalization_of
from controlplane.render.filters.cors import CORS_FILTER
from controlplane.render.filters.faults import FAULT_FILTER
from controlplane.render.routes import REDIRECTS
from meshctl.inputs.rendered import request_match_of, retries_of, unpacked, with_inherited_retries
from meshctl.inputs.rule_fields import rule_part
from meshctl.inputs.source import Source
from meshctl.output.terminal import some
from meshctl.tools.trace import edits, matchers, precedence, reasons
from meshctl.tools.trace.authorization import RbacInput, through_auth_filters
from meshctl.tools.trace.clusters import cluster_step, through_cluster
from meshctl.tools.trace.matchers import Metadata, string_matches
from meshctl.tools.trace.rate_limits import through_request_limits
from meshctl.tools.trace.reasons import loser_steps, match_field, rule_fault, rule_field
from meshctl.tools.trace.request import Flow, Http
from meshctl.tools.trace.result import Hop, Mark, Step, Tail, TraceBranch, answered, ended, failed, forked, percent

_UNKNOWN_HOSTS = ("allow_any", "block_all")


def through_manager(hop: Hop, manager: edits.Manager, flow: Flow, sent: Http, server_name: str) -> Tail:
    if step := matchers.refusal(sent.path, manager.normalize_path.value):
        return ended(flow, step, None if flow.is_http2 and "%00" not in sent.bare_path else 400)
    if not (sent.method in matchers.METHODS or flow.is_http2 or manager.http_protocol_options.allow_custom_methods):
        hint = "use a standard method, or pass the connection through as TCP"
        return ended(flow, Step("protocol", f"a gateway refuses the method {sent.method}", Mark.FAILED, hint=hint), 400)
    path = normalized(sent.path, path_normalization_of(manager))
    http, remote_address = edits.received(manager, flow, sent._replace(path=path))
    is_inline = manager.HasField("route_config")
    found = manager.route_config if is_inline else hop.config.route_table(manager.rds.route_config_name)
    table = found or route_pb2.RouteConfiguration()

    def routed(caller: RbacInput) -> Tail:
        request = caller.http or http
        rest = partial(_routed, hop, table, flow, request, caller.metadata)
        find_route = partial(_route_for, table, request, caller.metadata)
        return through_request_limits(hop, manager.http_filters, caller, find_route, rest)

    tail = through_auth_filters(
        hop, manager.http_filters, RbacInput(flow, server_name, remote_address, http, {}), routed
    )
    return tail if http.path == sent.path else tail.after(Step("path", f"is normalised to {http.path}", Mark.NOTE))


def _routes_of(host: VirtualHost) -> list[Route]:
    """Without their twins for CONNECT, which is never traced."""
    return [route for route in host.routes if not route.match.HasField("connect_matcher")]


def _route_for(table: route_pb2.RouteConfiguration, http: Http, metadata: Metadata) -> Route | None:
    routes = _routes_of(matchers.choose_host(table, http.authority) or VirtualHost())
    return next((route for route in routes if not matchers.why_missed(route.match, http, metadata)), None)


def _routed(hop: Hop, table: route_pb2.RouteConfiguration, flow: Flow, http: Http, metadata: Metadata) -> Tail:
    flow, name = flow._replace(http=http), matchers.without_port(http.authority).lower()
    server = reasons.server_source(hop, flow.port, name) if hop.proxy.is_gateway else ()
    if (host := matchers.choose_host(table, http.authority)) is None:
        known = some(sorted(domain for other in table.virtual_hosts for domain in other.domains)) or "none"
        hint = f"add {name} to the hosts of this server, and of a VirtualService that is bound to it"
        if (claim := listener_for(hop.mesh.db, hop.proxy, flow.port, name)) and claim.listener.is_implicit:
            hint = f"add a rule for {name} to an Ingress, or a defaultBackend"
        elif claim and claim.listener.is_isolated:
            hint = f"attach a route for {name} to a listener whose hostname covers it"
        step = Step("host", f"route table {table.name} has no host {name}; it has {known}", Mark.FAILED, server, hint)
        explained = _explained(hop, table.name, VirtualHost(), name, flow.port)
        unsent = precedence.unsent_steps(hop.mesh, explained.matches, http)
        return ended(flow, step, 404).after(*loser_steps(hop, explained), *unsent)
    host = with_inherited_retries(host)
    if hop.is_inbound:
        return by_route(hop, host.routes[0], flow, http)
    service = None if hop.proxy.is_gateway else reasons.service_of(hop, host.name.rpartition(":")[0])
    sources = (hop.mesh.source(service.meta.key),) if service else server
    explained = _explained(hop, table.name, host, name, flow.port)
    if (joined := explained.joined_host) is not None:
        sources = reasons.host_sources(hop.mesh, implicit_hosts(hop.mesh.db).get(joined, ()), joined)
    step = Step("host", f"{host.name} in route table {table.name}", sources=sources)
    if host.name in _UNKNOWN_HOSTS:
        why = reasons.unknown_destination(hop, flow, is_refused=host.routes[0].HasField("direct_response"))
        if why.mark is Mark.FAILED:
            return ended(flow, why, host.routes[0].direct_response.status).after(step)
        flow = flow._replace(is_to_meshed_pod=flow.address in hop.config.pod_addresses(flow.port, is_http=True))
        return by_route(hop, host.routes[0], flow, http).after(step, why)
    return _by_rules(hop, host, explained, flow, http, metadata).after(step)


def _explained(hop: Hop, table: str, host: VirtualHost, asked_for: str, port: int) -> ExplainedHost:
    if hop.proxy.is_gateway:
        return explain_gateway_host(hop.mesh.db, hop.proxy, hop.caller, table, "".join(host.domains[:1]), asked_for)
    name, _, number = host.name.rpartition(":")
    return explain_outbound_host(hop.mesh.db, hop.proxy, hop.caller, table, name, int(number) if name else port)


def _by_rules(
    hop: Hop, host: VirtualHost, explained: ExplainedHost, flow: Flow, http: Http, metadata: Metadata
) -> Tail:
    unsent, steps = reasons.UnsentRules(hop, explained), list(loser_steps(hop, explained))
    by_host = implicit_hosts(hop.mesh.db) if hop.proxy.is_gateway else {}
    named = one_label_match(matchers.without_port(http.authority).lower(), by_host)
    steps += reasons.lost_paths(hop.mesh, by_host.get(named, ()), named, http.bare_path)
    steps += precedence.unsent_steps(hop.mesh, explained.matches, http)
    routes, misses = _routes_of(host), list[tuple[str, Step]]()
    for route, written in zip(routes, explained.rules or [None] * len(routes), strict=True):
        miss, hop = matchers.why_missed(route.match, http, metadata), hop._replace(rule=written and written.rule)
        if route.name == NO_PATH_ROUTE and not written:
            if miss:
                continue
            break
        if route.name == TO_HTTPS_ROUTE and not written:
            if miss:
                continue
            location, name = edits.location(route.match, route.redirect, http), matchers.without_port(http.authority)
            sources = reasons.server_source(hop, flow.port, name.lower(), "tls", "httpsRedirect")
            return ended(flow, Step("redirect", f"to {location}", sources=sources), 301, location=location)
        steps += unsent.before(hop.rule)
        if miss:
            sources = match_field(hop, written.match, *miss.field) if written else ()
            step = Step("rule", miss.reason, Mark.MISSED, sources)
            if written and written.owner.group == GATEWAY_API:
                misses.append((written.match.request.path.text, step))
            else:
                steps.append(step)
            continue
        steps += precedence.nearest_misses(misses, http.bare_path)
        if written:
            match = request_match_of(route.match)
            is_catch_all = words.request_match(match) == words.ANY_REQUEST
            sources = rule_field(hop) if is_catch_all else match_field(hop, written.match)
            if winner := next((own for own in explained.matches if own.is_for(written)), None):
                steps += precedence.outranked_steps(hop.mesh, explained.matches, winner, http)
                sources = match_field(hop, written.match)
            steps.append(Step("rule", matchers.matched(match), sources=sources))
        elif route.HasField("route"):
            steps.append(Step("rule", "no VirtualService applies, so the default route does"))
        return by_route(hop, route, flow, http).after(*steps)
    if (joined := explained.joined_host) is not None:
        return ended(flow, reasons.no_path(hop.mesh, by_host.get(joined, ()), joined), 404).after(*steps)
    steps += precedence.nearest_misses(misses, http.bare_path)
    claim = listener_for(hop.mesh.db, hop.proxy, flow.port, "".join(host.domains[:1])) if hop.proxy.is_gateway else None
    if misses or (claim and claim.listener.is_isolated and not routes):
        hint = "widen a match, or add a rule that has none" if misses else "attach a route for this host to it"
        sources = hop.mesh.sources(claim and claim.listener.source())
        return failed(flow, "rule", "no rule matches", hint, sources, 404).after(*steps)
    sources = hop.mesh.sources(*unsent.lists)
    hint = "widen a match, or end the rules with one that has none" if sources else "bind a VirtualService to this host"
    failure = Step("rule", "no rule matches", Mark.FAILED, sources, hint)
    return ended(flow, failure, 404).after(*steps, *unsent.remaining())


def _seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9


def _share(percentage: percent_pb2.FractionalPercent) -> float:
    return percentage.numerator / 1e6


def by_route(hop: Hop, route: Route, flow: Flow, http: Http) -> Tail:
    configs = route.typed_per_filter_config
    if CORS_FILTER in configs and http.is_preflight and route.HasField("route"):  # Not for redirects and answers.
        cors = unpacked(configs[CORS_FILTER], cors_pb2.CorsPolicy)
        origins = ("*", http.header("origin") or "")
        is_allowed = any(
            string_matches(allowed, origin) for allowed in cors.allow_origin_string_match for origin in origins
        )
        if is_allowed or not cors.forward_not_matching_preflights.value:
            text = f"the proxy answers the preflight, and {'allows' if is_allowed else 'does not allow'} the origin"
            return ended(flow, Step("cors", text, sources=rule_field(hop, "corsPolicy")), 200)
    if FAULT_FILTER not in configs:
        return _action(hop, route, flow, http)
    return _delayed(hop, route, unpacked(configs[FAULT_FILTER], fault_pb2.HTTPFault), flow, http)


def _delayed(hop: Hop, route: Route, fault: fault_pb2.HTTPFault, flow: Flow, http: Http) -> Tail:
    seconds, share = _seconds(fault.delay.fixed_delay), _share(fault.delay.percentage)
    sources = rule_field(hop, "fault", "delay")
    delayed = f"delayed by {words.duration(fault.delay.fixed_delay.ToNanoseconds())}"
    if share and seconds >= flow.time_left:
        step = Step("timeout", "the delay outlasts the caller's timeout", Mark.FAILED, sources, "shorten the delay")
        late = TraceBranch(Step("fault", delayed), share, ended(flow, step, 504))
        return forked(
            [late, TraceBranch(Step("fault", "not delayed"), 1 - share, _aborted(hop, route, fault, flow, http))]
        )
    tail = _aborted(hop, route, fault, flow._replace(time_left=flow.time_left - (seconds if share == 1 else 0)), http)
    return tail.after(Step("fault", f"{percent(share)} {delayed}", sources=sources)) if share else tail


def _aborted(hop: Hop, route: Route, fault: fault_pb2.HTTPFault, flow: Flow, http: Http) -> Tail:
    if not (share := _share(fault.abort.percentage)):
        return _action(hop, route, flow, http)
    status = fault.abort.http_status
    text = f"aborted with {status}" if status else f"aborted with gRPC status {fault.abort.grpc_status}"
    step = Step("fault", text, Mark.FAILED, rule_field(hop, "fault", "abort"), "remove the fault to let it through")
    aborted = ended(flow, step, status or 200)
    if share == 1:
        return aborted
    passed = TraceBranch(Step("fault", "not aborted"), 1 - share, _action(hop, route, flow, http))
    return forked([TraceBranch(step, share, aborted._replace(steps=())), passed])


def _action(hop: Hop, route: Route, flow: Flow, http: Http) -> Tail:
    if route.HasField("redirect"):
        location = edits.location(route.match, route.redirect, http)
        name = route.redirect.RedirectResponseCode.Name(route.redirect.response_code)
        status = next(number for number, code in REDIRECTS.items() if code == name)
        step = Step("redirect", f"to {location}", sources=rule_field(hop, "redirect"))
        return ended(flow, step, status, location=location)
    if route.HasField("direct_response"):
        status, rule = route.direct_response.status, rule_field(hop)
        if (sources := rule_field(hop, "directResponse")) and (status != 500 or not rule_fault(hop, sources)):
            return ended(flow, Step("answer", f"the proxy answers {status} itself", sources=sources), status)
        text = route.direct_response.body.inline_bytes.decode(errors="replace").strip()
        hint = "ask for the same name in TLS as in the Host header"
        if hop.rule:
            rule = rule or hop.mesh.sources(hop.rule.source)
            hint = refusal(hop.mesh.db, rule[0].key) or rule_fault(hop, rule)
        return failed(flow, "answer", text, hint, rule, status)
    action = route.route
    flow = flow._replace(time_left=min(flow.time_left, _seconds(action.timeout) or flow.time_left))
    targets = action.weighted_clusters.clusters or [edits.WeightedCluster(name=action.cluster, weight={"value": 1})]
    branches = [_to_target(hop, route, position, target, flow, http) for position, target in enumerate(targets)]
    tail = branches[0].tail if hop.is_inbound else forked(branches).after(*_settings(hop, route))
    return answered(tail, 503)


def _to_target(
    hop: Hop, route: Route, position: int, target: edits.WeightedCluster, flow: Flow, http: Http
) -> TraceBranch:
    sent, sources = edits.forwarded(route, target, http), _destination_source(hop, position)
    for config in target.typed_per_filter_config.values():  # The cluster looks up the request's host, at this port.
        port = unpacked(config, set_filter_state_pb2.Config).on_request_headers[-1].format_string.text_format_source
        flow = flow._replace(port=int(port.inline_string))
    tail = through_cluster(hop, target.name, flow._replace(http=sent), sources, retries=route.route.retry_policy)
    if route.route.cluster_not_found_response_code == route.route.INTERNAL_SERVER_ERROR:
        tail = tail if hop.config.cluster(target.name) else answered(tail, 500)
    if (sent.authority, sent.path) != (http.authority, http.path):
        tail = tail.after(Step("rewrite", f"to {sent.authority}{sent.path}", sources=rule_field(hop, "rewrite")))
    if changed := sorted({name for name, _ in set(sent.headers) ^ set(http.headers)}):
        tail = tail.after(Step("headers", f"changed: {', '.join(changed)}", sources=rule_field(hop, "headers")))
    return TraceBranch(cluster_step(hop, target.name, sources), target.weight.value, tail)


def _destination_source(hop: Hop, position: int) -> tuple[Source, ...]:
    if hop.rule is None:
        return ()
    path = [to.path for to in hop.rule.destinations if to.weight][position]  # The others are not rendered.
    source = hop.mesh.source(hop.rule.source.key, *(path[:-1] if path[-1] == "destination" else path))
    return (reasons.backend_source(hop.mesh, source),)


def _retries_sources(hop: Hop, route: Route) -> tuple[Source, ...]:
    if rule := hop.rule and hop.rule.option_source("retries"):
        return rule_part(hop.mesh, rule, "retries")
    is_passed_on = not (hop.rule or route.name == "default" or route.route.HasField("retry_policy"))
    return () if is_passed_on else hop.mesh.sources(default_retries_source(hop.mesh.db))


def _settings(hop: Hop, route: Route) -> Iterator[Step]:
    action, timeout = route.route, route.route.timeout.ToNanoseconds()
    yield Step("timeout", words.duration(timeout) if timeout else "none", sources=rule_field(hop, "timeout"))
    yield Step("retries", words.retry_policy(retries_of(action)), sources=_retries_sources(hop, route))
    for mirror in action.request_mirror_policies:
        text = f"{percent(_share(mirror.runtime_fraction.default_value))} copied to {mirror.cluster}"
        yield Step("mirror", text, sources=rule_field(hop, "mirror") or rule_field(hop, "mirrors"))
