"""Which virtual host and which route take a request."""

from typing import NamedTuple

from envoy.config.route.v3 import route_components_pb2, route_pb2
from envoy.type.matcher.v3 import string_pb2

from controlplane.config.diagnostics import FieldPath
from controlplane.model import words
from controlplane.model.balancer import PathMatch
from controlplane.model.route import RequestMatch
from meshctl.inputs.rendered import request_match_of, text_match_of
from meshctl.tools.trace import matchers
from meshctl.tools.trace.flow import Http


class Miss(NamedTuple):
    """`field` is that of a VirtualService's match."""

    field: FieldPath
    reason: str


def without_port(authority: str) -> str:
    host, colon, port = authority.rpartition(":")
    return host if colon and port.isdigit() else authority


def choose_host(table: route_pb2.RouteConfiguration, authority: str) -> route_components_pb2.VirtualHost | None:
    name = (without_port(authority) if table.ignore_port_in_host_matching else authority).lower()
    hosts = {domain.lower(): host for host in table.virtual_hosts for domain in host.domains}
    candidates = (name, *(f"*{name[start:]}" for start in range(1, len(name))), "*")
    return next((hosts[each] for each in candidates if each in hosts), None)


def _path_matcher(match: route_components_pb2.RouteMatch) -> string_pb2.StringMatcher:
    if match.HasField("safe_regex"):
        return string_pb2.StringMatcher(safe_regex=match.safe_regex)
    ignore_case = match.HasField("case_sensitive") and not match.case_sensitive.value
    if match.HasField("path"):
        return string_pb2.StringMatcher(exact=match.path, ignore_case=ignore_case)
    return string_pb2.StringMatcher(prefix=match.prefix, ignore_case=ignore_case)


def _path_matches(match: route_components_pb2.RouteMatch, path: str) -> bool:
    within = match.path_separated_prefix
    return (
        PathMatch("segments", within).matches(path) if within else matchers.string_matches(_path_matcher(match), path)
    )


def matched(match: RequestMatch) -> str:
    return "matches every request" if match == RequestMatch() else f"matches: {words.request_match(match)}"


def why_missed(match: route_components_pb2.RouteMatch, http: Http, metadata: matchers.Metadata) -> Miss | None:
    if not _path_matches(match, http.bare_path):
        found = matchers.fact("the path", http.bare_path)
        return Miss(("uri",), f"{found}, and {words.requirement(request_match_of(match).path)}")
    for header in match.headers:
        if not matchers.header_matches(header, http):
            section = "withoutHeaders" if header.invert_match else "headers"
            field = (header.name[1:],) if header.name.startswith(":") else (section, header.name)
            found = matchers.fact(matchers.header_label(header.name), http.header(header.name))
            return Miss(
                field, f"{found}, and {words.requirement(text_match_of(header.string_match), header.invert_match)}"
            )
    for parameter in match.query_parameters:
        value = http.parameter(parameter.name)
        if value is None or not (parameter.present_match or matchers.string_matches(parameter.string_match, value)):
            found = matchers.fact(f"the parameter {parameter.name}", value)
            wanted = words.requirement(text_match_of(parameter.string_match))
            return Miss(("queryParams", parameter.name), f"{found}, and {wanted}")
    for claim in match.dynamic_metadata:
        if not matchers.metadata_matches(claim, metadata):
            found = matchers.fact(matchers.metadata_label(claim), matchers.metadata_value(claim, metadata))
            return Miss(("withoutHeaders" if claim.invert else "headers",), found)
    return None
