"""Envoy's matchers: of strings, headers, addresses and metadata, and of virtual hosts and routes."""

import functools
import ipaddress
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import re2
from envoy.config.core.v3 import address_pb2
from envoy.config.route.v3 import route_components_pb2, route_pb2
from envoy.type.matcher.v3 import metadata_pb2, string_pb2, value_pb2

from controlplane.config.diagnostics import FieldPath
from controlplane.model import words
from controlplane.model.balancer import PathMatch
from controlplane.model.names import is_address
from controlplane.model.route import RequestMatch
from meshctl.inputs.rendered import request_match_of, text_match_of
from meshctl.tools.trace.request import Http
from meshctl.tools.trace.result import Mark, Step

# What filters have noted about a request, by the filter's name.
Metadata = Mapping[str, object]


@functools.lru_cache(maxsize=4096)
def regex(pattern: str) -> Any:
    """The compiled pattern, which matches byte by byte as Envoy does."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    return re2.compile(pattern.encode(), options)


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def string_matches(matcher: string_pb2.StringMatcher, text: str) -> bool:
    kind = matcher.WhichOneof("match_pattern")
    if kind == "safe_regex":
        return regex(matcher.safe_regex.regex).fullmatch(as_bytes(text)) is not None
    wanted, found = as_bytes(getattr(matcher, kind)), as_bytes(text)
    if matcher.ignore_case:
        wanted, found = wanted.lower(), found.lower()
    return {"exact": found == wanted, "prefix": found.startswith(wanted), "suffix": found.endswith(wanted)}[kind]


def header_matches(matcher: route_components_pb2.HeaderMatcher, http: Http) -> bool:
    """Whether it matches. Of a header that is sent several times, any one value may match."""
    values = http.values(matcher.name)
    if matcher.HasField("present_match"):
        return bool(values) != matcher.invert_match
    if not (values or matcher.treat_missing_header_as_empty):
        return False
    return any(string_matches(matcher.string_match, value) for value in values or [""]) != matcher.invert_match


def header_label(name: str) -> str:
    return f"the {name[1:]}" if name.startswith(":") else f"the header {name}"


def fact(label: str, value: object) -> str:
    if value is None:
        return f"{label} is not set"
    is_credential = label.endswith(("authorization", "cookie", "access_token"))  # Traces end up in CI logs.
    return f"{label} is set" if is_credential else f'{label} is "{value!s:.200}"'


def metadata_value(matcher: metadata_pb2.MetadataMatcher, metadata: Metadata) -> object:
    value = metadata.get(matcher.filter)
    for segment in matcher.path:
        value = value.get(segment.key) if isinstance(value, dict) else None
    return value


def metadata_label(matcher: metadata_pb2.MetadataMatcher) -> str:
    keys = [segment.key for segment in matcher.path]
    return f"the claim {'.'.join(keys[1:])}" if keys[:1] == ["payload"] else f"{matcher.filter} {'.'.join(keys)}"


def metadata_matches(matcher: metadata_pb2.MetadataMatcher, metadata: Metadata) -> bool:
    return _value_matches(matcher.value, metadata_value(matcher, metadata)) != matcher.invert


def _value_matches(matcher: value_pb2.ValueMatcher, value: object) -> bool:
    match matcher.WhichOneof("match_pattern"):
        case "string_match":
            return isinstance(value, str) and string_matches(matcher.string_match, value)
        case "list_match":
            return isinstance(value, list) and any(_value_matches(matcher.list_match.one_of, item) for item in value)
        case "or_match":
            return any(_value_matches(option, value) for option in matcher.or_match.value_matchers)
        case _:
            return value is not None


def is_in_block(block: address_pb2.CidrRange, address: str) -> bool:
    network = ipaddress.ip_network(f"{block.address_prefix}/{block.prefix_len.value}", strict=False)
    return is_address(address) and ipaddress.ip_address(address) in network


# The methods that Envoy's parser of HTTP/1 knows.
METHODS = frozenset(
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PURGE LINK UNLINK SOURCE ACL BIND CHECKOUT COPY LOCK MERGE "
    "MKACTIVITY MKCALENDAR MKCOL MOVE M-SEARCH NOTIFY PROPFIND PROPPATCH REBIND REPORT SEARCH SUBSCRIBE UNBIND UNLOCK "
    "UNSUBSCRIBE".split()
)


class Miss(NamedTuple):
    """Why a route does not match. `field` is that of a VirtualService's match."""

    field: FieldPath
    reason: str


