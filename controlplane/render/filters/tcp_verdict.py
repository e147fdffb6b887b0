"""The filter that allows or denies a TCP connection before the proxy connects to the application.

Envoy's RBAC filter waits for the client's first bytes, by when a server that speaks first has been heard. So the
same rules, written in CEL, choose tcp_proxy's cluster: the real one or the black hole.
"""

import re
from collections.abc import Iterable

from envoy.extensions.filters.common.set_filter_state.v3 import value_pb2
from envoy.extensions.filters.network.set_filter_state.v3 import set_filter_state_pb2
from google.protobuf.any_pb2 import Any

from controlplane.model.access_rule import OF_PEER_CERTIFICATE, AccessRules, AllOf, Attribute, Condition, Pattern
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.render.access_rules import SCHEME, block_prefix, block_regexes, namespace_regex, trust_domain_regex
from controlplane.render.filters.filter_state import TCP_STATE_FILTER, state_value
from controlplane.render.protobuf import NetworkFilter, encode
from controlplane.xds.resources import field

_MAX_EXPRESSION = 20_000  # CEL's parser takes 100,000 characters.
_PEER = "(has(connection.uri_san_peer_certificate) ? connection.uri_san_peer_certificate : '')"
# Fields of set_filter_state's Config. The second is newer than our copy of Envoy's messages.
_ON_NEW_CONNECTION, _ON_DOWNSTREAM_TLS_HANDSHAKE = 1, 2


def needs_handshake(policy: AuthPolicy) -> bool:
    late = OF_PEER_CERTIFICATE | {Attribute.SNI}
    return any(rule.attributes & late for rule in (*policy.deny, *(policy.allow or ())))


def verdict_filter(policy: AuthPolicy, cluster: str) -> NetworkFilter:
    """Takes a chain's `auth_policy`. With no cluster, an allowed connection goes where tcp_proxy says."""
    program = _Program()
    allowed = "true" if policy.allow is None else program.any_rule(policy.allow)
    verdict = f"{allowed} && !{program.any_rule(policy.deny)} ? {_quoted(cluster)} : {_quoted(BLACK_HOLE_CLUSTER)}"
    steps = [*program.steps, state_value("envoy.tcp_proxy.cluster", f"%CEL({verdict})%")]
    steps[-1].skip_if_empty = not cluster
    event = _ON_DOWNSTREAM_TLS_HANDSHAKE if needs_handshake(policy) else _ON_NEW_CONNECTION
    config = Any(
        type_url=f"type.googleapis.com/{set_filter_state_pb2.Config.DESCRIPTOR.full_name}",
        value=b"".join(field(event, encode(step)) for step in steps),
    )
    return NetworkFilter(name=TCP_STATE_FILTER, typed_config=config)


def _quoted(text: str) -> str:
    """A CEL string in which nothing can end the string, or the `%CEL()%` around it."""
    return "'" + re.sub(r"[^ -~]|['\\%]", lambda char: f"\\U{ord(char[0]):08x}", text) + "'"


def _compare(subject: str, pattern: Pattern) -> str:
    text = _quoted(pattern.text)
    return {
        "any": f"{subject} != ''",
        "exact": f"{subject} == {text}",
        "prefix": f"{subject}.startsWith({text})",
        "suffix": f"{subject}.endsWith({text})",
    }[pattern.kind]


def _tests(attribute: Attribute, value: str) -> list[str]:
    match attribute:
        case Attribute.PORT:
            return [f"destination.port == {value}"]
        case Attribute.SNI:
            return [_compare("connection.requested_server_name", Pattern.of(value))]
        case Attribute.PRINCIPAL:
            return [_compare(_PEER, Pattern.of(value if value.startswith("*") else SCHEME + value))]
        case Attribute.NAMESPACE:
            return [f"{_PEER}.matches({_quoted(namespace_regex(value))})"]
        case Attribute.TRUST_DOMAIN:
            return [f"{_PEER}.matches({_quoted(trust_domain_regex(value))})"]
        case _:
            end = "destination" if attribute is Attribute.DESTINATION_IP else "source"
            if prefix := block_prefix(value):
                return [_compare(f"{end}.address", Pattern("prefix", prefix))]
            return [f"{end}.address.matches({_quoted(regex)})" for regex in block_regexes(value)]


class _Program:
    """Builds an expression. Parts that would make it too long become earlier steps, whose results it reads."""

    def __init__(self) -> None:
        self.steps: list[value_pb2.FilterStateValue] = []

    def any_rule(self, rules: AccessRules) -> str:
        both = (self._join("&&", map(self._any_group, (rule.sources, rule.operations))) for rule in rules)
        return self._join("||", both)

    def _any_group(self, groups: tuple[AllOf, ...]) -> str:
        return self._join("||", (self._join("&&", map(self._condition, group)) for group in groups))

    def _condition(self, condition: Condition) -> str:
        tests = (test for value in condition.values for test in _tests(condition.attribute, value))
        any_value = self._join("||", tests)
        return f"!{any_value}" if condition.is_negated else any_value

    def _join(self, operator: str, terms: Iterable[str]) -> str:
        joined = ""
        for term in terms:
            joined = f"{joined} {operator} {term}" if joined else term
            if len(joined) > _MAX_EXPRESSION:
                key = f"meshctl.gate.{len(self.steps)}"
                self.steps.append(state_value(key, f"%CEL({joined})%", "envoy.string"))
                joined = f"filter_state['{key}'] == b'true'"
        return f"({joined})" if joined else str(operator == "&&").lower()
