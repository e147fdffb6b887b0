"""Which requests and connections a policy is about."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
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
        """For a host. A pattern that ends within the name, or that is of a port alone, stays as it is."""
        host, has_port = bare_host(self.text), ":" in self.text.rpartition("]")[2]
        if not host or (self.kind == "prefix" and not has_port):
            return self
        return Pattern("suffix" if self.kind == "suffix" else "exact", host)


def bare_host(authority: str) -> str:
    """In lower case, without a port or a final dot."""
    end = authority.find(":", authority.rfind("]") + 1)
    return (authority if end < 0 else authority[:end]).removesuffix(".").lower()


def is_path_template(path: str) -> bool:
    return "{*}" in path or "{**}" in path


class Condition(Value, frozen=True):
    """The attribute has one of the values, or if negated none of them. `name` says which header, claim or key."""

    attribute: Attribute
    values: tuple[str, ...]
    is_negated: bool = False
    name: tuple[str, ...] = ()


AllOf = tuple[Condition, ...]


class AccessRule(Value, frozen=True):
    """Matches if any of its sources and any of its operations do."""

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
        """A rule that matches at least as much."""

        def kept(groups: Iterable[AllOf]) -> tuple[AllOf, ...]:
            return tuple(dict.fromkeys(tuple(each for each in group if not is_dropped(each)) for group in groups))

        return AccessRule(self.name, kept(self.sources), kept(self.operations))

    def simplified(self, known: Callable[[Condition], Condition | bool]) -> "AccessRule | None":
        """What is left to check, where some conditions are known to hold or to fail. None if it cannot match."""

        def left(groups: Iterable[AllOf]) -> tuple[AllOf, ...]:
            judged = ([known(each) for each in group] for group in groups)
            kept = [tuple(each for each in group if isinstance(each, Condition)) for group in judged if all(group)]
            return ((),) if () in kept else tuple(dict.fromkeys(kept))

        sources, operations = left(self.sources), left(self.operations)
        return AccessRule(self.name, sources, operations) if sources and operations else None

    def may_match_port(self, port: int) -> bool:
        return any(
            all((str(port) in each.values) != each.is_negated for each in group if each.attribute is Attribute.PORT)
            for group in self.operations
        )


AccessRules = tuple[AccessRule, ...]
