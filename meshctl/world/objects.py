"""Manifests to the compiler's input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from controlplane.config.diagnostics import Diagnostic, ObjectKey
from controlplane.config.kinds import KINDS, Parsed, parse, parse_as
from controlplane.sources.file_set import replacing
from meshctl.world.files import Manifest
from meshctl.world.raw import Object, group_and_kind, map_at, text_at, with_fields
from meshctl.world.stand_ins import PodTemplate, StandIns, pod_template

_POD = next(kind for kind in KINDS if kind.name == "Pod")


@dataclass
class FileObjects:
    """Of two definitions the later one wins, as with `kubectl apply`. The earlier is kept in `replaced`.

    `raw` has each object as a cluster would hold it, and `owners` the workload of each pod that stands in for one.
    """

    objects: dict[ObjectKey, Parsed] = field(default_factory=dict)
    replaced: list[Parsed] = field(default_factory=list)
    raw: dict[ObjectKey, Object] = field(default_factory=dict)
    owners: dict[ObjectKey, ObjectKey] = field(default_factory=dict)


def in_namespace(manifest: Manifest, default: str) -> Manifest:
    raw = manifest.content
    metadata = map_at(raw, "metadata")
    if not (isinstance(raw, dict) and metadata and metadata.get("namespace") in (None, "")):
        return manifest
    return manifest._replace(content=with_fields(raw, "metadata", namespace=default))


def written_key(raw: object) -> ObjectKey:
    name = text_at(raw, "metadata", "name") or text_at(raw, "metadata", "generateName").rstrip("-")
    return ObjectKey(text_at(raw, "kind"), text_at(raw, "metadata", "namespace"), name)


def is_encrypted(raw: object) -> bool:
    """By SOPS, which leaves a Secret's name readable."""
    return group_and_kind(raw) == ("", "Secret") and bool(map_at(raw, "sops"))


def parse_manifests(manifests: Sequence[Manifest], live: Mapping[ObjectKey, Object]) -> FileObjects:
    namespaces = (each.content for each in manifests if group_and_kind(each.content) == ("", "Namespace"))
    stand_ins = StandIns(live, {written_key(raw).name: map_at(raw, "metadata", "labels") for raw in namespaces})
    result, written = FileObjects(), dict[ObjectKey, object]()
    workloads = []
    for manifest in manifests:
        raw, key = manifest.content, written_key(manifest.content)
        if is_encrypted(raw):
            continue
        if isinstance(raw, dict) and key.name:
            if template := pod_template(raw):
                workloads.append((manifest, raw, template))
                continue
            raw = stand_ins.applied(key, with_fields(raw, "metadata", name=key.name))
        parsed = parse(raw, manifest.unnamed)._replace(origin=manifest.origin)
        earlier = result.objects.get(parsed.key)
        if earlier and earlier.origin and parsed.value and written[parsed.key] != manifest.content:
            result.replaced.append(earlier)
            parsed = parsed if parsed.key.kind == "Namespace" else replacing(parsed, earlier.origin)
        result.objects[parsed.key], written[parsed.key] = parsed, manifest.content
        result.raw[parsed.key] = map_at(raw)
    # Two workloads of one name are most often a base and its overlay, so the pods of both count.
    for manifest, raw, template in workloads:
        for parsed in _workload(manifest, raw, template, stand_ins, result):
            result.objects[parsed.key] = parsed
    return result


def _workload(
    manifest: Manifest, raw: Object, template: PodTemplate, stand_ins: StandIns, result: FileObjects
) -> Iterator[Parsed]:
    """Its pods, and itself with what is wrong with its template."""
    key, problems = written_key(raw), dict[Diagnostic, None]()
    for pod in stand_ins.pods(key, raw, template):
        if (pod_key := written_key(pod | {"kind": "Pod"})) in result.objects:
            pod = with_fields(pod, "metadata", name=f"{pod_key.name}.{len(result.objects)}")  # noqa: PLW2901
        parsed = parse_as(_POD, pod, manifest.unnamed)
        result.raw[parsed.key], result.owners[parsed.key] = pod, key
        for each in parsed.diagnostics:
            is_of_workload = each.path[:2] in (("metadata", "name"), ("metadata", "namespace"))
            problems[replace(each, subject=key, path=each.path if is_of_workload else template.path + each.path)] = None
        yield parsed._replace(diagnostics=())
    yield Parsed(manifest.unnamed, None, tuple(problems), manifest.origin)
