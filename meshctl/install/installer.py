"""Planning an install, applying it, and removing it.

Everything that can stop an install is found before the first write. An interrupted removal can be run again.
"""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from controlplane.kube.api import STRATEGIC_MERGE, Object
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install import objects
from meshctl.install.edits import is_of_this_version, with_edits
from meshctl.install.objects import CRD, WEBHOOK_KINDS, InstallSettings, Ref, is_of_gateway, is_ours, labels, render
from meshctl.install.root_namespace import RootChoice, choose_root, notes_without_cluster
from meshctl.kube import KubeCluster
from meshctl.output.terminal import counted

ReportProgress = Callable[[str], None]

# Server-side apply leaves alone what others have set, such as the webhook's caBundle and a Service's node ports.
_APPLY = "?fieldManager=meshctl-install&force=true"
_POLL_SECONDS = 0.5
# The webhooks go first, since one refuses pods once nothing answers it. Then the control plane loses its rights,
# so that it cannot put back what is removed while it shuts down.
_FIRST = (*WEBHOOK_KINDS, "ClusterRole", "Role")


class InstallPlan(NamedTuple):
    """What to apply. `untouched` are printed by a dry run alone, or a tool that prunes would delete them."""

    settings: InstallSettings
    manifests: list[Object]
    notes: list[str]
    untouched: tuple[Object, ...] = ()


class InstallFlags(NamedTuple):
    """The operator's choices. What is not chosen stays as it is installed."""

    namespace: str | None = None
    image: str | None = None
    envoy_image: str | None = None
    components: frozenset[str] = frozenset()


def plan_for_empty_cluster(flags: InstallFlags) -> InstallPlan:
    settings = InstallSettings(
        flags.namespace or defaults.NAMESPACE,
        flags.image or defaults.IMAGE,
        flags.envoy_image or defaults.ENVOY_IMAGE,
        add_ons=tuple(add_on for add_on in defaults.ADD_ONS if add_on in flags.components),
    )
    note = "There is no kubeconfig: this is for a cluster with neither Istio nor meshctl"
    notes = [note, *notes_without_cluster(settings.namespace)]
    return InstallPlan(settings, [with_edits(manifest, None) for manifest in render(settings)], notes)


def plan(cluster: KubeCluster, flags: InstallFlags) -> InstallPlan:
    settings, installed = _settings(cluster, flags)
    manifests, untouched, foreign_crds = [], [], 0
    for manifest, as_installed in zip(render(settings), render(installed), strict=True):
        ref = Ref.to(manifest)
        existing = ref.find(cluster)
        if existing and "deletionTimestamp" in existing["metadata"]:
            raise CommandError(f"{ref} is being deleted; try again when it has gone")
        if existing and ref.kind == "Service" and is_of_gateway(manifest):
            manifest["spec"]["type"] = existing["spec"]["type"]  # Istio's coming or going changes only the default.
        if existing is None or is_ours(existing):
            manifests.append(with_edits(manifest, existing, as_installed))
        elif ref.kind == "Namespace":
            untouched.append(with_edits(manifest, existing))
        elif ref.kind == CRD:
            foreign_crds += 1
            if labels(manifest).items() <= labels(existing).items():  # Istio has taken over one of ours.
                untouched.append(manifest | {"spec": existing["spec"]})
        else:
            raise CommandError(f"{ref} exists and is not meshctl's; remove or rename it first")
        if existing is None and (ref.kind, ref.name) == ("Deployment", defaults.GATEWAY_BESIDE_ISTIO):
            _refuse_to_take_traffic(cluster, manifest)
    is_installed = objects.installed_namespace(cluster) is not None
    root = choose_root(cluster, settings.namespace, is_installed=is_installed, beside_istio=settings.beside_istio)
    return _with_root(InstallPlan(settings, manifests, _notes(settings, flags, foreign_crds), tuple(untouched)), root)


def _with_root(plan: InstallPlan, root: RootChoice) -> InstallPlan:
    """New settings come straight after their namespace, so that an interrupted install never exists without them."""
    manifests = [*filter(None, [root.created]), *plan.manifests]
    manifests.sort(key=lambda manifest: manifest["kind"] != "Namespace")
    untouched = (*plan.untouched, *filter(None, [root.kept]))
    return InstallPlan(plan.settings, manifests, [*plan.notes, *root.notes], untouched)


