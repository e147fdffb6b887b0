"""What a route does with a request: CORS, faults, and then an answer or the clusters."""

from collections.abc import Iterator

from envoy.config.route.v3 import route_components_pb2
from envoy.extensions.filters.http.cors.v3 import cors_pb2
from envoy.extensions.filters.http.fault.v3 import fault_pb2
from envoy.extensions.filters.http.set_filter_state.v3 import set_filter_state_pb2
from envoy.type.v3 import percent_pb2
from google.protobuf.duration_pb2 import Duration

from controlplane.model import words
from controlplane.render.filters.cors import CORS_FILTER
from controlplane.render.filters.faults import FAULT_FILTER
from controlplane.render.routes import REDIRECTS
from meshctl.inputs.raw import at, list_at
from meshctl.inputs.rendered import retries_of, rule_of, unpacked
from meshctl.inputs.source import Source
from meshctl.tools.trace import edits
from meshctl.tools.trace.flow import Flow, Http
from meshctl.tools.trace.ingresses import backend_source, restriction
from meshctl.tools.trace.legs import Branch, Hop, Leg, answered, ended, forked, percent
from meshctl.tools.trace.matchers import string_matches
from meshctl.tools.trace.result import Mark, Step
from meshctl.tools.trace.upstream import cluster_step, through_cluster
from meshctl.tools.trace.written_rules import rule_fault, rule_field

Route = route_components_pb2.Route


def _seconds(duration: Duration) -> float:
    return duration.ToNanoseconds() / 1e9


def _share(percentage: percent_pb2.FractionalPercent) -> float:
    return percentage.numerator / 1e6


def by_route(hop: Hop, route: Route, flow: Flow, http: Http) -> Leg:
    configs = route.typed_per_filter_config
    if CORS_FILTER in configs and http.is_preflight and route.HasField("route"):  # Not for redirects and answers.
        cors = unpacked(configs[CORS_FILTER], cors_pb2.CorsPolicy)
        origins = ("*", http.header("origin") or "")
        is_allowed = any(string_matches(each, origin) for each in cors.allow_origin_string_match for origin in origins)
        if is_allowed or not cors.forward_not_matching_preflights.value:
            text = f"the proxy answers the preflight, and {'allows' if is_allowed else 'does not allow'} the origin"
            return ended(flow, Step("cors", text, sources=rule_field(hop, route, "corsPolicy")), 200)
    if FAULT_FILTER not in configs:
        return _action(hop, route, flow, http)
    return _delayed(hop, route, unpacked(configs[FAULT_FILTER], fault_pb2.HTTPFault), flow, http)


def _delayed(hop: Hop, route: Route, fault: fault_pb2.HTTPFault, flow: Flow, http: Http) -> Leg:
    seconds, share = _seconds(fault.delay.fixed_delay), _share(fault.delay.percentage)
    sources = rule_field(hop, route, "fault", "delay")
    delayed = f"delayed by {words.duration(fault.delay.fixed_delay.ToNanoseconds())}"
    if share and seconds >= flow.patience:
        step = Step("timeout", "the delay outlasts the caller's timeout", Mark.FAILED, sources, "shorten the delay")
        late = Branch(Step("fault", delayed), share, ended(flow, step, 504))
        return forked([late, Branch(Step("fault", "not delayed"), 1 - share, _aborted(hop, route, fault, flow, http))])
    leg = _aborted(hop, route, fault, flow._replace(patience=flow.patience - (seconds if share == 1 else 0)), http)
    return leg.after(Step("fault", f"{percent(share)} {delayed}", sources=sources)) if share else leg


def _aborted(hop: Hop, route: Route, fault: fault_pb2.HTTPFault, flow: Flow, http: Http) -> Leg:
    if not (share := _share(fault.abort.percentage)):
        return _action(hop, route, flow, http)
    status = fault.abort.http_status
    text = f"aborted with {status}" if status else f"aborted with gRPC status {fault.abort.grpc_status}"
    step = Step(
        "fault", text, Mark.FAILED, rule_field(hop, route, "fault", "abort"), "remove the fault to let it through"
    )
    aborted = ended(flow, step, status or 200)
    if share == 1:
        return aborted
    passed = Branch(Step("fault", "not aborted"), 1 - share, _action(hop, route, flow, http))
    return forked([Branch(step, share, aborted._replace(steps=())), passed])


