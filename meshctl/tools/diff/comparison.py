"""Compiles the baseline, applies the files to that same compiler, and gathers what is different."""

import functools
import operator
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from controlplane.config.diagnostics import Code
from controlplane.config.keys import CONFIG_MAP, DOCUMENT, FILE, ObjectKey
from controlplane.config.kinds import KINDS, Origin, Parsed, kind_of
from controlplane.config.kubernetes.config_map import ConfigMap
from controlplane.config.mesh.mesh_config import NAME
from controlplane.explain.proxy_settings import mesh_proxy_defaults
from controlplane.pipeline.sidecar import may_shape_inbound
from meshctl.errors import CommandError
from meshctl.inputs.cluster import Listing
from meshctl.inputs.files import Files, Manifest
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs, RawInputs, parse_inputs, read
from meshctl.inputs.mesh import CompiledMesh
from meshctl.inputs.objects import ParseCache, in_place_of, is_encrypted, written_key
from meshctl.inputs.raw import at, group_and_kind, map_at, text_at
from meshctl.tools.analyze import Finding, findings_among
from meshctl.tools.diff.proxies import Proxies, compare_proxies, ingress_changes
from meshctl.tools.diff.result import AffectedWorkload, Diff, ObjectChange, Topic, WorkloadNames
from meshctl.tools.diff.snapshots import MeshSnapshot, Names

_WITHOUT_NAMES = (DOCUMENT, FILE)
_NO_WORKLOADS = "the input has no workload with a proxy, so a sidecar with no labels stands in for each namespace's"
_AT_START = "settings that proxies start with change too; a pod gets them only when it is made again"


def over_cluster(options: InputOptions) -> tuple[LoadedInputs, LoadedInputs]:
    reading, shared = _read_change(options), ParseCache()
    after = parse_inputs(reading, options, shared)
    _require_rights(after, reading.cluster)
    # A workload that has no pod just now gets the same synthetic pods before and after.
    held = [
        Manifest(raw, DOCUMENT.key("", str(key)), Origin("", {}))
        for key, raw in reading.cluster.workloads.items()
        if raw
    ]
    return parse_inputs(reading._replace(files=Files(held)), options, shared), after


def over_files(
    options: InputOptions, base: tuple[str, ...], prunes: bool, has_ages: bool = True
) -> tuple[LoadedInputs, LoadedInputs]:
    """The inputs before and after, with files as the baseline. Only if it `has_ages` are new objects younger."""
    options, shared = options._replace(is_live=False), ParseCache()
    change = _read_change(options)
    baseline = _read_whole(options._replace(paths=base), change.files)
    new, old = change.files, baseline.files
    identities = list(map(_manifest_identity, old.manifests))
    earlier = {identity: map_at(manifest.content) for identity, manifest in zip(identities, old.manifests, strict=True)}
    written = [
        _succeeding(manifest, earlier.get(_manifest_identity(manifest), {})) if has_ages else manifest
        for manifest in new.manifests
    ]
    notes = [*old.notes, *new.notes]
    if prunes:
        files = Files(written, [], new.texts, notes)
    else:
        replaced = set(map(_manifest_identity, written))
        kept = [
            manifest for identity, manifest in zip(identities, old.manifests, strict=True) if identity not in replaced
        ]
        files = Files([*kept, *written], [], old.texts | new.texts, notes)
    return parse_inputs(baseline, options, shared), parse_inputs(change._replace(files=files), options, shared)


def _read_whole(options: InputOptions, earlier: Files | None = None) -> RawInputs:
    """Reads the inputs. A file that is not YAML is an error: its objects would look deleted, new or unchanged."""
    reading = read(options, earlier=earlier)
    for file in reading.files.broken:
        line = file.origin and file.origin.line(())
        reason = file.diagnostics[0].message.rpartition("; ")[0]
        raise CommandError(f"{file.key.name}{f':{line}' if line else ''}: {reason}")
    return reading


def _read_change(options: InputOptions) -> RawInputs:
    reading = _read_whole(options)
    if encrypted := [
        str(written_key(manifest.content)) for manifest in reading.files.manifests if is_encrypted(manifest.content)
    ]:
        reading.files.notes.append(f"not compared, because it is encrypted: {', '.join(encrypted)}")
    return reading