def _settings(cluster: KubeCluster, flags: InstallFlags) -> tuple[InstallSettings, InstallSettings]:
    """The settings to install with, and the same with the images that are installed."""
    installed = objects.installed_namespace(cluster)
    if installed and flags.namespace not in (None, installed):
        raise CommandError(f"meshctl is installed in namespace {installed}; to move it, run `meshctl uninstall` first")
    namespace = flags.namespace or installed or defaults.NAMESPACE
    beside_istio, control_plane = objects.has_istio(cluster), Ref("Deployment", defaults.NAME, namespace).find(cluster)
    image, envoy_image = objects.images_of(control_plane)
    # The webhook is applied with the gateway, so an install that timed out before them still counts as the first.
    is_first = not Ref(objects.WEBHOOKS, defaults.NAME).find(cluster)
    gateway = objects.installed_gateway(cluster, namespace)
    if defaults.GATEWAY_COMPONENT in flags.components or (is_first and not beside_istio):
        gateway = objects.gateway_name(cluster, namespace, beside_istio=beside_istio)
    add_ons = {*flags.components, *objects.installed_add_ons(cluster, namespace)}
    settings = InstallSettings(
        namespace,
        flags.image or _kept_image(image, defaults.IMAGE),
        flags.envoy_image or _kept_image(envoy_image, defaults.ENVOY_IMAGE),
        gateway,
        beside_istio,
        tuple(add_on for add_on in defaults.ADD_ONS if add_on in add_ons),
    )
    # Another version's image would refuse this one's flags.
    if control_plane and not (flags.image or settings.image == defaults.IMAGE or is_of_this_version(control_plane)):
        raise CommandError(f"{image} was installed by another version of meshctl; name this version's with --image")
    return settings, settings._replace(image=image, envoy_image=envoy_image)


def _kept_image(installed: str, default: str) -> str:
    """The installed image, unless it is an older release's default."""
    repository, _, tag = default.partition(":")
    if found := re.fullmatch(rf"{re.escape(repository)}:v?([0-9]+(?:\.[0-9]+)*)", installed):
        old, new = ([*map(int, version.lstrip("v").split("."))] for version in (found[1], tag))
        return default if old < new else installed
    return installed


def _refuse_to_take_traffic(cluster: KubeCluster, gateway: Object) -> None:
    namespace, pod_labels = gateway["metadata"]["namespace"], labels(gateway["spec"]["template"])
    for service in objects.list_all(cluster, "Service", namespace):
        selector = service["spec"].get("selector")
        if selector and selector.items() <= pod_labels.items() and not is_ours(service):
            raise CommandError(
                f"Service {namespace}/{service['metadata']['name']} would send its traffic to meshctl's gateway too; "
                "narrow its selector, or install in another namespace with -n"
            )


def _notes(settings: InstallSettings, flags: InstallFlags, foreign_crds: int) -> list[str]:
    notes = []
    if settings.beside_istio:
        label = f"{defaults.INJECTION_LABEL}=enabled"
        notes.append(f"Istio is installed: only namespaces labelled {label} are injected and validated")
    if settings.gateway is None:
        notes.append(f"There is no gateway. `--with {defaults.GATEWAY_COMPONENT}` adds one")
    elif settings.gateway != defaults.GATEWAY:
        notes.append(f"The gateway is named {settings.gateway}")
    if not flags.image and settings.image != defaults.IMAGE:
        notes.append(f"The image stays {settings.image}")
    if foreign_crds:
        notes.append(f"CRDs that are not meshctl's stay as they are: {foreign_crds}")
    return notes


def install(cluster: KubeCluster, manifests: Sequence[Object], timeout: int, report: ReportProgress) -> None:
    """Applies the manifests and waits until they are ready. A timeout of 0 does not wait."""
    deadline = time.monotonic() + timeout
    # The webhook refuses pods while nothing answers it, so a control plane that cannot start must not get one.
    split = next(index for index, manifest in enumerate(manifests) if manifest["kind"] in WEBHOOK_KINDS)
    for stage in (manifests[:split], manifests[split:]):
        for manifest in stage:
            report(f"{Ref.to(manifest)}: {_apply(cluster, manifest)}")
        for ref in map(Ref.to, stage):
            if timeout and ref.kind in objects.KINDS_WITH_READINESS:
                _wait(cluster, ref, deadline, report)


