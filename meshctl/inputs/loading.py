"""Reads the inputs that the flags name."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from controlplane.config.keys import NAMESPACE, ObjectKey
from controlplane.config.kinds import KINDS, Kind, Parsed
from controlplane.config.kubernetes.namespace import NAME_LABEL, UNKNOWN_LABELS
from controlplane.pipeline.compiler import Compiler
from controlplane.translate.tables import CompilerSettings
from meshctl.inputs.cluster import Listing, read_cluster, read_workloads
from meshctl.inputs.coverage import ClusterSight, FileSight, FullSight, IstioSight, PendingSight, Sight
from meshctl.inputs.files import Files, read_files
from meshctl.inputs.flags import Inputs
from meshctl.inputs.objects import FileObjects, Shared, in_namespace, parse_manifests, written_key
from meshctl.inputs.raw import text_at
from meshctl.inputs.synthetic_pods import pod_template
from meshctl.kube import Cluster

# The control plane's image has certificate authorities, whether or not this machine does.
_SYSTEM_ROOTS = b"# The certificate authorities that the control plane trusts.\n"


class World(NamedTuple):
    settings: CompilerSettings
    cluster: Listing
    files: Files
    written: FileObjects
    sight: Sight
    is_complete: bool
    namespace: str  # Of whatever names none.

    @property
    def notes(self) -> list[str]:
        return [*self.files.notes, *self.cluster.notes]

    def objects(self, with_files: bool = True) -> dict[ObjectKey, Parsed]:
        """All that the compiler is given."""
        found = self._unseen_namespaces() | self.cluster.objects
        if with_files:
            found |= self.written.objects | {each.key: each for each in self.files.broken}
            for key in self.written.outdated:
                del found[key]
        return found

    def compile(self, with_files: bool = True, checks_objects: bool = True) -> Compiler:
        compiler = Compiler(self.settings)
        compiler.checks_objects = checks_objects
        compiler.stage(self.objects(with_files))
        compiler.commit()
        return compiler

    def _unseen_namespaces(self) -> dict[ObjectKey, Parsed]:
        """Without its labels, nothing says that `discoverySelectors` leave a namespace out."""
        names = {key.namespace for key in (*self.cluster.objects, *self.written.objects)} - {""}
        keys = (NAMESPACE.key("", name) for name in names)
        others = () if self.is_complete else (UNKNOWN_LABELS,)
        return {key: Parsed(key, frozenset({(NAME_LABEL, key.name), *others})) for key in keys}


class _LazySight:
    """Only a diagnostic about something missing needs one, and most meshes have none."""

    def __init__(self, make: Callable[[], Sight]) -> None:
        self._sight = functools.cache(make)

    def blind_to(self, key: ObjectKey) -> str | None:
        return self._sight().blind_to(key)


class Reading(NamedTuple):
    """The files and the cluster, before the one is laid over the other."""

    files: Files
    cluster: Listing
    namespace: str


def load(inputs: Inputs, kinds: Sequence[Kind] = KINDS) -> World:
    """`kinds` are those to read from a cluster."""
    return world_of(read(inputs, kinds), inputs, Shared())


def read(inputs: Inputs, kinds: Sequence[Kind] = KINDS, earlier: Files | None = None) -> Reading:
    files = read_files(inputs.paths, earlier) if inputs.paths else Files()
    cluster = Cluster(inputs.kubeconfig, inputs.context) if inputs.uses_cluster else None
    namespace = inputs.namespace or (cluster.default_namespace if cluster else "default")
    files.manifests = [in_namespace(manifest, namespace) for manifest in files.manifests]
    if not cluster:
        return Reading(files, Listing(), namespace)
    written = [(written_key(each.content), each.content) for each in files.manifests]
    named = {namespace, inputs.mesh_namespace, *(key.namespace for key, _ in written)}
    listing = read_cluster(cluster, kinds, named - {""}, inputs.mesh_namespace)
    listing.workloads = read_workloads(
        cluster, {key: text_at(raw, "apiVersion") for key, raw in written if pod_template(raw)}
    )
    return Reading(files, listing, namespace)


def world_of(reading: Reading, inputs: Inputs, shared: Shared) -> World:
    files, listing, namespace = reading
    written = parse_manifests(files.manifests, listing, shared, inputs.keeps_namesakes)

    def sight() -> Sight:
        if inputs.uses_cluster:
            return PendingSight(files, ClusterSight(listing.limits))
        held = written.objects.values()
        return PendingSight(files, FullSight() if inputs.is_complete else FileSight(files, held, inputs.mesh_namespace))

    settings = CompilerSettings(
        derives_endpoints=bool(inputs.paths), namespace=inputs.mesh_namespace, system_roots=_SYSTEM_ROOTS
    )
    lazy = _LazySight(lambda: IstioSight([*listing.objects.values(), *written.objects.values()], sight()))
    return World(settings, listing, files, written, lazy, inputs.is_complete, namespace)
