"""Reads the inputs that the flags name."""

import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from controlplane.config.gatewayapi.gateway import ISTIO_CLASS, GatewayClass
from controlplane.config.keys import (
    ENDPOINT_SLICE,
    GATEWAY_CLASS,
    KUBERNETES_GATEWAY,
    NAMESPACE,
    SERVICE_ACCOUNT,
    ObjectKey,
)
from controlplane.config.kinds import ENDPOINTS, KINDS, Kind, Parsed
from controlplane.config.kubernetes.namespace import UNKNOWN_LABELS, Namespace
from controlplane.config.kubernetes.service_account import DEFAULT_ACCOUNT
from controlplane.config.label_selector import NAME_LABEL
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.config.parsing import parse_as
from controlplane.pipeline.compiler import Compiler
from meshctl.inputs.cluster import Listing, find_mesh_namespace, list_kind, read_cluster, read_workloads
from meshctl.inputs.coverage import InputCoverage
from meshctl.inputs.files import Files, read_files
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.managed_proxies import add_managed_proxies
from meshctl.inputs.objects import FileObjects, ParseCache, in_namespace, parse_manifests, written_key
from meshctl.inputs.raw import map_at, text_at
from meshctl.inputs.synthetic_pods import pod_template
from meshctl.kube import ForbiddenError, KubeCluster

# The control plane's image has certificate authorities, whether or not this machine does.
_SYSTEM_ROOTS = b"# The certificate authorities that the control plane trusts.\n"
_MIRRORING_CONTROLLER = "endpointslicemirroring-controller.k8s.io"


class LoadedInputs(NamedTuple):
    settings: CompilerSettings
    cluster: Listing
    files: Files
    written: FileObjects
    coverage: InputCoverage
    is_complete: bool
    namespace: str  # Of whatever names none.

    @property
    def notes(self) -> list[str]:
        return [*self.files.notes, *self.cluster.notes]

    def objects(self, with_files: bool = True) -> dict[ObjectKey, Parsed]:
        """All that the compiler is given."""
        found = self._unseen_namespaces() | self.cluster.objects
        if with_files:
            found |= self.written.objects | {broken.key: broken for broken in self.files.broken}
            for key in self.written.outdated:
                del found[key]
            found |= self._written_accounts()
        return found

    def compile(self, with_files: bool = True, checks_objects: bool = True) -> Compiler:
        compiler = Compiler(self.settings)
        compiler.checks_objects = checks_objects
        compiler.stage(self.objects(with_files))
        compiler.stage_time(time.time())
        compiler.commit()
        return compiler

    def _written_accounts(self) -> dict[ObjectKey, Parsed]:
        """The files' ServiceAccounts. With no cluster to list, also the one that it would make in each namespace."""
        written = (written_key(manifest.content) for manifest in self.files.manifests)
        keys = [key for key in written if key.is_a(SERVICE_ACCOUNT)]
        if not self.cluster.objects:
            namespaces = {key.namespace for key in (*keys, *self.written.objects)} - {""}
            keys += (SERVICE_ACCOUNT.key(name, DEFAULT_ACCOUNT) for name in namespaces)
        return {key: Parsed(key, key) for key in keys}

    def _unseen_namespaces(self) -> dict[ObjectKey, Parsed]:
        """A Namespace for each that objects name. Its labels are unknown, so `discoverySelectors` do not exclude it."""
        names = {key.namespace for key in (*self.cluster.objects, *self.written.objects)} - {""}
        keys = (NAMESPACE.key("", name) for name in names)
        others = () if self.is_complete else (UNKNOWN_LABELS,)
        return {key: Parsed(key, Namespace(frozenset({(NAME_LABEL, key.name), *others}))) for key in keys}


class RawInputs(NamedTuple):
    """The files and the cluster, before the one is laid over the other."""

    files: Files
    cluster: Listing
    namespace: str


def load(options: InputOptions, kinds: Sequence[Kind] = KINDS) -> LoadedInputs:
    """Reads and parses the inputs. `kinds` are those to read from a cluster."""
    return parse_inputs(read(options, kinds), options, ParseCache())


def read(options: InputOptions, kinds: Sequence[Kind] = KINDS, earlier: Files | None = None) -> RawInputs:
    files = read_files(options.paths, earlier, options.fetches_remote) if options.paths else Files()
    cluster = KubeCluster(options.kubeconfig, options.context) if options.uses_cluster else None
    namespace = options.namespace or (cluster.default_namespace if cluster else "default")
    files.manifests = [in_namespace(manifest, namespace) for manifest in files.manifests]
    if not cluster:
        return RawInputs(files, Listing(), namespace)
    written = [(written_key(written.content), written.content) for written in files.manifests]
    mesh_namespace = find_mesh_namespace(cluster) if options.finds_mesh_namespace else options.mesh_namespace
    named = {namespace, mesh_namespace, *(key.namespace for key, _ in written)}
    listing = read_cluster(cluster, kinds, named - {""}, mesh_namespace, [(key, map_at(raw)) for key, raw in written])
    listing.workloads = read_workloads(
        cluster, {key: text_at(raw, "apiVersion") for key, raw in written if pod_template(raw)}
    )
    _read_endpoints(cluster, listing, {key for key, _ in written if key.is_a(ENDPOINTS.group_kind)})
    return RawInputs(files, listing, namespace)


def _read_endpoints(cluster: KubeCluster, listing: Listing, written: set[ObjectKey]) -> None:
    """Puts the cluster's version of the files' Endpoints in place of the slices that it has mirrored them to."""
    for namespace in sorted({key.namespace for key in written}):
        with contextlib.suppress(ForbiddenError):  # They then look new.
            for item in list_kind(cluster, ENDPOINTS, namespace) or ():
                if (parsed := parse_as(ENDPOINTS, item)).key in written:
                    listing.objects[parsed.key], listing.raw[parsed.key] = parsed, item
    for key in [key for key in listing.raw if written and key.is_a(ENDPOINT_SLICE)]:
        labels = map_at(listing.raw[key], "metadata", "labels")
        source = ENDPOINTS.group_kind.key(key.namespace, text_at(labels, "kubernetes.io/service-name"))
        if source in written and labels.get("endpointslice.kubernetes.io/managed-by") == _MIRRORING_CONTROLLER:
            del listing.objects[key], listing.raw[key]


def parse_inputs(reading: RawInputs, options: InputOptions, shared: ParseCache) -> LoadedInputs:
    files, listing, namespace = reading
    options = options._replace(mesh_namespace=listing.mesh_namespace or options.mesh_namespace)
    written = parse_manifests(files.manifests, listing, shared, options.keeps_namesakes)
    coverage = InputCoverage(files, written, listing, options)
    settings = CompilerSettings(
        derives_endpoints=bool(options.paths),
        namespace=options.mesh_namespace,
        system_roots=_SYSTEM_ROOTS,
        takes_istio_class=options.replaces_istio or not coverage.has_istiod,
    )
    for objects in (listing.objects, written.objects) if options.replaces_istio else ():
        found = objects.get(key := GATEWAY_CLASS.key("", ISTIO_CLASS))
        if found and isinstance(found.value, GatewayClass) and found.value.controller.startswith("istio.io/"):
            objects[key] = found._replace(value=None)
    inputs = LoadedInputs(settings, listing, files, written, coverage, options.is_complete, namespace)
    if options.paths and any(key.is_a(KUBERNETES_GATEWAY) for key in (*written.objects, *listing.objects)):
        add_managed_proxies(settings, inputs.objects(), written, listing, shared, coverage)
    return inputs
