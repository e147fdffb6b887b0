"""Turns manifests into the compiler's input, as `kubectl apply` would leave them in a cluster."""

import json
import marshal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from controlplane.config.keys import KUBERNETES_GATEWAY, NAMESPACE, POD, SECRET, SERVICE, ObjectKey
from controlplane.config.kinds import KINDS, Parsed, kind_written
from controlplane.config.kubernetes.endpoint_slice import EndpointSlice
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.kubernetes.service import Service
from controlplane.config.parsing import parse, parse_as
from controlplane.sources.file_set import replacing
from meshctl.inputs.cluster import Listing
from meshctl.inputs.files import Manifest
from meshctl.inputs.raw import Object, at, group_and_kind, map_at, text_at, with_fields
from meshctl.inputs.synthetic_pods import PodTemplate, SyntheticPods, pod_template, replicas

_POD = next(kind for kind in KINDS if kind.group_kind == POD)
_SLICE_CONTROLLER = "endpointslice-controller.k8s.io"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_NEWEST = "9999-12-31T23:59:59Z"
_ALLOCATED = ("clusterIP", "clusterIPs", "ipFamilies")


@dataclass
class FileObjects:
    """The parsed objects of the files.

    Of two definitions the later one wins, as with `kubectl apply`. The earlier is kept in `replaced`. `raw` has each
    object as a cluster would hold it, `owners` the workload of each pod that belongs to one, and `workloads` the pod
    that each of those makes. `outdated` are EndpointSlices that the cluster would write anew. `made_for` has
    the Gateway of each object that the control plane would make.
    """

    objects: dict[ObjectKey, Parsed] = field(default_factory=dict)
    replaced: list[Parsed] = field(default_factory=list)
    raw: dict[ObjectKey, Object] = field(default_factory=dict)
    owners: dict[ObjectKey, ObjectKey] = field(default_factory=dict)
    workloads: dict[ObjectKey, Parsed] = field(default_factory=dict)
    outdated: list[ObjectKey] = field(default_factory=list)
    assumed_injected: set[ObjectKey] = field(default_factory=set)
    made_for: dict[ObjectKey, ObjectKey] = field(default_factory=dict)


@dataclass
class ParseCache:
    """What two sets of inputs share, so that an object gets the same synthetic address in both, and is parsed once."""

    addresses: dict[ObjectKey, str] = field(default_factory=dict)
    _parsed: dict[bytes, Parsed] = field(default_factory=dict)

    def parse(self, raw: Any, unnamed: ObjectKey) -> Parsed:
        content = marshal.dumps(raw, 2)  # Later versions also record which parts are one object in memory.
        parsed = self._parsed.get(content) or parse(raw, unnamed)
        if parsed.key != unnamed:
            self._parsed[content] = parsed
        return parsed


def in_namespace(manifest: Manifest, default: str) -> Manifest:
    raw = manifest.content
    metadata = map_at(raw, "metadata")
    if not (isinstance(raw, dict) and metadata and metadata.get("namespace") in (None, "")):
        return manifest
    return manifest._replace(content=with_fields(raw, "metadata", namespace=default))


def written_key(raw: object) -> ObjectKey:
    known, metadata = kind_written(raw), map_at(raw, "metadata")
    kind = group_and_kind(raw)
    name = text_at(metadata, "name") or text_at(metadata, "generateName").rstrip("-")
    return kind.key("" if known and not known.is_namespaced else text_at(metadata, "namespace"), name)


def is_encrypted(raw: object) -> bool:
    """Whether it is a Secret that SOPS has encrypted, which leaves its name readable."""
    return bool(map_at(raw, "sops")) and group_and_kind(raw) == SECRET


def parse_manifests(
    manifests: Sequence[Manifest], cluster: Listing, shared: ParseCache, keeps_namesakes: bool
) -> FileObjects:
    def as_held(key: ObjectKey, raw: Object) -> Object:
        return applied(raw, cluster.raw.get(key, {})) if cluster.raw else raw

    keyed = [(written_key(manifest.content), manifest) for manifest in manifests if not is_encrypted(manifest.content)]
    namespaces = ((key, map_at(manifest.content)) for key, manifest in keyed if key.is_a(NAMESPACE))
    labels = {key.name: map_at(as_held(key, raw), "metadata", "labels") for key, raw in namespaces}
    synthetic = SyntheticPods(cluster.raw, labels, shared.addresses)
    result, written = FileObjects(assumed_injected=synthetic.assumed_injected), dict[ObjectKey, object]()
    workloads = []
    for key, manifest in keyed:
        raw = manifest.content
        if isinstance(raw, dict) and key.name:
            if template := pod_template(raw):
                workloads.append((key, manifest, template))
                continue
            raw = synthetic.completed(key, as_held(key, with_fields(raw, "metadata", name=key.name)))
        parsed = shared.parse(raw, manifest.unnamed)._replace(origin=manifest.origin)
        earlier = result.objects.get(parsed.key)
        if earlier and earlier.origin and parsed.value and written[parsed.key] != manifest.content:
            result.replaced.append(earlier)
            parsed = parsed if parsed.key.is_a(NAMESPACE) else replacing(parsed, earlier.origin)
        result.objects[parsed.key], written[parsed.key] = parsed, manifest.content
        result.raw[parsed.key] = map_at(raw)
    last = {key: manifest for key, manifest, _ in workloads}
    for key, manifest, template in workloads:
        if not keeps_namesakes and manifest is not last[key]:
            if manifest.content != last[key].content:
                result.replaced.append(Parsed(key, None, origin=manifest.origin))
            continue
        workload = result.workloads[key] = _workload(key, manifest, template, synthetic)
        result.objects[manifest.unnamed] = workload._replace(key=manifest.unnamed, value=None)
        for pod in _pods(workload, manifest, template, synthetic, cluster, result):
            parsed = parse_as(_POD, pod, manifest.unnamed)
            if parsed.key != manifest.unnamed:
                result.objects[parsed.key] = parsed._replace(diagnostics=())
                result.raw[parsed.key], result.owners[parsed.key] = pod, key
    result.outdated = list(outdated_slices(cluster, result))
    return result


