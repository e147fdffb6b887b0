"""The filter that allows or denies a TCP connection before the proxy connects to the application.

Envoy's RBAC filter waits for the client's first bytes, by when a server that speaks first has been heard. So the
same rules, written in CEL, choose tcp_proxy's cluster: the real one or the black hole.
"""

import re
from collections.abc import Iterable

from envoy.extensions.filters.common.set_filter_state.v3.value_pb2 import FilterStateValue
from envoy.extensions.filters.network.set_filter_state.v3 import set_filter_state_pb2

from controlplane.incremental import Database, query
from controlplane.model.access_rule import OF_PEER_CERTIFICATE, AccessRules, AllOf, Attribute, Condition, Pattern
from controlplane.model.auth_policy import AuthPolicy
from controlplane.model.names import BLACK_HOLE_CLUSTER
from controlplane.render.access_rules import SCHEME, block_prefix, block_regexes, namespace_regex, trust_domain_regex
from controlplane.render.filters.filter_state import TCP_STATE_FILTER, state_value
from controlplane.render.parts import Parts, fragments, nested, packed, typed_filter
from controlplane.render.protobuf import encode
from controlplane.xds.resources import Fragment

_MAX_EXPRESSION = 20_000  # CEL's parser takes 100,000 characters.
_PEER = "(has(connection.uri_san_peer_certificate) ? connection.uri_san_peer_certificate : '')"
# Fields of set_filter_state's Config. The second is newer than our copy of Envoy's messages.
_ON_NEW_CONNECTION, _ON_DOWNSTREAM_TLS_HANDSHAKE = 1, 2


def needs_handshake(policy: AuthPolicy) -> bool:
    late = OF_PEER_CERTIFICATE | {Attribute.SNI}
    return any(rule.attributes & late for rule in (*policy.deny, *(policy.allow or ())))


def verdict_filter(db: Database, policy: AuthPolicy, cluster: str) -> Parts:
    """Takes a chain's `auth_policy`. With no cluster, an allowed connection goes where tcp_proxy says."""
    event, steps, test = _test_of(db, policy)
    choice = f" ? {_quoted(cluster)} : {_quoted(BLACK_HOLE_CLUSTER)})%"
    format_string = nested(2, nested(5, nested(3, [b"%CEL(", test, choice.encode()])))
    key, skip = FilterStateValue(object_key="envoy.tcp_proxy.cluster"), FilterStateValue(skip_if_empty=not cluster)
    last = nested(event, [encode(key), *format_string, encode(skip)])
    return typed_filter(TCP_STATE_FILTER, packed(set_filter_state_pb2.Config, [*steps, *last]))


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

    def __init__(self, db: Database, first_step: int = 0) -> None:
        self._db, self._first_step = db, first_step
        self.steps: list[Fragment] = []

    @property
    def _next_step(self) -> int:
        return self._first_step + len(self.steps)

    def any_rule(self, rules: AccessRules) -> str:
        both = (self.join("&&", map(self._any_group, (rule.sources, rule.operations))) for rule in rules)
        return self.join("||", both)

    def _any_group(self, groups: tuple[AllOf, ...]) -> str:
        return self.join("||", (self.join("&&", map(self._condition, group)) for group in groups))

    def _condition(self, condition: Condition) -> str:
        steps, any_value = _any_value(self._db, condition, self._next_step)
        self.steps += steps
        return f"!{any_value}" if condition.is_negated else any_value

    def join(self, operator: str, terms: Iterable[str]) -> str:
        joined = ""
        for term in terms:
            joined = f"{joined} {operator} {term}" if joined else term
            if len(joined) > _MAX_EXPRESSION:
                key = f"meshctl.gate.{self._next_step}"
                self.steps.append(Fragment.of(encode(state_value(key, f"%CEL({joined})%", "envoy.string"))))
                joined = f"filter_state['{key}'] == b'true'"
        return f"({joined})" if joined else str(operator == "&&").lower()


@query
def _any_value(db: Database, condition: Condition, first_step: int) -> tuple[list[Fragment], str]:
    """The steps and the expression for a list of values, which policies that differ in other rules share."""
    program = _Program(db, first_step)
    expression = program.join("||", (test for value in condition.values for test in _tests(condition.attribute, value)))
    return program.steps, expression


@query
def _test_of(db: Database, policy: AuthPolicy) -> tuple[int, Parts, Fragment]:
    """When the verdict is reached, the steps before it, and the test of whether a connection is allowed."""
    program = _Program(db)
    allowed = "true" if policy.allow is None else program.any_rule(policy.allow)
    test = f"{allowed} && !{program.any_rule(policy.deny)}"
    event = _ON_DOWNSTREAM_TLS_HANDSHAKE if needs_handshake(policy) else _ON_NEW_CONNECTION
    return (
        event,
        fragments(part for step in program.steps for part in nested(event, [step])),
        Fragment.of(test.encode()),
    )
