"""The annotations that give the proxy volumes of the pod's choice, such as one with certificate files."""

from collections.abc import Mapping, Sequence

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.schema.documents import SyntaxProblem, read_documents
from controlplane.config.schema.limits import excess
from controlplane.config.schema.spec import likely_field
from controlplane.injection.fields import InjectionError, Object, objects, text

USER_VOLUME = "sidecar.istio.io/userVolume"
USER_VOLUME_MOUNT = "sidecar.istio.io/userVolumeMount"
# The API server drops a field that it does not know, and makes an emptyDir of a volume with no source.
_FIELDS = {
    USER_VOLUME: "name awsElasticBlockStore azureDisk azureFile cephfs cinder configMap csi downwardAPI emptyDir "
    "ephemeral fc flexVolume flocker gcePersistentDisk gitRepo glusterfs hostPath image iscsi nfs "
    "persistentVolumeClaim photonPersistentDisk portworxVolume projected quobyte rbd scaleIO secret "
    "storageos vsphereVolume",
    USER_VOLUME_MOUNT: "name mountPath mountPropagation readOnly recursiveReadOnly subPath subPathExpr",
}
_EXAMPLES = {
    USER_VOLUME: '{"certs": {"secret": {"secretName": "client"}}}',
    USER_VOLUME_MOUNT: '{"certs": {"mountPath": "/etc/certs"}}',
}
_ISTIOS_VOLUMES = (
    *("istio-envoy", "istio-data", "istio-podinfo", "istio-token", "istiod-ca-cert"),
    *("workload-socket", "workload-certs", "credential-socket"),
)


def read_entries(annotations: Mapping[str, str], name: str, report: Report) -> list[Object]:
    """The volumes or the mounts of one annotation: a map of them by name, or a list."""
    try:
        documents = read_documents(annotations.get(name, "").encode(errors="replace"))
    except SyntaxProblem as problem:
        raise InjectionError(f"annotation {name}: line {problem.line}: {problem}") from None
    entries = _by_name([document.content for document in documents])
    if entries is None or excess(entries):
        raise InjectionError(f"annotation {name}: it is not a map such as {_EXAMPLES[name]}, or a list")
    return [_known_fields(name, {"name": key} | entry, report) for key, entry in entries]


def report_unmatched(
    spec: Object, containers: Sequence[tuple[FieldPath, Object]], annotations: Mapping[str, str], report: Report
) -> None:
    """Reports a user volume that nothing mounts, and a mount of a volume that only Istio's injector adds.

    Any other missing volume may yet come from a StatefulSet's claims or from a later webhook.
    """
    added, of_proxy = (
        [entry["name"] for entry in read_entries(annotations, name, Report(report.subject))]
        for name in (USER_VOLUME, USER_VOLUME_MOUNT)
    )
    mounts: list[tuple[FieldPath, str]] = [(("metadata", "annotations", USER_VOLUME_MOUNT), name) for name in of_proxy]
    for path, container in containers:
        for key in ("volumeMounts", "volumeDevices"):
            mounts += [((*path, key, place), text(each, "name")) for place, each in enumerate(objects(container, key))]
    present = {*added, *(text(volume, "name") for volume in objects(spec, "volumes"))}
    for path, name in mounts:
        if name in _ISTIOS_VOLUMES and name not in present:
            message = f"only Istio adds the volume {name}, and Kubernetes refuses a pod that mounts a missing volume"
            report.add(Code.UNUSABLE_VALUE, path, message, "remove the mount, or give the pod a volume of this name")
    for name in sorted(set(added) - {name for _, name in mounts}):
        path, hint = ("metadata", "annotations", USER_VOLUME), f"give it the same name in {USER_VOLUME_MOUNT}"
        report.add(Code.NO_EFFECT, path, f"nothing mounts the volume {name!r:.80}", hint)


def _by_name(contents: list[object]) -> list[tuple[str, Object]] | None:
    match contents:
        case [dict() as found] if all(isinstance(entry, dict) for entry in found.values()):
            return list(found.items())
        case [list() as found]:
            contents = found
    entries = [(str(position), entry) for position, entry in enumerate(contents) if isinstance(entry, dict)]
    return entries if len(entries) == len(contents) else None


def _known_fields(name: str, entry: Object, report: Report) -> Object:
    # Istio reads them in any case, so `readonly` is common.
    known, kept = {field.lower(): field for field in _FIELDS[name].split()}, {}
    for field, value in entry.items():
        if field.lower() in known:
            kept[known[field.lower()]] = value
            continue
        likely = likely_field(field, known.values())
        hint = f"did you mean {likely}?" if likely else f"write it like {_EXAMPLES[name]}"
        path = ("metadata", "annotations", name)
        report.add(Code.UNKNOWN_FIELD, path, f"there is no field {field!r:.80}; it is ignored", hint)
    if not isinstance(kept["name"], str):
        raise InjectionError(f"annotation {name}: the name {kept['name']!r:.80} must be text: put it in quotes")
    if name == USER_VOLUME and len(kept) != 2:
        raise InjectionError(f"annotation {name}: {kept['name']!r:.80} needs one source, such as secret or configMap")
    if name == USER_VOLUME_MOUNT and not (kept.get("mountPath") and isinstance(kept["mountPath"], str)):
        raise InjectionError(f"annotation {name}: {kept['name']!r:.80} needs a mountPath")
    return kept