def _manifest_identity(manifest: Manifest) -> tuple[str, ObjectKey]:
    key = written_key(manifest.content)
    return group_and_kind(manifest.content)[0], key if key.name else manifest.unnamed


def _succeeding(manifest: Manifest, earlier: dict[str, object]) -> Manifest:
    raw = manifest.content
    if not (isinstance(raw, dict) and map_at(raw, "metadata")):
        return manifest
    is_dated = text_at(raw, "metadata", "creationTimestamp")  # It was exported from a cluster, and knows best.
    return manifest if is_dated else manifest._replace(content=in_place_of(raw, earlier))


def _require_rights(after: LoadedInputs, cluster: Listing) -> None:
    """Fails on an object that the user may not list, which would look new."""
    unseen = [key for key, raw in cluster.workloads.items() if raw is None]
    is_read = {kind.group_kind for kind in KINDS if not kind.only_own_namespace}
    for key in after.written.objects.keys() - after.written.owners.keys() - after.written.made_for.keys():
        if key.is_a(CONFIG_MAP) and (key.name == NAME or not _is_read(after.written.objects[key])):
            continue
        if key.group_kind in is_read and key.namespace not in cluster.limits.get(key.group_kind, (key.namespace,)):
            unseen.append(key)
    if unseen:
        raise CommandError(f"cannot compare {min(unseen)}: you may not list its kind there")


def compare(before: LoadedInputs, after: LoadedInputs) -> Diff:
    def may_exist(key: ObjectKey) -> bool:
        return all(key not in own.written.objects and own.coverage.why_unknown(key) for own in (before, after))

    mesh, notes = CompiledMesh(before, checks_objects=True, may_exist=may_exist), list(dict.fromkeys(after.notes))
    namespaces = []
    if not any(mesh.proxy_of(pod) for pod in mesh.pods if pod.key not in before.written.made_for):
        namespaces = sorted({key.namespace for inputs in (before, after) for key in inputs.objects()} - {""})
        notes.append(_NO_WORKLOADS)
    objects = sorted(_object_changes(before, after), key=lambda change: change.key)

    @functools.cache
    def needs_inbound(namespace: str) -> bool:
        return any(may_shape_inbound(mesh.db, change.key, namespace) for change in objects)

    old, defaults = MeshSnapshot(mesh, namespaces, needs_inbound), mesh_proxy_defaults(mesh.db)
    mesh.become(after)
    if mesh_proxy_defaults(mesh.db) != defaults or any(kind_of(change.key).is_read_at_start for change in objects):
        notes.append(_AT_START)
    notes += mesh.gateway_api_notes()
    new = MeshSnapshot(mesh, namespaces, needs_inbound)
    index = _ProxyIndex(old, new)
    names = Names(old, new)
    changes, drains = compare_proxies(names, index.pods)
    workloads_by_change = {change: index.affected(proxies) for change, proxies in changes.items()}
    for change, ingresses in ingress_changes(names).items():
        workloads_by_change[change] = workloads_by_change.get(change, ()) + ingresses
    changed_proxies = functools.reduce(operator.or_, changes.values(), 0)
    topics = list(Topic)
    order = sorted(workloads_by_change, key=lambda change: (topics.index(change.topic), change.subject))
    earlier, later = _findings(old, new), _findings(new, old)
    return Diff(
        objects=objects,
        changes={change: workloads_by_change[change] for change in order},
        drains={drain: index.affected(drains[drain]) for drain in sorted(drains)},
        appeared=_only_in(later, earlier),
        cleared=_only_in(earlier, later),
        workloads=index.workloads(changed_proxies),
        affected=index.affected(changed_proxies),
        proxies=len(index.pods),
        notes=notes,
    )