def without_port(authority: str) -> str:
    host, colon, port = authority.rpartition(":")
    return host if colon and port.isdigit() else authority


def choose_host(table: route_pb2.RouteConfiguration, authority: str) -> route_components_pb2.VirtualHost | None:
    name = (without_port(authority) if table.ignore_port_in_host_matching else authority).lower()
    hosts = {domain.lower(): host for host in table.virtual_hosts for domain in host.domains}
    candidates = (name, *(f"*{name[start:]}" for start in range(1, len(name))), "*")
    return next((hosts[domain] for domain in candidates if domain in hosts), None)


def _path_matcher(match: route_components_pb2.RouteMatch) -> string_pb2.StringMatcher:
    if match.HasField("safe_regex"):
        return string_pb2.StringMatcher(safe_regex=match.safe_regex)
    ignore_case = match.HasField("case_sensitive") and not match.case_sensitive.value
    if match.HasField("path"):
        return string_pb2.StringMatcher(exact=match.path, ignore_case=ignore_case)
    return string_pb2.StringMatcher(prefix=match.prefix, ignore_case=ignore_case)


def _path_matches(match: route_components_pb2.RouteMatch, path: str) -> bool:
    within = match.path_separated_prefix
    return PathMatch("segments", within).matches(path) if within else string_matches(_path_matcher(match), path)


def matched(match: RequestMatch) -> str:
    conditions = words.request_match(match)
    return "matches every request" if conditions == words.ANY_REQUEST else f"matches: {conditions}"


def why_missed(match: route_components_pb2.RouteMatch, http: Http, metadata: Metadata) -> Miss | None:
    if not _path_matches(match, http.bare_path):
        found = fact("the path", http.bare_path)
        return Miss(("uri",), f"{found}, and {words.requirement(request_match_of(match).path)}")
    for header in match.headers:
        if not header_matches(header, http):
            section = "withoutHeaders" if header.invert_match else "headers"
            field = (header.name[1:],) if header.name.startswith(":") else (section, header.name)
            found = fact(header_label(header.name), http.header(header.name))
            return Miss(
                field, f"{found}, and {words.requirement(text_match_of(header.string_match), header.invert_match)}"
            )
    for parameter in match.query_parameters:
        value = http.parameter(parameter.name)
        if value is None or not (parameter.present_match or string_matches(parameter.string_match, value)):
            found = fact(f"the parameter {parameter.name}", value)
            wanted = words.requirement(text_match_of(parameter.string_match))
            return Miss(("queryParams", parameter.name), f"{found}, and {wanted}")
    for claim in match.dynamic_metadata:
        if not metadata_matches(claim, metadata):
            found = fact(metadata_label(claim), metadata_value(claim, metadata))
            return Miss(("withoutHeaders" if claim.invert else "headers",), found)
    return None


def refusal(path: str, is_normalised: bool) -> Step | None:
    """Why Envoy refuses a path before routing. A client cannot send the last two, but an earlier proxy can."""
    if is_normalised and "%00" in path.partition("?")[0]:
        text, hint = "has %00 in it", "leave that out"
    elif not path.startswith("/"):
        text, hint = "does not start with a slash", "correct the rewrite"
    elif not re.fullmatch('[!"$-~]+', path):
        text = "has a character that needed escaping"
        hint = "set forwardOriginalToken: where Envoy takes a token out of the query, it decodes the rest"
    else:
        return None
    return Step("path", f"Envoy refuses it, as it {text}", Mark.FAILED, hint=hint)
