"""Which virtual host and which route take a request."""

from typing import NamedTuple

from envoy.config.route.v3 import route_components_pb2, route_pb2
from envoy.type.matcher.v3 import string_pb2

from controlplane.config.diagnostics import FieldPath
from controlplane.model.balancer import PathMatch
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


def _path_demand(match: route_components_pb2.RouteMatch) -> str:
    within = match.path_separated_prefix
    return f'be within "{within}"' if within else matchers.demand(_path_matcher(match))


def _path_matches(match: route_components_pb2.RouteMatch, path: str) -> bool:
    within = match.path_separated_prefix
    return (
        PathMatch("segments", within).matches(path) if within else matchers.string_matches(_path_matcher(match), path)
    )


def _header_demand(header: route_components_pb2.HeaderMatcher) -> str:
    demand = "be set" if header.present_match else matchers.demand(header.string_match)
    return f"must not {demand}" if header.invert_match else f"must {demand}"


def _parameter_demand(parameter: route_components_pb2.QueryParameterMatcher) -> str:
    return "must be set" if parameter.present_match else f"must {matchers.demand(parameter.string_match)}"


def conditions(match: route_components_pb2.RouteMatch) -> str:
    found = [] if match.prefix == "/" else [f"the path must {_path_demand(match)}"]
    found += [f"{matchers.header_label(each.name)} {_header_demand(each)}" for each in match.headers]
    found += [f"the parameter {each.name} {_parameter_demand(each)}" for each in match.query_parameters]
    found += [f"{matchers.metadata_label(each)} must match" for each in match.dynamic_metadata]
    return ", and ".join(found)


def why_missed(match: route_components_pb2.RouteMatch, http: Http, metadata: matchers.Metadata) -> Miss | None:
    if not _path_matches(match, http.bare_path):
        return Miss(("uri",), f"{matchers.fact('the path', http.bare_path)}, and must {_path_demand(match)}")
    for header in match.headers:
        if not matchers.header_matches(header, http):
            section = "withoutHeaders" if header.invert_match else "headers"
            field = (header.name[1:],) if header.name.startswith(":") else (section, header.name)
            found = matchers.fact(matchers.header_label(header.name), http.header(header.name))
            return Miss(field, f"{found}, and {_header_demand(header)}")
    for parameter in match.query_parameters:
        value = http.parameter(parameter.name)
        if value is None or not (parameter.present_match or matchers.string_matches(parameter.string_match, value)):
            found = matchers.fact(f"the parameter {parameter.name}", value)
            return Miss(("queryParams", parameter.name), f"{found}, and {_parameter_demand(parameter)}")
    for claim in match.dynamic_metadata:
        if not matchers.metadata_matches(claim, metadata):
            found = matchers.fact(matchers.metadata_label(claim), matchers.metadata_value(claim, metadata))
            return Miss(("withoutHeaders" if claim.invert else "headers",), found)
    return None
