"""The two inputs that are compared: the baseline, and the baseline once the files are applied."""

from controlplane.config.keys import DOCUMENT, ObjectKey
from controlplane.config.kinds import KINDS, Origin
from meshctl.errors import CommandError
from meshctl.inputs.cluster import Listing
from meshctl.inputs.files import Files, Manifest
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs, RawInputs, parse_inputs, read
from meshctl.inputs.objects import ParseCache, in_place_of, is_encrypted, written_key
from meshctl.inputs.raw import group_and_kind, map_at, text_at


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
    identities = list(map(_identity, old.manifests))
    earlier = {identity: map_at(manifest.content) for identity, manifest in zip(identities, old.manifests, strict=True)}
    written = [
        _succeeding(manifest, earlier.get(_identity(manifest), {})) if has_ages else manifest
        for manifest in new.manifests
    ]
    notes = [*old.notes, *new.notes]
    if prunes:
        files = Files(written, [], new.texts, notes)
    else:
        replaced = set(map(_identity, written))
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


def _identity(manifest: Manifest) -> tuple[str, ObjectKey]:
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
    for key in after.written.objects.keys() - after.written.owners.keys():
        if key.group_kind in is_read and key.namespace not in cluster.limits.get(key.group_kind, (key.namespace,)):
            unseen.append(key)
    if unseen:
        raise CommandError(f"cannot compare {min(unseen)}: you may not list its kind there")
