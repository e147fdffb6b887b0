"""A policy's rules as the principals and permissions of Envoy's RBAC filters, and as regular expressions.

Envoy's CEL knows no addresses, so a block is matched against text such as `1.2.3.4:80` and `[fd00::1]:80`. An identity
is `spiffe://TRUST-DOMAIN/ns/NAMESPACE/sa/ACCOUNT`. The regexes for both are kept small: CEL takes none whose program is
over 100 instructions.
"""

import ipaddress
import re
from collections.abc import Iterable, Iterator

from envoy.config.core.v3 import address_pb2
from envoy.config.rbac.v3 import rbac_pb2
from envoy.config.route.v3 import route_components_pb2
from envoy.type.matcher.v3 import metadata_pb2, path_pb2, regex_pb2, string_pb2, value_pb2

from controlplane.incremental import Database, query
from controlplane.model.access_rule import (
    AccessRule,
    AccessRules,
    AllOf,
    Attribute,
    Condition,
    Pattern,
    is_path_template,
)
from controlplane.model.auth_policy import Action
from controlplane.render.filters.jwt import JWT_FILTER, PAYLOAD_KEY
from controlplane.render.parts import Parts, fragments, nested
from controlplane.render.protobuf import encode
from controlplane.xds.resources import Fragment, field

Permission = rbac_pb2.Permission
Principal = rbac_pb2.Principal
TrustedProxies = tuple[Condition, ...] | None
_ACTIONS = {"ALLOW": rbac_pb2.RBAC.ALLOW, "AUDIT": rbac_pb2.RBAC.LOG}
_ANY = Pattern("any", "")
SCHEME = "spiffe://"

_ANY_GROUP = "[0-9a-f]+"
_NOT_SLASH = "[!-.0-~]"
_ANYTHING = r"\C*"
_SLASH = r"(?:[/\\]|%2[Ff]|%5[Cc])"
_PARAMETERS = "(?:;[^/]*)?"
_OPERATORS = {"{*}": "[^/]+", "{**}": _ANYTHING}

_DOT_SEGMENT = rf"{_SLASH}(?:\.|%2[Ee]){{1,2}}(?:(?:{_SLASH}|;){_ANYTHING})?"
# An escaped letter, digit, NUL or one of `-._~`. Envoy lets none through, unless path normalisation is off.
_NEEDLESS_ESCAPE = rf"(?i:%(?:[46][1-9A-F]|[57][0-9A]|3[0-9]|2[DE]|5F|7E|00)){_ANYTHING}"
# What is still there after normalisation, and could make the path lead anywhere.
_DISGUISED = f"{_ANYTHING}(?:{_DOT_SEGMENT}|{_NEEDLESS_ESCAPE})"


def rbac_rules(db: Database, action: Action, rules: AccessRules, trusted_proxies: TrustedProxies = None) -> Parts:
    """An `RBAC` message. Each rule is encoded once, for all the workloads that have it."""
    parts: list[bytes | Fragment] = [encode(rbac_pb2.RBAC(action=_ACTIONS.get(action, rbac_pb2.RBAC.DENY)))]
    for rule in sorted(rules, key=lambda rule: rule.name):
        parts += _named_policy(db, rule, action == "ALLOW", trusted_proxies)
    return parts


@query
def _encoded_values(_: Database, condition: Condition) -> bytes:
    """The principal that has any of the values. It outlasts a change to the gateways that are trusted."""
    return encode(_either(principal for value in condition.values for principal in _principals(condition, value)))


@query
def _encoded_sources(db: Database, sources: tuple[AllOf, ...], trusted_proxies: TrustedProxies) -> Fragment:
    trusted = None if trusted_proxies is None else _either(_source(db, (each,)) for each in trusted_proxies)
    return Fragment.of(b"".join([field(2, encode(_source(db, group, trusted))) for group in sources]))


@query
def _encoded_operations(_: Database, operations: tuple[AllOf, ...], grants: bool) -> Fragment:
    return Fragment.of(b"".join([field(1, encode(_operation(group, grants))) for group in operations]))


@query
def _named_policy(db: Database, rule: AccessRule, grants: bool, trusted_proxies: TrustedProxies) -> Parts:
    """An entry of `policies`. Workloads that differ in a rule's hosts still share its sources."""
    sources = _encoded_sources(db, rule.sources, trusted_proxies if Attribute.REMOTE_IP in rule.attributes else None)
    policy = nested(2, [_encoded_operations(db, rule.operations, grants), sources])
    return fragments(nested(2, [field(1, rule.name.encode()), *policy]))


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


def _cidr_range(block: str) -> address_pb2.CidrRange:
    """Takes a pod's address, or a block as the parser writes it."""
    address, _, bits = block.partition("/")
    cidr_range = address_pb2.CidrRange(address_prefix=address)
    cidr_range.prefix_len.value = int(bits or (128 if ":" in address else 32))
    return cidr_range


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


