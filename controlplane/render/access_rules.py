"""A policy's rules as the principals and permissions of Envoy's RBAC filters."""

import ipaddress
import re
from collections.abc import Iterable, Iterator

from envoy.config.core.v3 import address_pb2
from envoy.config.rbac.v3 import rbac_pb2
from envoy.config.route.v3 import route_components_pb2
from envoy.type.matcher.v3 import metadata_pb2, path_pb2, regex_pb2, string_pb2, value_pb2

from controlplane.model.access_rule import AccessRules, AllOf, Attribute, Condition, Pattern, is_path_template
from controlplane.model.auth_policy import Action
from controlplane.render.filters.jwt import JWT_FILTER, PAYLOAD_KEY
from controlplane.render.policy_regexes import (
    HIDDEN_DOT_SEGMENT,
    SCHEME,
    any_reading_regex,
    namespace_regex,
    template_regex,
    trust_domain_regex,
)
from controlplane.render.protobuf import uint32

Permission = rbac_pb2.Permission
Principal = rbac_pb2.Principal
_ACTIONS = {"ALLOW": rbac_pb2.RBAC.ALLOW, "AUDIT": rbac_pb2.RBAC.LOG}
_ANY = Pattern("any", "")


def rbac_rules(
    action: Action, rules: AccessRules, trusted_proxies: tuple[Condition, ...] | None = None
) -> rbac_pb2.RBAC:
    trusted = None if trusted_proxies is None else _either(_source((condition,)) for condition in trusted_proxies)
    message = rbac_pb2.RBAC(action=_ACTIONS.get(action, rbac_pb2.RBAC.DENY))
    for rule in rules:
        policy = message.policies[rule.name]
        policy.principals.extend(_source(group, trusted) for group in rule.sources)
        policy.permissions.extend(_operation(group, grants=action == "ALLOW") for group in rule.operations)
    return message


def string_matcher(pattern: Pattern, ignore_case: bool = False) -> string_pb2.StringMatcher:
    match pattern.kind:
        case "any":
            return _regex(r"\C+")
        case "prefix":
            return string_pb2.StringMatcher(prefix=pattern.text, ignore_case=ignore_case)
        case "suffix":
            return string_pb2.StringMatcher(suffix=pattern.text, ignore_case=ignore_case)
        case "exact":
            return string_pb2.StringMatcher(exact=pattern.text, ignore_case=ignore_case)


def metadata_matcher(
    filter_name: str, path: Iterable[str], value: value_pb2.ValueMatcher
) -> metadata_pb2.MetadataMatcher:
    segments = [metadata_pb2.MetadataMatcher.PathSegment(key=key) for key in path]
    return metadata_pb2.MetadataMatcher(filter=filter_name, path=segments, value=value)


def _regex(text: str) -> string_pb2.StringMatcher:
    return string_pb2.StringMatcher(safe_regex=regex_pb2.RegexMatcher(regex=text))


def _cidr_range(text: str) -> address_pb2.CidrRange:
    block = ipaddress.ip_network(text)
    return address_pb2.CidrRange(address_prefix=str(block.network_address), prefix_len=uint32(block.prefixlen))


def _header(name: str, value: str, ignore_case: bool = False) -> route_components_pb2.HeaderMatcher:
    if value == "*":
        return route_components_pb2.HeaderMatcher(name=name, present_match=True)
    return route_components_pb2.HeaderMatcher(name=name, string_match=string_matcher(Pattern.of(value), ignore_case))


def _text(pattern: Pattern) -> value_pb2.ValueMatcher:
    return value_pb2.ValueMatcher(string_match=string_matcher(pattern))


def _list_holding(pattern: Pattern) -> value_pb2.ValueMatcher:
    return value_pb2.ValueMatcher(list_match=value_pb2.ListMatcher(one_of=_text(pattern)))


def _either(principals: Iterable[Principal]) -> Principal:
    ids = list(principals)
    return Principal(or_ids=Principal.Set(ids=ids)) if ids else Principal(not_id=Principal(any=True))


def _both(one: Principal, other: Principal) -> Principal:
    return Principal(and_ids=Principal.Set(ids=[one, other]))


def _source(conditions: AllOf, trusted_proxy: Principal | None = None) -> Principal:
    required = []
    for condition in conditions:
        any_value = _either(principal for value in condition.values for principal in _principals(condition, value))
        if condition.attribute is Attribute.REMOTE_IP and trusted_proxy:
            by_peer = _either(Principal(direct_remote_ip=_cidr_range(value)) for value in condition.values)
            any_value = _either([_both(trusted_proxy, any_value), _both(Principal(not_id=trusted_proxy), by_peer)])
        required.append(Principal(not_id=any_value) if condition.is_negated else any_value)
    return Principal(and_ids=Principal.Set(ids=required)) if required else Principal(any=True)


