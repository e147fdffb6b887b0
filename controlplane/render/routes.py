"""Route tables (RDS). Virtual hosts are encoded one by one, and a table is a join of their bytes."""

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from envoy.config.core.v3 import base_pb2
from envoy.config.route.v3 import route_components_pb2, route_pb2
from envoy.extensions.retry.host.previous_hosts.v3 import previous_hosts_pb2
from envoy.extensions.retry.priority.previous_priorities.v3 import previous_priorities_config_pb2

from controlplane.model import route as model
from controlplane.model.cluster import HashKey
from controlplane.model.formats import header_format
from controlplane.model.names import INVALID_BACKEND
from controlplane.render.filters.filter_state import PEER_ADDRESS
from controlplane.render.http_filters import route_configs, weighted_cluster_configs
from controlplane.render.matches import route_match
from controlplane.render.parts import Parts, fragments, nested
from controlplane.render.protobuf import FALSE, FOREVER, duration, encode, fractional_percent, pack, uint32
from controlplane.xds.resources import RDS, Fragment, Resource

# Envoy finds an extension by its type. The name is short because it stands in nearly every route.
_AVOID_PREVIOUS_HOSTS = route_components_pb2.RetryPolicy.RetryHostPredicate(
    name="previous_hosts", typed_config=pack(previous_hosts_pb2.PreviousHostsPredicate())
)
_AVOID_PREVIOUS_LOCALITIES = route_components_pb2.RetryPolicy.RetryPriority(
    name="envoy.retry_priorities.previous_priorities",
    typed_config=pack(previous_priorities_config_pb2.PreviousPrioritiesConfig(update_frequency=2)),
)
_NO_EDITS = model.Headers()
REDIRECTS = {
    301: "MOVED_PERMANENTLY",
    302: "FOUND",
    303: "SEE_OTHER",
    307: "TEMPORARY_REDIRECT",
    308: "PERMANENT_REDIRECT",
}


def route_table(name: str, *hosts: model.VirtualHost) -> route_pb2.RouteConfiguration:
    return route_pb2.RouteConfiguration(
        name=name, virtual_hosts=map(_virtual_host, hosts), validate_clusters=FALSE, ignore_port_in_host_matching=True
    )


class _Retrying(NamedTuple):
    retries: model.Retries | None
    is_sticky: bool
    tells_attempt_count: bool


class EncodedRoutes(NamedTuple):
    """Routes as fields of a virtual host, with how those that forward are retried."""

    fragment: Fragment
    retrying: tuple[_Retrying, ...]

    @classmethod
    def of(cls, routes: Sequence[model.Route], inherits_retries: bool) -> "EncodedRoutes":
        message = route_components_pb2.VirtualHost(routes=(_route(route, inherits_retries) for route in routes))
        return cls(Fragment.of(encode(message)), _two_of_each(_retrying(routes)))

    @classmethod
    def joining(cls, parts: Sequence["EncodedRoutes"]) -> "EncodedRoutes":
        retrying = [retrying for part in parts for retrying in part.retrying]
        return cls(Fragment.joining([part.fragment for part in parts]), _two_of_each(retrying))


def _two_of_each(retrying: Sequence[_Retrying]) -> tuple[_Retrying, ...]:
    """A host asks only whether several routes agree."""
    return tuple(dict.fromkeys(retrying)) * min(len(retrying), 2)


def virtual_host_bytes(host: model.VirtualHost | None) -> bytes:
    """The virtual host encoded as a field of a route table."""
    return encode(route_pb2.RouteConfiguration(virtual_hosts=[_virtual_host(host)])) if host else b""


def joined_virtual_host(host: model.VirtualHost, routes: Callable[[bool], Sequence[EncodedRoutes]]) -> Fragment:
    """The same, for a host whose routes are encoded apart. `routes` is told whether they inherit its retry policy."""
    shared = _shared_by([retrying for part in routes(True) for retrying in part.retrying])
    encoded = [part.fragment for part in routes(shared.HasField("retry_policy"))]
    parts: Parts = [encode(_virtual_host(host)), *encoded, encode(shared)]
    return Fragment.joining(fragments(nested(route_pb2.RouteConfiguration.VIRTUAL_HOSTS_FIELD_NUMBER, parts)))


