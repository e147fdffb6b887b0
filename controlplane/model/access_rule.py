"""The rules of an authorization policy: which requests and connections they match."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from itertools import filterfalse
from typing import Literal, NamedTuple

from controlplane.model.value import Value


class Attribute(Enum):
    SOURCE_IP = auto()
    REMOTE_IP = auto()
    PRINCIPAL = auto()
    NAMESPACE = auto()
    TRUST_DOMAIN = auto()
    HEADER = auto()
    REQUEST_PRINCIPAL = auto()
    CLAIM = auto()
    DESTINATION_IP = auto()
    PORT = auto()
    SNI = auto()
    HOST = auto()
    METHOD = auto()
    PATH = auto()
    FILTER_METADATA = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and each condition is looked up in sets of these.


OF_PEER_CERTIFICATE = frozenset({Attribute.PRINCIPAL, Attribute.NAMESPACE, Attribute.TRUST_DOMAIN})
OF_TOKEN = frozenset({Attribute.REQUEST_PRINCIPAL, Attribute.CLAIM})
OF_SOURCE = OF_PEER_CERTIFICATE | OF_TOKEN | {Attribute.SOURCE_IP, Attribute.REMOTE_IP, Attribute.HEADER}
HTTP_ONLY = OF_TOKEN | {Attribute.HEADER, Attribute.HOST, Attribute.METHOD, Attribute.PATH, Attribute.FILTER_METADATA}


class Pattern(NamedTuple):
    """A value of a policy, in which a star is special only at the start or else at the end."""

    kind: Literal["any", "suffix", "prefix", "exact"]
    text: str

    @classmethod
    def of(cls, value: str) -> "Pattern":
        if value == "*":
            return cls("any", "")
        if value.startswith("*"):
            return cls("suffix", value[1:])
        return cls("prefix", value[:-1]) if value.endswith("*") else cls("exact", value)

    @property
    def without_port(self) -> "Pattern":
        """A host's pattern without its port. One that ends within the name, or is only a port, stays as it is."""
        host, has_port = bare_host(self.text), ":" in self.text.rpartition("]")[2]
        if not host or (self.kind == "prefix" and not has_port):
            return self
        return Pattern("suffix" if self.kind == "suffix" else "exact", host)


def bare_host(authority: str) -> str:
    """The host in lower case, without a port or a final dot."""
    end = authority.find(":", authority.rfind("]") + 1)
    return (authority if end < 0 else authority[:end]).removesuffix(".").lower()


def is_path_template(path: str) -> bool:
    return "{*}" in path or "{**}" in path


class Condition(Value, frozen=True, cache_hash=True):
    """A test that an attribute has one of the values, or if negated none. `name` says which header, claim or key."""

    attribute: Attribute
    values: tuple[str, ...]
    is_negated: bool = False
    name: tuple[str, ...] = ()


AllOf = tuple[Condition, ...]


class AccessRule(Value, frozen=True, cache_hash=True):
    """A rule, which matches if any of its sources and any of its operations do."""

    name: str
    sources: tuple[AllOf, ...] = ((),)
    operations: tuple[AllOf, ...] = ((),)

    @property
    def conditions(self) -> list[Condition]:
        return [condition for group in (*self.sources, *self.operations) for condition in group]

    @property
    def attributes(self) -> set[Attribute]:
        return {condition.attribute for condition in self.conditions}

    def without(self, is_dropped: Callable[[Condition], bool]) -> "AccessRule":
        """The rule without some conditions, so that it matches at least as much."""

        def kept(groups: Iterable[AllOf]) -> tuple[AllOf, ...]:
            return tuple(dict.fromkeys(tuple(filterfalse(is_dropped, group)) for group in groups))

        return AccessRule(self.name, kept(self.sources), kept(self.operations))

    def simplified(self, known: Callable[[Condition], Condition | bool]) -> "AccessRule | None":
        """What is left to check, where some conditions are known to hold or to fail. None if it cannot match."""

        def remaining(groups: Iterable[AllOf]) -> tuple[AllOf, ...]:
            kept = []
            for group in groups:
                results = [known(condition) for condition in group]
                if all(results):
                    kept.append(tuple(result for result in results if isinstance(result, Condition)))
            return ((),) if () in kept else tuple(dict.fromkeys(kept))

        sources, operations = remaining(self.sources), remaining(self.operations)
        return AccessRule(self.name, sources, operations) if sources and operations else None

    def may_match_port(self, port: int) -> bool:
        def may_hold(condition: Condition) -> bool:
            return condition.attribute is not Attribute.PORT or (str(port) in condition.values) != condition.is_negated

        return any(all(map(may_hold, group)) for group in self.operations)


AccessRules = tuple[AccessRule, ...]
