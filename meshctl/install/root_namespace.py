"""Chooses the root namespace of a new installation, which is its own unless mesh-wide rules are elsewhere already."""

from collections.abc import Iterator

from controlplane.config.keys import DESTINATION_RULE, SIDECAR
from controlplane.config.kinds import KINDS
from controlplane.config.mesh.mesh_config import written_root_namespace
from controlplane.kube.api import Object, api_path
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install.objects import Ref, istio_injectors, labels, list_all
from meshctl.kube import KubeCluster

_MESH_WIDE_KINDS = [kind for kind in KINDS if kind.is_security_policy or kind.group_kind in (DESTINATION_RULE, SIDECAR)]


def notes_without_cluster(namespace: str) -> tuple[str, ...]:
    """None is chosen then, since applying it would replace the settings of an installation that exists."""
    return _notes(namespace, defaults.NAMESPACE, "unless the settings name another")


def choose_root(
    cluster: KubeCluster, namespace: str, settings: Object | None, *, beside_istio: bool
) -> tuple[str | None, tuple[str, ...]]:
    """The root namespace, and notes on it. An uninstall leaves the settings and the CA, so the installation goes on."""
    if settings:
        root = _root_in(settings)
        return root, _notes(namespace, root, f"by the settings in {Ref.to(settings)}") if root else ()
    if Ref("Secret", defaults.CA_SECRET, namespace).find(cluster):
        root, reason = defaults.NAMESPACE, "as it was before meshctl was uninstalled"
    elif beside_istio:
        root, reason = _root_of_istio(cluster, namespace), "as it is for Istio"
    elif kind := _mesh_wide_kind_in(cluster, defaults.NAMESPACE):
        root, reason = defaults.NAMESPACE, f"because its {kind} objects may be meant for the whole mesh"
    else:
        root, reason = namespace, ""
    return root, (*_notes(namespace, root, reason), *_left_behind(cluster, root))


def _notes(namespace: str, root: str, reason: str = "") -> tuple[str, ...]:
    note = f"The root namespace, for mesh-wide rules and policies, is {', '.join(filter(None, (root, reason)))}"
    return () if root == namespace == defaults.NAMESPACE else (note,)


def trusted_namespaces(cluster: KubeCluster, namespace: str) -> set[str]:
    """Anyone may run an istiod in a namespace of their own, but only an administrator can have a webhook call it."""
    services = (webhook["clientConfig"].get("service") for webhook in istio_injectors(cluster))
    return {namespace, defaults.NAMESPACE, *(service["namespace"] for service in services if service)}


def _root_of_istio(cluster: KubeCluster, namespace: str) -> str:
    """That of the default revision, or else of the first."""
    trusted = trusted_namespaces(cluster, namespace)
    istiods = list_all(cluster, "Deployment", labelSelector="app=istiod")
    revisions = ((labels(istiod).get("istio.io/rev", "default"), istiod["metadata"]["namespace"]) for istiod in istiods)
    names = [("istio" if revision == "default" else f"istio-{revision}", home) for revision, home in revisions]
    names.sort(key=lambda name: (name[1] not in trusted, name))
    if not (settings := next(filter(None, (Ref("ConfigMap", *name).find(cluster) for name in names)), None)):
        return defaults.NAMESPACE
    if (home := settings["metadata"]["namespace"]) not in trusted:
        raise CommandError(
            f"cannot tell Istio's root namespace, as no webhook calls the istiod in {home}; name it "
            "with `--set meshConfig.rootNamespace=NAME`"
        )
    if root := _root_in(settings):
        return root
    raise CommandError(f"cannot read Istio's root namespace from {Ref.to(settings)}; mend its key `mesh` first")


def _left_behind(cluster: KubeCluster, root: str) -> Iterator[str]:
    """A note for each root namespace of a removed installation that still holds rules.

    It is not taken over, since anyone may write such settings in a namespace of their own.
    """
    left = list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.NAME}")
    for earlier in sorted({_root_in(settings) or root for settings in left} - {root}):
        if kind := _mesh_wide_kind_in(cluster, earlier):
            yield f"The {kind} objects in {earlier}, an earlier root namespace, apply only there: copy them to {root}"


def _root_in(settings: Object) -> str | None:
    """None if the settings cannot be read."""
    root = written_root_namespace(settings)
    return defaults.NAMESPACE if root == "" else root


def _mesh_wide_kind_in(cluster: KubeCluster, namespace: str) -> str | None:
    """The first kind that a root namespace gives to the whole mesh, and that this one has objects of."""
    for kind in _MESH_WIDE_KINDS:
        paths = (api_path(kind.group, kind.plural, namespace, version=version) for version in kind.versions)
        if any(cluster.all_items(path, kind.plural) for path in paths):
            return kind.name
    return None
