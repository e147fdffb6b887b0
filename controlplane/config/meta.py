"""What objects of every kind have in common."""

from collections.abc import Iterable
from typing import Annotated, Any, Protocol, TypeVar

from controlplane.config.diagnostics import Report
from controlplane.config.keys import DESTINATION_RULE, VIRTUAL_SERVICE, ObjectKey
from controlplane.config.schema.scalars import Selector
from controlplane.config.schema.spec import NARROWS, PartialSpec, Spec, decode
from controlplane.model.names import Naming, service_host
from controlplane.model.value import Value


class Meta(Value, frozen=True, order=True):
    """An object's key and age. It sorts as conflicts are won: oldest first, then by namespace and name."""

    created: str
    key: ObjectKey
    naming: Naming = Naming()

    @property
    def namespace(self) -> str:
        return self.key.namespace

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def is_in_root(self) -> bool:
        return self.namespace == self.naming.root_namespace

    @property
    def default_export_to(self) -> tuple[str, ...]:
        """As in Istio, the default for DestinationRules is either their own namespace or all."""
        if self.key.is_a(DESTINATION_RULE):
            return (".",) if "." in self.naming.destination_rule_export_to else ()
        is_route = self.key.is_a(VIRTUAL_SERVICE)
        return self.naming.virtual_service_export_to if is_route else self.naming.service_export_to

    def qualify(self, host: str) -> str:
        """A host's full name. A host without a dot is a Service in the rule's own namespace."""
        is_short = "." not in host and not host.startswith("*")
        return service_host(host, self.namespace, self.naming.cluster_domain) if is_short else host


class WorkloadSelector(Spec, frozen=True):
    labels: Annotated[Selector, NARROWS] = {}


class _Labelled(PartialSpec, frozen=True):
    labels: dict[str, str] = {}


def labels_of(raw: dict[str, Any], report: Report) -> dict[str, str]:
    return decode(_Labelled, raw["metadata"], ("metadata",), report).labels


def annotations_of(raw: dict[str, Any]) -> dict[str, Any]:
    written = raw["metadata"].get("annotations")
    return written if isinstance(written, dict) else {}


class HasMeta(Protocol):
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=HasMeta)


def oldest_first(objects: Iterable[T]) -> list[T]:
    return sorted(objects, key=lambda item: item.meta)


class Visibility(Value, frozen=True):
    """The namespaces whose proxies obey a rule. None is all of them."""

    namespaces: frozenset[str] | None = None

    @classmethod
    def of(cls, export_to: tuple[str, ...], is_broken: bool, meta: Meta) -> "Visibility":
        if not (export_to or is_broken):
            export_to = meta.default_export_to
        if "*" in export_to or not (export_to or is_broken):
            return cls()
        return cls(frozenset(meta.namespace if name == "." else name for name in export_to or ".") - {"~"})

    def includes(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces
