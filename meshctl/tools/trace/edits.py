"""What Envoy changes in a request."""

import re

from envoy.config.route.v3 import route_components_pb2
from envoy.extensions.filters.http.header_mutation.v3.header_mutation_pb2 import HeaderMutation
from envoy.extensions.filters.network.http_connection_manager.v3 import http_connection_manager_pb2
from envoy.type.matcher.v3.regex_pb2 import RegexMatchAndSubstitute

from controlplane.model.names import CLIENT_ADDRESS_HEADER, is_address
from meshctl.tools.trace.matchers import as_bytes, regex, string_matches, without_port
from meshctl.tools.trace.request import Flow, Http

Manager = http_connection_manager_pb2.HttpConnectionManager
Route = route_components_pb2.Route
WeightedCluster = route_components_pb2.WeightedCluster.ClusterWeight
_FORWARDED_FOR, _FORWARDED_PROTO = "x-forwarded-for", "x-forwarded-proto"
# Other variables depend on the moment or the connection, and stay as they are written.
_FROM_REQUEST = re.compile(r"%%|%(?:REQ|REQUEST_HEADER)\(([^)?]+)(?:\?([^)]+))?\)(?::([0-9]+))?%")


def received(manager: Manager, flow: Flow, http: Http) -> tuple[Http, str]:
    """The request as filters see it, and the address that is taken for its client's."""
    is_edge, trusted = manager.use_remote_address.value, manager.xff_num_trusted_hops
    forwarded = [address.strip() for address in (http.header(_FORWARDED_FOR) or "").split(",")]
    distance = trusted if is_edge else trusted + 1
    claimed = forwarded[-distance] if 0 < distance <= len(forwarded) else ""
    if manager.original_ip_detection_extensions:
        claimed = http.header(CLIENT_ADDRESS_HEADER) or ""
    client = claimed if is_address(claimed) else flow.source
    if manager.strip_trailing_host_dot:
        http = http._replace(authority=re.sub(r"\.(:[0-9]*)?$", r"\1", http.authority))
    if is_edge:
        http = http.adding(_FORWARDED_FOR, flow.source).setting(CLIENT_ADDRESS_HEADER, client)
    if (is_edge and not trusted) or http.header(_FORWARDED_PROTO) is None:
        http = http.setting(_FORWARDED_PROTO, "https" if flow.session else "http")
    return http, client


def mutated(config: HeaderMutation, http: Http) -> Http:
    for mutation in config.mutations.request_mutations:
        for name, _ in http.headers:
            if string_matches(mutation.remove_on_match.key_matcher, name):
                http = http.without(name)
    return http


def _with_prefix(match: route_components_pb2.RouteMatch, http: Http, replacement: str) -> str:
    matched = match.prefix if match.HasField("prefix") else match.path_separated_prefix or http.bare_path
    return replacement + http.path[len(matched) :]


def _with_pattern(rewrite: RegexMatchAndSubstitute, http: Http) -> str:
    path = _replaced(rewrite.pattern.regex, rewrite.substitution.encode(), as_bytes(http.bare_path))
    return path.decode(errors="surrogateescape") + http.path[len(http.bare_path) :] if path else http.path


def _with_headers(http: Http, edits: Route | WeightedCluster) -> Http:
    def expanded(found: re.Match[str]) -> str:
        if found[0] == "%%":
            return "%"
        value = original.header(found[1])
        value = original.header(found[2]) if value is None and found[2] else value
        return (value or "")[: int(found[3]) if found[3] else None]

    for name in edits.request_headers_to_remove:
        http = http.without(name)
    original = http
    for option in edits.request_headers_to_add:
        value = _FROM_REQUEST.sub(expanded, option.header.value)
        if value or option.keep_empty_value:
            edit = http.setting if option.append_action == option.OVERWRITE_IF_EXISTS_OR_ADD else http.adding
            http = edit(option.header.key, value)
    return http


def forwarded(route: Route, target: WeightedCluster, http: Http) -> Http:
    action, http = route.route, _with_headers(_with_headers(http, target), route)
    if action.prefix_rewrite:
        http = http._replace(path=_with_prefix(route.match, http, action.prefix_rewrite))
    elif action.HasField("regex_rewrite"):
        http = http._replace(path=_with_pattern(action.regex_rewrite, http))
    if authority := action.host_rewrite_literal or target.host_rewrite_literal:
        if action.append_x_forwarded_host:
            http = http.adding("x-forwarded-host", http.authority)
        http = http._replace(authority=authority)
    return http


def _replaced(pattern: str, substitution: bytes, text: bytes) -> bytes:
    """Substitutes as RE2 does: unlike Python, it takes no empty match right after another."""
    result, end = b"", None
    for found in regex(pattern).finditer(text):
        if found.end() != end:
            result += text[end : found.start()]
            for plain, escaped in re.findall(rb"([^\\]+)|\\(.)", substitution):
                result += found[int(escaped)] or b"" if escaped.isdigit() else plain or escaped
            end = found.end()
    return result + text[end:]


def location(match: route_components_pb2.RouteMatch, redirect: route_components_pb2.RedirectAction, http: Http) -> str:
    scheme, host = redirect.scheme_redirect or http.scheme, redirect.host_redirect or http.authority
    has_old_default = scheme != http.scheme and host.endswith(":443" if http.scheme == "https" else ":80")
    if not redirect.host_redirect and (redirect.port_redirect or has_old_default):
        host = without_port(host)
    path = _with_prefix(match, http, redirect.prefix_rewrite) if redirect.prefix_rewrite else http.path
    if redirect.HasField("regex_rewrite"):
        path = _with_pattern(redirect.regex_rewrite, http)
    if written := redirect.path_redirect:
        path = written if "?" in written else written + http.path[len(http.bare_path) :]
    port = f":{redirect.port_redirect}" if redirect.port_redirect else ""
    return f"{scheme}://{host}{port}{'' if path.startswith('/') else '/'}{path}"