def _workload(key: ObjectKey, manifest: Manifest, template: PodTemplate, synthetic: SyntheticPods) -> Parsed:
    """All that a mesh reads of its template, and what is wrong with that."""
    pod, problems = parse_as(_POD, synthetic.pod(key, template, {}), manifest.unnamed), []
    for problem in pod.diagnostics:
        is_of_workload = problem.path[:2] in (("metadata", "name"), ("metadata", "namespace"))
        problems.append(
            replace(problem, subject=key, path=problem.path if is_of_workload else template.path + problem.path)
        )
    return Parsed(key, pod.value, tuple(problems), manifest.origin)


def _pods(
    workload: Parsed,
    manifest: Manifest,
    template: PodTemplate,
    synthetic: SyntheticPods,
    cluster: Listing,
    into: FileObjects,
) -> Iterator[Object]:
    """A workload's synthetic pods. Running pods stay instead, unless the template differs in what a mesh reads."""
    key = workload.key
    if running := cluster.pods_by_workload.get(key):
        into.owners |= dict.fromkeys(running, key)
        earlier = pod_template(cluster.workloads.get(key))
        if earlier is None or _workload(key, manifest, earlier, synthetic).value != workload.value:
            yield from (synthetic.successor(pod, template, earlier) for pod in running)
        return
    for name, labels in replicas(key, map_at(manifest.content)):
        pod, count = POD.key(key.namespace, name), 1
        while pod in into.objects or pod in cluster.objects:
            pod = pod._replace(name=f"{name}.{(count := count + 1)}")
        yield synthetic.started(pod, key, template, labels)


def outdated_slices(cluster: Listing, written: FileObjects) -> Iterator[ObjectKey]:
    """The EndpointSlices that the files would outdate. Without them, endpoints come from the selectors alone."""

    def choice(value: object) -> object:
        if isinstance(value, Service):
            return value.selector, value.ports, value.publishes_unready
        return (value.labels, value.named_ports) if isinstance(value, Pod) else None

    rewritten = written.objects.keys() & cluster.objects.keys()
    changed = {key for key in rewritten if choice(written.objects[key].value) != choice(cluster.objects[key].value)}
    if not changed:
        return
    for key, parsed in cluster.objects.items():
        if isinstance(held := parsed.value, EndpointSlice) and key not in rewritten:
            manager = text_at(cluster.raw[key], "metadata", "labels", "endpointslice.kubernetes.io/managed-by")
            named = {held.service, *(endpoint.pod for endpoint in held.endpoints)}
            if manager == _SLICE_CONTROLLER and changed & named:
                yield key


def applied(raw: Object, live: Object) -> Object:
    """What `kubectl apply` makes of a manifest. `live` is the cluster's object, and is empty if there is none."""
    last = _last_applied(live)
    if live and group_and_kind(raw) in (NAMESPACE, POD):
        # Others label these too, and nothing else in them that a mesh reads can be changed.
        metadata = _merged(map_at(live, "metadata"), map_at(last, "metadata"), map_at(raw, "metadata"))
        raw = raw | {"metadata": metadata} | {name: live[name] for name in ("spec", "status") if name in live}
    elif last is not None:
        raw = _merged(live, last, raw)
    return in_place_of(raw, live)


def in_place_of(raw: Object, earlier: Object) -> Object:
    """The object with the age of the one that it replaces, and a Service's addresses. A new one is the youngest."""
    created = text_at(earlier, "metadata", "creationTimestamp") if earlier else _NEWEST
    raw = with_fields(raw, "metadata", creationTimestamp=created)
    if group_and_kind(raw) == KUBERNETES_GATEWAY:  # Its proxies' objects name it by this.
        raw = with_fields(raw, "metadata", uid=text_at(earlier, "metadata", "uid"))
    address = at(raw, "spec", "clusterIP")
    is_same_address = not at(raw, "spec", "clusterIPs") and (not address or address == at(earlier, "spec", "clusterIP"))
    if group_and_kind(raw) != SERVICE or not is_same_address:
        return raw
    kept = {name: at(earlier, "spec", name) for name in _ALLOCATED if not at(raw, "spec", name)}
    return with_fields(raw, "spec", **{name: value for name, value in kept.items() if value})


def _last_applied(live: Object) -> Object | None:
    """The manifest that kubectl last applied. Helm and server-side apply record none, and replace it all."""
    try:
        return map_at(json.loads(text_at(live, "metadata", "annotations", _LAST_APPLIED)))
    except (ValueError, RecursionError):
        return None


def _merged(live: Object, last: Object, written: Object) -> Object:
    """A three-way merge. A field that the manifest lacks goes only if the last had it. Lists are replaced whole."""
    result = {name: value for name, value in live.items() if name in written or name not in last}
    for name, value in written.items():
        is_nested = isinstance(value, dict) and isinstance(live.get(name), dict)
        result[name] = _merged(live[name], map_at(last, name), value) if is_nested else value
    return result
