"""The words for what a route matches and does."""

import functools
from collections.abc import Iterator, Sequence

from envoy.config.route.v3.route_components_pb2 import Route, RouteMatch, WeightedCluster
from envoy.extensions.filters.http.fault.v3.fault_pb2 import HTTPFault

from controlplane.model.route import Retries
from controlplane.model.words import percentages, request_match, retry_policy
from controlplane.render.filters.faults import FAULT_FILTER
from meshctl.inputs.rendered import request_match_of, retries_of, unpacked
from meshctl.tools.diff.fields import NONE, shown
from meshctl.tools.diff.sides import Names
from meshctl.tools.diff.wording import Term

_Term = Term[Route]
_Target = WeightedCluster.ClusterWeight


def match_words(match: RouteMatch) -> str:
    return request_match(request_match_of(match))


def usual_route(route: Route) -> Route:
    """What need not be said of a route when it is described whole."""
    usual = Route(name=route.name, match=route.match)
    if route.HasField("route"):
        usual.route.timeout.SetInParent()
        policy = route.route.retry_policy
        if (policy.retry_on, policy.num_retries.value) == (",".join(Retries().conditions), Retries().attempts):
            usual.route.retry_policy.CopyFrom(policy)
            for name in ("per_try_timeout", "retry_back_off"):
                usual.route.retry_policy.ClearField(name)
    return usual


def route_terms(names: Names, within: str) -> Sequence[_Term]:
    action = r"^(route\.cluster|route\.weighted_clusters|redirect|direct_response\.status)"
    return (
        _Term("", action, functools.partial(_action, names, within)),
        _Term("mirrors", r"^route\.request_mirror_policies", functools.partial(_mirrors, names, within)),
        *_TERMS,
    )


def _action(names: Names, within: str, route: Route) -> str:
    match route.WhichOneof("action"):
        case "direct_response":
            return f"answers {route.direct_response.status}"
        case "redirect":
            to = route.redirect
            scheme, port = to.scheme_redirect and f"{to.scheme_redirect}://", to.port_redirect or ""
            path = to.path_redirect or (to.prefix_rewrite and f"{to.prefix_rewrite}...")
            target = f"{scheme}{to.host_redirect or 'HOST'}{port and f':{port}'}{path or '/PATH'}"
            return f"redirects to {target} with {(301, 302, 303, 307, 308)[to.response_code]}"
    if route.route.cluster:
        return percentages([(names.cluster(route.route.cluster, within), 1)])
    targets = route.route.weighted_clusters.clusters
    return (
        percentages([(names.cluster(each.name, within) + _own_edits(each), each.weight.value) for each in targets])
        or NONE
    )


def _own_edits(target: _Target) -> str:
    edits = {f"{direction} headers": _header_edits(direction, target) for direction in ("request", "response")}
    edits["host rewrite"] = target.host_rewrite_literal or NONE
    return "".join(f" ({what} {words})" for what, words in edits.items() if words != NONE)


def _mirrors(names: Names, within: str, route: Route) -> str:
    mirrors = route.route.request_mirror_policies
    copies = (f"{names.cluster(each.cluster, within)} {shown(each.runtime_fraction.default_value)}" for each in mirrors)
    return ", ".join(copies) or NONE


def _fault(route: Route) -> HTTPFault:
    packed = route.typed_per_filter_config.get(FAULT_FILTER)
    return unpacked(packed, HTTPFault) if packed else HTTPFault()


def _delay(route: Route) -> str:
    fault = _fault(route)
    return f"{shown(fault.delay.fixed_delay)} for {shown(fault.delay.percentage)}" if fault.HasField("delay") else NONE


def _abort(route: Route) -> str:
    fault = _fault(route)
    status = fault.abort.http_status or f"gRPC status {fault.abort.grpc_status}"
    return f"{status} for {shown(fault.abort.percentage)}" if fault.HasField("abort") else NONE


def _header_edits(direction: str, route: Route | _Target) -> str:
    def edits() -> Iterator[str]:
        for each in getattr(route, f"{direction}_headers_to_add"):
            yield f"{'set' if each.append_action else 'add'} {each.header.key}={each.header.value}"
        yield from (f"remove {name}" for name in getattr(route, f"{direction}_headers_to_remove"))

    return ", ".join(edits()) or NONE


def _path_rewrite(route: Route) -> str:
    by_pattern = route.route.regex_rewrite
    if route.route.HasField("regex_rewrite"):
        return f"{by_pattern.pattern.regex} to {by_pattern.substitution}"
    return route.route.prefix_rewrite or NONE


def _affinity(route: Route) -> str:
    def keys() -> Iterator[str]:
        for key in route.route.hash_policy:
            cookie = [key.cookie.name, key.cookie.path, *(f"{one.name}={one.value}" for one in key.cookie.attributes)]
            cookie += [f"for {shown(key.cookie.ttl)}"] if key.cookie.HasField("ttl") else []
            yield {
                "header": f"header {key.header.header_name}",
                "query_parameter": f"query parameter {key.query_parameter.name}",
                "cookie": f"cookie {' '.join(filter(None, cookie))}",
            }.get(key.WhichOneof("policy_specifier") or "", "the caller's address")

    return ", ".join(keys()) or NONE


_TERMS: Sequence[_Term] = (
    _Term("timeout", r"^route\.timeout$", lambda route: shown(route.route.timeout)),
    _Term("retries", r"^route\.retry_policy", lambda route: retry_policy(retries_of(route.route))),
    _Term("delay", r"\.fault\]\.delay", _delay),
    _Term("abort", r"\.fault\]\.abort", _abort),
    _Term("path rewrite", r"^route\.(prefix|regex)_rewrite", _path_rewrite),
    _Term("host rewrite", r"^route\.host_rewrite_literal$"),
    _Term("request headers", r"^request_headers_to_", functools.partial(_header_edits, "request")),
    _Term("response headers", r"^response_headers_to_", functools.partial(_header_edits, "response")),
    _Term("session affinity", r"^route\.hash_policy", _affinity),
    _Term("CORS", r"^typed_per_filter_config\[[^]]*\.cors\]"),
    _Term("body", r"^direct_response\.body", lambda route: repr(route.direct_response.body.inline_bytes[:80])[1:]),
    _Term("body", r"^direct_response\.body.*$"),
    _Term("name", r"^name$", is_minor=True),
)