def _principals(condition: Condition, value: str) -> list[Principal]:
    match condition.attribute:
        case Attribute.SOURCE_IP:
            return [Principal(direct_remote_ip=_cidr_range(value))]
        case Attribute.REMOTE_IP:
            return [Principal(remote_ip=_cidr_range(value))]
        case Attribute.HEADER:
            return [Principal(header=_header(condition.name[0], value))]
        case Attribute.CLAIM:
            return [_claim(condition.name, form(Pattern.of(value))) for form in (_text, _list_holding)]
        case Attribute.REQUEST_PRINCIPAL:
            pairs = _issuers_and_subjects(Pattern.of(value))
            return [_both(_claim(["iss"], _text(issuer)), _claim(["sub"], _text(subject))) for issuer, subject in pairs]
        case _:
            return [Principal(authenticated=Principal.Authenticated(principal_name=_peer(condition.attribute, value)))]


def _peer(attribute: Attribute, value: str) -> string_pb2.StringMatcher:
    if attribute is Attribute.NAMESPACE:
        return _regex(f"{SCHEME}[^/]+{namespace_regex(value)}")
    if attribute is Attribute.TRUST_DOMAIN:
        return _regex(f"{trust_domain_regex(value)}.*")
    kind, text = Pattern.of(value)
    if kind == "any":
        return string_matcher(_ANY)
    return _regex(f"{SCHEME}.*{re.escape(text)}") if kind == "suffix" else string_matcher(Pattern(kind, SCHEME + text))


def _claim(path: Iterable[str], value: value_pb2.ValueMatcher) -> Principal:
    return Principal(metadata=metadata_matcher(JWT_FILTER, (PAYLOAD_KEY, *path), value))


def _issuers_and_subjects(pattern: Pattern) -> Iterator[tuple[Pattern, Pattern]]:
    """Every way to read `ISSUER/SUBJECT`, for both halves may hold slashes."""
    kind, text = pattern
    # `ISSUER/*` is about that issuer alone, not those whose URLs lie under it. Likewise `*/SUBJECT`.
    if kind == "any" or (kind == "prefix" and not text.endswith("/")):
        yield pattern, _ANY
    if kind == "suffix" and not text.startswith("/"):
        yield _ANY, pattern
    for slash in re.finditer("/", text):
        issuer, subject = text[: slash.start()], text[slash.end() :]
        if kind == "suffix":
            yield Pattern.of(f"*{issuer}"), Pattern("exact", subject)
        elif kind == "prefix":
            yield Pattern("exact", issuer), Pattern("prefix", subject) if subject else _ANY
        else:
            yield Pattern("exact", issuer), Pattern("exact", subject)


def _operation(conditions: AllOf, grants: bool) -> Permission:
    required = []
    for condition in conditions:
        match_allows = grants != condition.is_negated
        if condition.attribute is Attribute.PATH:
            any_value = _paths(condition.values, match_allows)
        elif condition.attribute is Attribute.HOST and not match_allows:
            any_value = _any_of(map(_host_on_any_port, condition.values))
        else:
            any_value = _any_of(_permission(condition, value) for value in condition.values)
        required.append(Permission(not_rule=any_value) if condition.is_negated else any_value)
    return Permission(and_rules=Permission.Set(rules=required)) if required else Permission(any=True)


def _any_of(permissions: Iterable[Permission]) -> Permission:
    return Permission(or_rules=Permission.Set(rules=permissions))


def _permission(condition: Condition, value: str) -> Permission:
    match condition.attribute:
        case Attribute.DESTINATION_IP:
            return Permission(destination_ip=_cidr_range(value))
        case Attribute.PORT:
            return Permission(destination_port=int(value))
        case Attribute.SNI:
            return Permission(requested_server_name=string_matcher(Pattern.of(value)))
        case Attribute.HOST:
            return Permission(header=_header(":authority", value, ignore_case=True))
        case Attribute.METHOD:
            return Permission(header=_header(":method", value))
        case _:
            is_list = value.startswith("[") and value.endswith("]")
            wanted = _list_holding(Pattern.of(value[1:-1])) if is_list else _text(Pattern.of(value))
            return Permission(metadata=metadata_matcher(condition.name[0], condition.name[1:], wanted))


def _host_on_any_port(value: str) -> Permission:
    """Matches the host with any port or a final dot, since routing takes those for the same host."""
    kind, text = Pattern.of(value).without_port
    start = r"\C*" if kind in ("any", "suffix") else ""
    end = r"\C*" if kind == "prefix" else r"\.?(:\C*)?"
    regex = f"(?i){start}{re.escape(text)}{end}"
    return Permission(header=route_components_pb2.HeaderMatcher(name=":authority", string_match=_regex(regex)))


def _path(matcher: string_pb2.StringMatcher) -> Permission:
    return Permission(url_path=path_pb2.PathMatcher(path=matcher))


def _path_as_written(path: str) -> Permission:
    return _path(_regex(template_regex(path)) if is_path_template(path) else string_matcher(Pattern.of(path)))


def _paths(paths: tuple[str, ...], match_allows: bool) -> Permission:
    """Matches any of the paths. One that applications read in different ways is read in the way that denies."""
    if "*" in paths:
        return Permission(any=True)
    could_be_any_path = _path(_regex(HIDDEN_DOT_SEGMENT))
    if not match_allows:
        return _any_of([*(_path(_regex(any_reading_regex(path))) for path in paths), could_be_any_path])
    both = [_any_of(map(_path_as_written, paths)), Permission(not_rule=could_be_any_path)]
    return Permission(and_rules=Permission.Set(rules=both))
