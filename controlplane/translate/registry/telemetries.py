"""The Telemetries that apply to a workload, and what they and the mesh's settings together have its proxy report."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from controlplane.config.istio.telemetry import Entry, LogEntry, MetricsEntry, Telemetry, TracingEntry
from controlplane.config.mesh.telemetry_providers import MeshTelemetry
from controlplane.config.meta import oldest_first
from controlplane.incremental import Database, SelectorIndex
from controlplane.model.telemetry import METRICS, LogFilter, Metric, Mode, Reporting, Sampling, Tracing
from controlplane.model.value import Labels
from controlplane.translate import tables
from controlplane.translate.registry.gateway_pods import with_gateway_names

E = TypeVar("E", bound=Entry)
T = TypeVar("T")

_TELEMETRIES = SelectorIndex(
    tables.TELEMETRIES, lambda found: [((found.meta.namespace, labels), found) for labels in found.target.selectors]
)


def telemetries_in(db: Database, namespace: str, labels: Labels = frozenset()) -> list[Telemetry]:
    """The namespace's own that select these labels, the oldest first."""
    return oldest_first(set(db.find(_TELEMETRIES, (namespace, with_gateway_names(db, namespace, labels)))))


def telemetries_for(db: Database, namespace: str, labels: Labels) -> tuple[Telemetry, ...]:
    """The oldest of the mesh's, of the namespace's and of the workload's. Each overrides those before it."""
    places = dict.fromkeys((tables.naming(db).root_namespace, namespace))
    levels = [telemetries_in(db, place) for place in places]
    levels.append([found for found in telemetries_in(db, namespace, labels) if not found.is_for_namespace])
    return tuple(level[0] for level in levels if level)


def _usable(entries: Iterable[E], providers: Collection[str]) -> Iterator[E]:
    """Each entry with the providers that exist. One whose providers are all missing is left out."""
    for entry in entries:
        if (known := tuple(name for name in entry.providers if name in providers)) or not entry.providers:
            yield replace(entry, providers=known)


def _logs(mesh: MeshTelemetry, levels: list[tuple[LogEntry, ...]], mode: Mode) -> tuple[tuple[str, LogFilter], ...]:
    """An object that names providers replaces those of the wider ones."""
    inherited, known = mesh.default_logs, [provider.name for provider in mesh.logs]
    enabled, filters = set(inherited), dict[str, LogFilter]()
    for level in levels:
        entries = list(_usable(level, known))
        if named := {name for entry in entries for name in entry.providers}:
            enabled &= named
        for entry in entries:
            inherited = entry.providers or inherited
            for name in inherited if mode in entry.modes else ():
                (enabled.discard if entry.is_disabled else enabled.add)(name)
                if entry.providers or entry.filter:
                    filters[name] = entry.filter or LogFilter()
    return tuple((name, filters.get(name, LogFilter())) for name in sorted(enabled))


def _last(values: Iterable[T | None], default: T) -> T:
    return [default, *(value for value in values if value is not None)][-1]


def _tracing(mesh: MeshTelemetry, written: list[TracingEntry], sampling: Sampling, mode: Mode) -> Tracing | None:
    tracers = {provider.name: provider for provider in mesh.tracers}
    entries = [entry for entry in _usable(written, tracers) if mode in entry.modes]
    name = _last((name for entry in entries for name in entry.providers), mesh.default_tracer)
    if not name or _last((entry.is_disabled for entry in entries), False):
        return None
    percent = _last((entry.percent for entry in entries), sampling.percent)
    tags = _last((entry.tags for entry in entries), sampling.tags)
    return Tracing(
        tracers[name],
        replace(sampling, percent=percent, tags=tags),
        samples_by_request_id=_last((entry.samples_by_request_id for entry in entries), True),
        propagates_context=_last((entry.propagates_context for entry in entries), True),
    )


def _metrics(mesh: MeshTelemetry, written: list[MetricsEntry], mode: Mode) -> Iterator[Metric]:
    entries = list(_usable(written, [provider.name for provider in mesh.metrics]))
    if not (mesh.has_default_metrics or any(entry.providers for entry in entries)):
        return
    overrides = [override for entry in entries for override in entry.overrides if mode in override.modes]
    for name in METRICS.values():
        own = [override for override in overrides if name in override.metrics]
        if not _last((override.is_disabled for override in own), False):
            labels = sorted(dict(pair for override in own for pair in override.labels).items())
            removed = tuple(label for label, value in labels if value is None)
            yield Metric(name, removed, tuple((label, value) for label, value in labels if value is not None))


def reporting(mesh: MeshTelemetry, levels: tuple[Telemetry, ...], sampling: Sampling, mode: Mode) -> Reporting:
    """`sampling` is what the mesh's or the pod's ProxyConfig says."""
    return Reporting(
        _logs(mesh, [level.logs for level in levels], mode),
        _tracing(mesh, [entry for level in levels for entry in level.tracing], sampling, mode),
        tuple(_metrics(mesh, [entry for level in levels for entry in level.metrics], mode)),
    )