def _apply(cluster: KubeCluster, manifest: Object) -> str:
    ref = Ref.to(manifest)
    before = ref.find(cluster)
    after = cluster.write("PATCH", ref.path + _APPLY, manifest, f"apply {ref}", "application/apply-patch+yaml")
    if ref.kind in WEBHOOK_KINDS:
        after = _drop_other_webhooks(cluster, manifest, after)
    if before is None:
        return "created"
    return "unchanged" if _revision(before) == _revision(after) else "updated"


def _revision(resource: Object) -> object:
    """The generation where the kind has one, since that does not count changes of status."""
    return resource["metadata"].get("generation") or resource["metadata"]["resourceVersion"]


def _drop_other_webhooks(cluster: KubeCluster, wanted: Object, live: Object) -> Object:
    """Removes entries that kubectl made. Applying leaves them, and beside Istio they would claim its namespaces."""
    extra = {webhook["name"] for webhook in live["webhooks"]} - {webhook["name"] for webhook in wanted["webhooks"]}
    if not extra:
        return live
    ref = Ref.to(wanted)
    patch = {"webhooks": [{"name": name, "$patch": "delete"} for name in sorted(extra)]}
    return cluster.write("PATCH", ref.path, patch, f"update {ref}", STRATEGIC_MERGE)


def _wait(cluster: KubeCluster, ref: Ref, deadline: float, report: ReportProgress) -> None:
    reported = None
    while reason := objects.why_not_ready(cluster, ref):
        if time.monotonic() > deadline:
            raise CommandError(f"timed out waiting for {ref}: {reason}")
        if reason != reported:
            report(f"Waiting for {ref}: {reason}")
            reported = reason
        time.sleep(_POLL_SECONDS)
    if ref.kind != CRD:
        report(f"{ref}: ready")


def remove(cluster: KubeCluster, namespace: str, *, purge: bool) -> Iterator[str]:
    """Removes meshctl, and yields a line for each thing done."""
    shipped = [
        Ref.to(manifest)
        for gateway in (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO)
        for manifest in render(InstallSettings(namespace, gateway=gateway, add_ons=defaults.ADD_ONS))
    ]
    ours = [ref for ref in dict.fromkeys(shipped) if is_ours(ref.find(cluster))]
    crds = [ref for ref in ours if ref.kind == CRD]
    # The binding records where meshctl is installed, so it goes last.
    binding = [ref for ref in ours if ref.kind == "ClusterRoleBinding"]
    first = [ref for kind in _FIRST for ref in ours if ref.kind == kind]
    rest = [ref for ref in reversed(ours) if ref not in (*crds, *binding, *first)]

    leases = [Ref("Lease", name, namespace) for name in defaults.LEASES]
    yield from _delete(cluster, [*first, *rest, *leases])
    ca_bundles = objects.list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}")
    refs = [Ref("ConfigMap", defaults.ROOT_CONFIG_MAP, bundle["metadata"]["namespace"]) for bundle in ca_bundles]
    if count := len(list(_delete(cluster, refs))):
        yield f"ConfigMap {defaults.ROOT_CONFIG_MAP}: deleted from {counted(count, 'namespace')}"
    if purge:
        kept_by_default = [Ref("Secret", defaults.CA_SECRET, namespace), Ref("ConfigMap", defaults.NAME, namespace)]
        yield from _delete(cluster, kept_by_default)
        if crds and objects.has_istio(cluster):
            yield "The CRDs stay, because Istio is installed and reads their objects"
        else:
            yield from _delete(cluster, crds)
    yield from _delete(cluster, binding)


def remove_component(cluster: KubeCluster, namespace: str, name: str) -> Iterator[str]:
    if name == defaults.GATEWAY_COMPONENT:
        settings = InstallSettings(namespace, gateway=objects.gateway_name(cluster, namespace))
        manifests = list(filter(is_of_gateway, render(settings)))
    else:
        manifests = objects.render_folder(InstallSettings(namespace), name)
    refs = map(Ref.to, reversed(manifests))
    return _delete(cluster, [ref for ref in refs if is_ours(ref.find(cluster))])


def _delete(cluster: KubeCluster, refs: list[Ref]) -> Iterator[str]:
    for ref in refs:
        if cluster.delete(ref.path, str(ref)):
            yield f"{ref}: deleted"
