"""Reads the inputs that the flags name."""

from collections.abc import Sequence
from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.config.kinds import KINDS, Kind, Parsed
from controlplane.config.namespace import NAME_LABEL, UNKNOWN_LABELS
from controlplane.pipeline.compiler import Compiler
from controlplane.translate.tables import Settings
from meshctl.kube import Cluster
from meshctl.world.cluster import Listing, read_cluster
from meshctl.world.files import Files, read_files
from meshctl.world.flags import Inputs
from meshctl.world.objects import FileObjects, in_namespace, parse_manifests, written_key
from meshctl.world.sight import ClusterSight, FileSight, FullSight, PendingSight, Sight

# The control plane's image has certificate authorities, whether or not this machine does.
_SYSTEM_ROOTS = b"# The certificate authorities that the control plane trusts.\n"


class World(NamedTuple):
    settings: Settings
    cluster: Listing
    files: Files
    written: FileObjects
    sight: Sight
    is_complete: bool
    namespace: str  # Of whatever names none.

    @property
    def notes(self) -> list[str]:
        return [*self.files.notes, *self.cluster.notes]

    def compile(self, with_files: bool = True, checks_objects: bool = True) -> Compiler:
        compiler = Compiler(self.settings)
        compiler.checks_objects = checks_objects
        compiler.stage(self._unseen_namespaces() | self.cluster.objects)
        if with_files:
            compiler.stage(self.written.objects | {each.key: each for each in self.files.broken})
        compiler.commit()
        return compiler

    def _unseen_namespaces(self) -> dict[ObjectKey, Parsed]:
        """Without its labels, nothing says that `discoverySelectors` leave a namespace out."""
        names = {key.namespace for key in (*self.cluster.objects, *self.written.objects)} - {""}
        keys = (ObjectKey("Namespace", "", name) for name in names)
        others = () if self.is_complete else (UNKNOWN_LABELS,)
        return {key: Parsed(key, frozenset({(NAME_LABEL, key.name), *others})) for key in keys}


def load(inputs: Inputs, kinds: Sequence[Kind] = KINDS) -> World:
    """`kinds` are those to read from a cluster."""
    files = read_files(inputs.paths) if inputs.paths else Files()
    cluster = Cluster(inputs.kubeconfig, inputs.context) if inputs.uses_cluster else None
    namespace = inputs.namespace or (cluster.default_namespace if cluster else "default")
    files.manifests = [in_namespace(manifest, namespace) for manifest in files.manifests]
    listing = Listing()
    if cluster:
        named = {namespace, inputs.mesh_namespace, *(written_key(each.content).namespace for each in files.manifests)}
        listing = read_cluster(cluster, kinds, named - {""}, inputs.mesh_namespace)
    written = parse_manifests(files.manifests, listing.raw)
    sight: Sight
    if cluster:
        sight = ClusterSight(listing.limits)
    else:
        sight = FullSight() if inputs.is_complete else FileSight(files, written.objects.values(), inputs.mesh_namespace)
    settings = Settings(
        derives_endpoints=bool(inputs.paths), namespace=inputs.mesh_namespace, system_roots=_SYSTEM_ROOTS
    )
    return World(settings, listing, files, written, PendingSight(files, sight), inputs.is_complete, namespace)