def route_table_resource(name: str, hosts: Iterable[Fragment], by_port: bool = False) -> Resource:
    table = route_table(name)
    table.max_direct_response_body_size_bytes.value = model.MAX_BODY_BYTES
    table.ignore_port_in_host_matching = not by_port
    return Resource.joining(RDS, name, [Fragment.of(encode(table)), *hosts])


def _virtual_host(host: model.VirtualHost) -> route_components_pb2.VirtualHost:
    message = _shared_by(_retrying(host.routes))
    inherits_retries = message.HasField("retry_policy")
    message.name = host.name
    message.domains.extend(host.domains)
    message.routes.extend([_route(route, inherits_retries) for route in host.routes])
    if host.passes_connect:
        for_any = (at for at, route in enumerate(host.routes) if route.match.matches_everything)
        if (position := next(for_any, None)) is not None and message.routes[position].HasField("route"):
            message.routes.append(for_connect(message.routes[position]))
    return message


def for_connect(route: route_components_pb2.Route) -> route_components_pb2.Route:
    """The route's twin for CONNECT, which is passed on as it is, with no path to rewrite and no copy to send."""
    twin = copy.deepcopy(route)
    twin.match.connect_matcher.SetInParent()
    twin.route.upgrade_configs.add(upgrade_type="CONNECT")
    for name in ("prefix_rewrite", "regex_rewrite", "host_rewrite_specifier", "request_mirror_policies"):
        twin.route.ClearField(name)
    return twin


def _retrying(routes: Iterable[model.Route]) -> tuple[_Retrying, ...]:
    forwards = (route.action for route in routes if isinstance(route.action, model.Forward))
    return tuple(_Retrying(each.retries, bool(each.hash_keys), each.tells_attempt_count) for each in forwards)


def _shared_by(retrying: Sequence[_Retrying]) -> route_components_pb2.VirtualHost:
    """What a host holds for its routes. At each push, Envoy validates and hashes every copy of a retry policy."""
    is_shared = len(retrying) > 1 and retrying.count(retrying[0]) == len(retrying)
    return route_components_pb2.VirtualHost(
        retry_policy=_retry_policy(retrying[0].retries, retrying[0].is_sticky) if is_shared else None,
        include_request_attempt_count=any(route.tells_attempt_count for route in retrying),
    )


def _route(route: model.Route, inherits_retries: bool) -> route_components_pb2.Route:
    message = route_components_pb2.Route(name=route.name, match=route_match(route.match), stat_prefix=route.stat_prefix)
    if isinstance(route.action, model.Respond):
        message.direct_response.status = route.action.status
        if body := route.action.body:
            message.direct_response.body.inline_bytes = body.encode() if isinstance(body, str) else body
    elif isinstance(route.action, model.Redirect):
        message.redirect.CopyFrom(_redirect(route.action))
    else:
        message.route.CopyFrom(_forward(route.action, inherits_retries))
        _set_rewrite(message.route, route.action.rewrite or model.Rewrite(), route.headers.authority)
    _set_header_edits(message, route.headers)
    for name, config in route_configs(route):
        message.typed_per_filter_config[name].CopyFrom(config)
    if route.origin:
        message.metadata.filter_metadata["istio"]["config"] = route.origin  # Where istioctl looks for it too.
    return message


def _redirect(redirect: model.Redirect) -> route_components_pb2.RedirectAction:
    action = route_components_pb2.RedirectAction(
        response_code=REDIRECTS[redirect.status],
        scheme_redirect=redirect.scheme or None,
        host_redirect=redirect.authority,
        port_redirect=redirect.port,
        path_redirect=redirect.path or None,
        prefix_rewrite=redirect.prefix or None,
    )
    if redirect.pattern:
        action.regex_rewrite.pattern.regex, action.regex_rewrite.substitution = redirect.pattern, redirect.prefix
    return action


def _set_rewrite(action: route_components_pb2.RouteAction, rewrite: model.Rewrite, host_header: str) -> None:
    if rewrite.pattern:
        action.regex_rewrite.pattern.regex, action.regex_rewrite.substitution = rewrite.pattern, rewrite.path
    else:
        action.prefix_rewrite = rewrite.path
    if authority := rewrite.authority or host_header:
        action.host_rewrite_literal = authority


def _mirror(mirror: model.Mirror) -> route_components_pb2.RouteAction.RequestMirrorPolicy:
    policy = route_components_pb2.RouteAction.RequestMirrorPolicy(
        cluster=mirror.cluster, trace_sampled=FALSE, disable_shadow_host_suffix_append=True
    )
    policy.runtime_fraction.default_value.CopyFrom(fractional_percent(mirror.percent))
    return policy


