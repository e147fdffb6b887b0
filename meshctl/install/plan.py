"""Deciding what to apply to one cluster. Everything that can stop an install is found before the first write."""

import re
from typing import NamedTuple

from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install.edits import is_of_this_version, with_edits
from meshctl.install.manifests import InstallSettings, is_of_gateway, render
from meshctl.install.objects import CRD, WEBHOOKS, Ref, is_ours, labels, list_all
from meshctl.install.state import (
    gateway_name,
    has_istio,
    images_of,
    installed_add_ons,
    installed_gateway,
    installed_namespace,
)
from meshctl.kube import KubeCluster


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
    return InstallPlan(settings, [with_edits(manifest, None) for manifest in render(settings)], [note])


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
    return InstallPlan(settings, manifests, _notes(settings, flags, foreign_crds), tuple(untouched))


def _settings(cluster: KubeCluster, flags: InstallFlags) -> tuple[InstallSettings, InstallSettings]:
    """The settings to install with, and the same with the images that are installed."""
    installed = installed_namespace(cluster)
    if installed and flags.namespace not in (None, installed):
        raise CommandError(f"meshctl is installed in namespace {installed}; to move it, run `meshctl uninstall` first")
    namespace = flags.namespace or installed or defaults.NAMESPACE
    beside_istio, control_plane = has_istio(cluster), Ref("Deployment", defaults.NAME, namespace).find(cluster)
    image, envoy_image = images_of(control_plane)
    # The webhook is applied with the gateway, so an install that timed out before them still counts as the first.
    is_first = not Ref(WEBHOOKS, defaults.NAME).find(cluster)
    gateway = installed_gateway(cluster, namespace)
    if defaults.GATEWAY_COMPONENT in flags.components or (is_first and not beside_istio):
        gateway = gateway_name(cluster, namespace, beside_istio=beside_istio)
    add_ons = {*flags.components, *installed_add_ons(cluster, namespace)}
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
    for service in list_all(cluster, "Service", namespace):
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