def _action(hop: Hop, route: Route, flow: Flow, http: Http) -> Leg:
    if route.HasField("redirect"):
        location = edits.location(route.match, route.redirect, http)
        name = route.redirect.RedirectResponseCode.Name(route.redirect.response_code)
        status = next(number for number, each in REDIRECTS.items() if each == name)
        step = Step("redirect", f"to {location}", sources=rule_field(hop, route, "redirect"))
        return ended(flow, step, status, location=location)
    if route.HasField("direct_response"):
        status, rule = route.direct_response.status, rule_field(hop, route)
        if (sources := rule_field(hop, route, "directResponse")) and (status != 500 or not rule_fault(hop, sources)):
            return ended(flow, Step("answer", f"the proxy answers {status} itself", sources=sources), status)
        text = route.direct_response.body.inline_bytes.decode(errors="replace").strip()
        hint = "ask for the same name in TLS as in the Host header"
        if rule:
            hint = restriction(hop.mesh, rule[0].key) or rule_fault(hop, rule)
        return ended(flow, Step("answer", text, Mark.FAILED, rule, hint), status)
    action = route.route
    flow = flow._replace(patience=min(flow.patience, _seconds(action.timeout) or flow.patience))
    targets = action.weighted_clusters.clusters or [edits.WeightedCluster(name=action.cluster, weight={"value": 1})]
    branches = [_to_target(hop, route, position, target, flow, http) for position, target in enumerate(targets)]
    leg = branches[0].leg if hop.is_inbound else forked(branches).after(*_settings(hop, route))
    return answered(leg, 503)


def _to_target(hop: Hop, route: Route, position: int, target: edits.WeightedCluster, flow: Flow, http: Http) -> Branch:
    sent, sources = edits.forwarded(route, target, http), _destination_source(hop, route, position)
    for config in target.typed_per_filter_config.values():  # The cluster looks up the request's host, at this port.
        port = unpacked(config, set_filter_state_pb2.Config).on_request_headers[-1].format_string.text_format_source
        flow = flow._replace(port=int(port.inline_string))
    leg = through_cluster(hop, target.name, flow._replace(http=sent), sources, retries=route.route.retry_policy)
    if (sent.authority, sent.path) != (http.authority, http.path):
        leg = leg.after(Step("rewrite", f"to {sent.authority}{sent.path}", sources=rule_field(hop, route, "rewrite")))
    if changed := sorted({name for name, _ in set(sent.headers) ^ set(http.headers)}):
        leg = leg.after(Step("headers", f"changed: {', '.join(changed)}", sources=rule_field(hop, route, "headers")))
    return Branch(cluster_step(hop, target.name, sources), target.weight.value, leg)


def _destination_source(hop: Hop, route: Route, position: int) -> tuple[Source, ...]:
    """Destinations with no weight are not rendered."""
    if (rule := rule_of(route)) is None:
        return tuple(backend_source(hop.mesh, each) for each in rule_field(hop, route))
    written = list_at(at(hop.mesh.raw(rule[0]), "spec", "http", rule[1]), "route")
    weighted = [number for number, each in enumerate(written) if at(each, "weight") or len(written) == 1]
    return rule_field(hop, route, "route", weighted[position]) if position < len(weighted) else ()


def _settings(hop: Hop, route: Route) -> Iterator[Step]:
    action, timeout = route.route, route.route.timeout.ToNanoseconds()
    yield Step("timeout", words.duration(timeout) if timeout else "none", sources=rule_field(hop, route, "timeout"))
    yield Step("retries", words.retry_policy(retries_of(action)), sources=rule_field(hop, route, "retries"))
    for mirror in action.request_mirror_policies:
        text = f"{percent(_share(mirror.runtime_fraction.default_value))} copied to {mirror.cluster}"
        yield Step("mirror", text, sources=rule_field(hop, route, "mirror") or rule_field(hop, route, "mirrors"))