def _is_plain(target: model.WeightedCluster) -> bool:
    """Whether it has none of the settings that only an entry of `weighted_clusters` can hold."""
    return target.headers == _NO_EDITS and not weighted_cluster_configs(target)


def _forward(forward: model.Forward, inherits_retries: bool) -> route_components_pb2.RouteAction:
    action = route_components_pb2.RouteAction(
        timeout=duration(forward.timeout) or FOREVER,
        retry_policy=None if inherits_retries else _retry_policy(forward.retries, bool(forward.hash_keys)),
        hash_policy=map(_hash_policy, forward.hash_keys),
        request_mirror_policies=map(_mirror, forward.mirrors),
        append_x_forwarded_host=forward.tells_original_host,
    )
    if any(target.cluster == INVALID_BACKEND for target in forward.targets):
        action.cluster_not_found_response_code = action.INTERNAL_SERVER_ERROR
    if len(forward.targets) == 1 and _is_plain(forward.targets[0]):
        action.cluster = forward.targets[0].cluster
        return action
    for target in forward.targets:
        entry = action.weighted_clusters.clusters.add(name=target.cluster, weight=uint32(target.weight))
        _set_header_edits(entry, target.headers)
        if target.headers.authority:
            entry.host_rewrite_literal = target.headers.authority
        for name, config in weighted_cluster_configs(target):
            entry.typed_per_filter_config[name].CopyFrom(config)
    return action


@functools.lru_cache(maxsize=16)  # Nearly all routes have the default.
def _retry_policy(retries: model.Retries | None, is_sticky: bool) -> route_components_pb2.RetryPolicy | None:
    if retries is None:
        return None
    conditions = dict.fromkeys((*retries.conditions, *(["retriable-status-codes"] if retries.statuses else [])))
    policy = route_components_pb2.RetryPolicy(
        retry_on=",".join(conditions),
        num_retries=uint32(retries.attempts),
        retriable_status_codes=retries.statuses,
        per_try_timeout=duration(retries.per_try_timeout),
    )
    if retries.backoff:
        policy.retry_back_off.base_interval.FromNanoseconds(retries.backoff)
    if retries.avoids_previous_hosts(is_sticky):
        policy.retry_host_predicate.append(_AVOID_PREVIOUS_HOSTS)
        policy.host_selection_retry_max_attempts = 5
    if retries.in_other_localities:
        policy.retry_priority.CopyFrom(_AVOID_PREVIOUS_LOCALITIES)
    return policy


def _hash_policy(key: HashKey) -> route_components_pb2.RouteAction.HashPolicy:
    policy = route_components_pb2.RouteAction.HashPolicy()
    match key.source:
        case "peer":
            policy.filter_state.key = PEER_ADDRESS
        case "source-ip":
            policy.connection_properties.source_ip = True
        case "header":
            policy.header.header_name = key.name
        case "query":
            policy.query_parameter.name = key.name
        case "cookie":
            policy.cookie.CopyFrom(policy.Cookie(name=key.name, path=key.cookie_path, ttl=duration(key.cookie_ttl)))
            for name, value in key.cookie_attributes:
                policy.cookie.attributes.add(name=name, value=value)
    return policy


def _header(name: str, value: str, replace: bool) -> base_pb2.HeaderValueOption:
    option = base_pb2.HeaderValueOption
    return option(
        header=base_pb2.HeaderValue(key=name, value=header_format(value)),
        append_action=option.OVERWRITE_IF_EXISTS_OR_ADD if replace else option.APPEND_IF_EXISTS_OR_ADD,
        keep_empty_value=not value,
    )


def _additions(edits: model.HeaderEdits) -> list[base_pb2.HeaderValueOption]:
    return [_header(*pair, replace=True) for pair in edits.set] + [_header(*pair, replace=False) for pair in edits.add]


def _set_header_edits(
    message: route_components_pb2.Route | route_components_pb2.WeightedCluster.ClusterWeight, headers: model.Headers
) -> None:
    if headers == _NO_EDITS:  # As on nearly every route.
        return
    message.request_headers_to_add.extend(_additions(headers.request))
    message.request_headers_to_remove.extend(headers.request.remove)
    message.response_headers_to_add.extend(_additions(headers.response))
    message.response_headers_to_remove.extend(headers.response.remove)
