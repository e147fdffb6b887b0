"""Envoy's matchers of strings, headers, addresses and metadata."""

import functools
import ipaddress
from collections.abc import Mapping
from typing import Any

import re2
from envoy.config.core.v3 import address_pb2
from envoy.config.route.v3 import route_components_pb2
from envoy.type.matcher.v3 import metadata_pb2, string_pb2, value_pb2

from meshctl.tools.trace.flow import Http

# What filters have noted about a request, by the filter's name.
Metadata = Mapping[str, object]


@functools.lru_cache(maxsize=4096)
def regex(pattern: str) -> Any:
    """Envoy matches byte by byte."""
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
    """Of a header that is sent several times, any one value may match."""
    values = http.values(matcher.name)
    if matcher.HasField("present_match"):
        return bool(values) != matcher.invert_match
    if not (values or matcher.treat_missing_header_as_empty):
        return False
    return any(string_matches(matcher.string_match, each) for each in values or [""]) != matcher.invert_match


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
            return isinstance(value, list) and any(_value_matches(matcher.list_match.one_of, each) for each in value)
        case "or_match":
            return any(_value_matches(each, value) for each in matcher.or_match.value_matchers)
        case _:
            return value is not None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def is_in_block(block: address_pb2.CidrRange, address: str) -> bool:
    network = ipaddress.ip_network(f"{block.address_prefix}/{block.prefix_len.value}", strict=False)
    return is_address(address) and ipaddress.ip_address(address) in network