class _ProxyIndex:
    """Says who a set of proxies are, in as few words as it can."""

    def __init__(self, before: MeshSnapshot, after: MeshSnapshot) -> None:
        members = before.members | after.members
        self.pods = sorted(members)
        self.affected = functools.cache(self._names_of)
        self._by_workload = defaultdict[str, defaultdict[str, Proxies]](lambda: defaultdict(int))
        self._sidecars = defaultdict[str, Proxies](int)
        for position, pod in enumerate(self.pods):
            self._by_workload[pod.namespace][members[pod].workload] |= 1 << position
            # A proxy that comes or goes has no changes of its own, and must not break up a group that has.
            if not members[pod].is_gateway and pod in before.members and pod in after.members:
                self._sidecars[pod.namespace] |= 1 << position
        self._every_sidecar = sum(self._sidecars.values())
        self._everyone = {name: sum(workloads.values()) for name, workloads in self._by_workload.items()}

    def _names_of(self, proxies: Proxies) -> WorkloadNames:
        names = []
        if len(self._sidecars) > 1 and proxies & self._every_sidecar == self._every_sidecar:
            names.append("*/*")
            proxies &= ~self._every_sidecar
        for namespace in (name for name, bits in self._everyone.items() if proxies & bits):
            workloads, sidecars = self._by_workload[namespace], self._sidecars.get(namespace, 0)
            if sidecars and proxies & sidecars == sidecars and sidecars not in workloads.values():
                names.append(f"{namespace}/*")
                proxies &= ~sidecars
            for name, bits in workloads.items():
                pods = [name] if proxies & bits == bits else self._names(proxies & bits)
                names += [f"{namespace}/{pod}" for pod in pods]
        return tuple(names)

    def _names(self, proxies: Proxies) -> tuple[str, ...]:
        names = []
        while proxies:
            lowest = proxies & -proxies
            names.append(self.pods[lowest.bit_length() - 1].name)
            proxies ^= lowest
        return tuple(names)

    def workloads(self, proxies: Proxies) -> list[AffectedWorkload]:
        return [
            AffectedWorkload(namespace, name, self._names(proxies & bits))
            for namespace, workloads in self._by_workload.items()
            for name, bits in workloads.items()
            if proxies & bits
        ]


def _object_changes(before: LoadedInputs, after: LoadedInputs) -> Iterator[ObjectChange]:
    """The objects that differ in what a mesh reads. An API server's defaults and other tools' notes do not count."""
    old, new = _objects(before), _objects(after)
    for key in old.keys() | new.keys():
        was, now = old.get(key), new.get(key)
        if was is now or (was and now and _meaning(before, was) == _meaning(after, now)):
            continue
        origin = (now or old[key]).origin
        file, line = (origin.file, origin.line(())) if origin else (None, None)
        yield ObjectChange("changed" if was and now else "created" if now else "deleted", key, file, line)


def _objects(inputs: LoadedInputs) -> dict[ObjectKey, Parsed]:
    written = inputs.written
    derived = {*written.owners, *written.made_for}
    own = {key: parsed for key, parsed in written.objects.items() if key not in derived}
    found = inputs.cluster.objects | own | written.workloads
    return {key: parsed for key, parsed in found.items() if key.group_kind not in _WITHOUT_NAMES and _is_read(parsed)}


def _is_read(parsed: Parsed) -> bool:
    """Whether a mesh reads it. Of most ConfigMaps, it reads nothing."""
    return not isinstance(parsed.value, ConfigMap) or bool(parsed.value.entries)


def _meaning(inputs: LoadedInputs, parsed: Parsed) -> object:
    if parsed.value is not None:
        return parsed.value
    raw = inputs.written.raw.get(parsed.key) or inputs.cluster.raw.get(parsed.key)
    return at(raw, "spec"), at(raw, "data")


def _findings(snapshot: MeshSnapshot, other: MeshSnapshot) -> list[Finding]:
    """A snapshot's findings. What either input would have held counts as missing, so deleting a last Service shows."""
    findings, _ = findings_among(
        snapshot.diagnostics,
        snapshot.inputs,
        lambda key: snapshot.inputs.coverage.why_unknown(key) and other.inputs.coverage.why_unknown(key),
    )
    return findings


def _only_in(these: list[Finding], those: list[Finding]) -> list[Finding]:
    unmatched, found = Counter(map(_identity, those)), []
    for finding in these:
        unmatched[_identity(finding)] -= 1
        if unmatched[_identity(finding)] < 0:
            found.append(finding)
    return found


def _identity(finding: Finding) -> Hashable:
    """What makes a diagnostic the same one, though its file, or its rule in a list, has moved."""
    diagnostic = finding.diagnostic
    subject = diagnostic.subject.kind if diagnostic.subject.group_kind in _WITHOUT_NAMES else diagnostic.subject
    message = re.sub(r" at .*:\d+$", "", diagnostic.message) if diagnostic.code is Code.CONFLICT else diagnostic.message
    return diagnostic.code, subject, tuple(step for step in diagnostic.path if isinstance(step, str)), message