def _source(db: Database, conditions: AllOf, trusted_proxy: Principal | None = None) -> Principal:
    required = []
    for condition in conditions:
        any_value = Principal.FromString(_encoded_values(db, condition))
        if condition.attribute is Attribute.REMOTE_IP and trusted_proxy:
            by_peer = Principal.FromString(_encoded_values(db, Condition(Attribute.SOURCE_IP, condition.values)))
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
    return Principal(sourced_metadata={"metadata_matcher": metadata_matcher(JWT_FILTER, (PAYLOAD_KEY, *path), value)})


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
        elif condition.attribute is Attribute.METHOD:  # Some applications take `delete` for DELETE.
            methods = (_header(":method", value, ignore_case=not match_allows) for value in condition.values)
            any_value = _any_of(Permission(header=method) for method in methods)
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
        case _:
            is_list = value.startswith("[") and value.endswith("]")
            wanted = _list_holding(Pattern.of(value[1:-1])) if is_list else _text(Pattern.of(value))
            matcher = metadata_matcher(condition.name[0], condition.name[1:], wanted)
            return Permission(sourced_metadata={"metadata_matcher": matcher})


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
    return _path(_regex(_segments(path, "/")) if is_path_template(path) else string_matcher(Pattern.of(path)))


def _paths(paths: tuple[str, ...], match_allows: bool) -> Permission:
    """Matches any of the paths. One that applications read in different ways is read in the way that denies."""
    if "*" in paths:
        return Permission(any=True)
    could_be_any_path = _path(_regex(_DISGUISED))
    if not match_allows:
        return _any_of([*(_path(_regex(_any_reading_regex(path))) for path in paths), could_be_any_path])
    both = [_any_of(map(_path_as_written, paths)), Permission(not_rule=could_be_any_path)]
    return Permission(and_rules=Permission.Set(rules=both))


def block_prefix(block: str) -> str | None:
    """The text that starts every address of the block and no other, if there is one. It costs less than a regex."""
    address, _, bits = block.partition("/")
    if ":" in address or bits not in ("8", "16", "24", "32"):
        return None
    return ".".join(address.split(".")[: int(bits) // 8]) + (":" if bits == "32" else ".")


def block_regexes(block: str) -> list[str]:
    """Regexes of which one is found in each address of the block, and none in any other."""
    network = ipaddress.ip_network(block)
    first, last = network.network_address.packed, network.broadcast_address.packed
    if network.version == 4:
        octets = [_decimal(low, high) for low, high in zip(first, last, strict=True)]
        return ["^" + "[.]".join(octets) + ":"]
    bounds = [(int.from_bytes(first[i : i + 2]), int.from_bytes(last[i : i + 2])) for i in range(0, 16, 2)]
    return list(dict.fromkeys(_ipv6_spellings(bounds)))


def _decimal(low: int, high: int) -> str:
    if (low, high) == (0, 255):
        return "[0-9]+"
    by_tens: dict[str, str] = {}
    for text in map(str, range(low, high + 1)):
        by_tens[text[:-1]] = by_tens.get(text[:-1], "") + text[-1]
    return "(?:" + "|".join(f"{tens}[{units}]" for tens, units in by_tens.items()) + ")"


def _hexadecimal(low: int, high: int) -> str:
    """Matches a range that is aligned to a power of two, written without leading zeros."""
    if low == high:
        return f"{low:x}"
    if high - low == 0xFFFF:
        return _ANY_GROUP
    width = len(f"{high:x}")
    pairs = zip(f"{low:0{width}x}", f"{high:x}", strict=True)
    digits = "".join(f"[{''.join(f'{n:x}' for n in range(int(a, 16), int(b, 16) + 1))}]" for a, b in pairs)
    return f"(?:{digits}|[0-9a-f]{{1,{width - 1}}})" if low == 0 and width > 1 else digits


def _ipv6_spellings(bounds: list[tuple[int, int]]) -> Iterator[str]:
    """A regex for each place where `::` may stand for zeros among the groups that the block restricts."""
    groups = [_hexadecimal(low, high) for low, high in bounds]
    restricted = sum(group != _ANY_GROUP for group in groups)
    yield r"^\[" + ":".join(groups[:restricted]) + (r"[]:]" if restricted else "")
    for start in range(restricted):
        for end in range(start + 1, 9):
            if all(low == 0 for low, _ in bounds[start:end]):
                yield r"^\[" + ":".join(groups[:start]) + "::" + ":".join(groups[end:]) + r"\]"


def _glob(value: str) -> str:
    return f"{_NOT_SLASH}*".join(map(re.escape, value.split("*")))


def namespace_regex(value: str) -> str:
    """Matches the end of an identity."""
    return f"/ns/{_glob(value)}/sa/{_NOT_SLASH}+$"


def trust_domain_regex(value: str) -> str:
    """Matches the start of an identity."""
    return f"^{SCHEME}{_glob(value)}/"


def _segments(path: str, separator: str) -> str:
    return separator.join(_OPERATORS.get(segment) or re.escape(segment) for segment in path.split("/"))


def _any_reading_regex(path: str) -> str:
    """Matches whatever an application might take for this path.

    Envoy normalises a path as RFC 3986 says. Many applications go further: they merge slashes, decode `%2F`, or drop
    `;parameters`. A rule that denies requests must hold for those readings too.
    """
    kind, text = ("exact", path) if is_path_template(path) else Pattern.of(path)
    before = _ANYTHING if kind in ("any", "suffix") else ""
    after = _ANYTHING if kind == "prefix" else _PARAMETERS
    return before + _segments(text, f"(?:{_PARAMETERS}{_SLASH})+") + after
