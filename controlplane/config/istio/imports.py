"""The `hosts` of a Sidecar's egress listener."""

from collections.abc import Iterable
from typing import Annotated, NamedTuple

from controlplane.config.schema.scalars import DNS_LABEL, host_pattern
from controlplane.config.schema.spec import Invalid, Scalar
from controlplane.model.names import host_covers, hosts_overlap
from controlplane.model.value import Value


class _ImportEntry(NamedTuple):
    """The namespace is `*` for any, and `.` for the proxy's own."""

    is_excluded: bool
    namespace: str
    pattern: str


def _entry(text: str) -> _ImportEntry:
    written, slash, pattern = text.partition("/")
    if not (slash and written):
        raise Invalid(f"{text!r:.80} is not NAMESPACE/HOST", "write ./* for the proxy's namespace, or */HOST for any")
    namespace = written.removeprefix("~") or "*"
    if namespace not in ("*", "."):
        DNS_LABEL.convert(namespace)
    return _ImportEntry(written.startswith("~"), namespace, host_pattern(pattern))


ImportedHost = Annotated[_ImportEntry, Scalar("string", _entry)]
_ALL = _ImportEntry(False, "*", "*")


class Imports(Value, frozen=True):
    entries: frozenset[_ImportEntry] = frozenset({_ALL})

    @classmethod
    def of(cls, entries: Iterable[_ImportEntry]) -> "Imports":
        """With one spelling for everything, so that all who import it share their config."""
        found = frozenset(entries)
        return cls() if _ALL in found and not any(entry.is_excluded for entry in found) else cls(found)

    def seen_from(self, namespace: str) -> "Imports":
        return self.of(each._replace(namespace=namespace) if each.namespace == "." else each for each in self.entries)

    def within(self, namespace: str) -> "Imports":
        """The part that concerns one namespace, equal for all that import the same from there."""
        return self.of(each._replace(namespace="*") for each in self.entries if each.namespace in ("*", namespace))

    @property
    def namespaces(self) -> list[str] | None:
        """None is all of them."""
        named = {entry.namespace for entry in self.entries if not entry.is_excluded}
        return None if "*" in named else sorted(named)

    def has_service(self, namespace: str, host: str) -> bool:
        covering = {each.is_excluded for each in self._of(namespace) if host_covers(each.pattern, host)}
        return covering == {False}

    def has_rules(self, namespace: str, hosts: Iterable[str]) -> bool:
        """A VirtualService is imported whole if any part of one of its hosts is."""
        entries = self._of(namespace)
        return any(
            any(hosts_overlap(each.pattern, host) for each in entries if not each.is_excluded)
            and not any(host_covers(each.pattern, host) for each in entries if each.is_excluded)
            for host in hosts
        )

    def _of(self, namespace: str) -> list[_ImportEntry]:
        return [entry for entry in self.entries if entry.namespace in ("*", namespace)]


EVERYTHING = Imports()
