"""Deciding what to apply to one cluster. Everything that can stop an install is found before the first write."""

import re
from typing import NamedTuple

from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install import survey
from meshctl.install.edits import is_of_this_version, with_edits
from meshctl.install.manifests import Settings, is_of_gateway, render
from meshctl.install.objects import CRD, WEBHOOKS, Ref, is_ours, labels, list_all
from meshctl.kube import Cluster, Object


class Plan(NamedTuple):
    """`untouched` are for a dry run alone: a tool that prunes would delete them if its output left them out."""

    settings: Settings
    manifests: list[Object]
    notes: list[str]
    untouched: tuple[Object, ...] = ()


class Choices(NamedTuple):
    """What is not chosen stays as it is installed."""

    namespace: str | None = None
    image: str | None = None
    envoy_image: str | None = None
    parts: frozenset[str] = frozenset()


def plan_for_empty_cluster(choices: Choices) -> Plan:
    settings = Settings(
        choices.namespace or defaults.NAMESPACE,
        choices.image or defaults.IMAGE,
        choices.envoy_image or defaults.ENVOY_IMAGE,
        add_ons=tuple(each for each in defaults.ADD_ONS if each in choices.parts),
    )
    note = "There is no kubeconfig: this is for a cluster with neither Istio nor meshctl"
    return Plan(settings, [with_edits(each, None) for each in render(settings)], [note])


def plan(cluster: Cluster, choices: Choices) -> Plan:
    settings, installed = _settings(cluster, choices)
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
    return Plan(settings, manifests, _notes(settings, choices, foreign_crds), tuple(untouched))


def _settings(cluster: Cluster, choices: Choices) -> tuple[Settings, Settings]:
    """Those to install with, and the same with the images that are installed."""
    installed = survey.installed_namespace(cluster)
    if installed and choices.namespace not in (None, installed):
        raise CommandError(f"meshctl is installed in namespace {installed}; to move it, run `meshctl uninstall` first")
    namespace = choices.namespace or installed or defaults.NAMESPACE
    beside_istio, control_plane = survey.has_istio(cluster), Ref("Deployment", defaults.NAME, namespace).find(cluster)
    image, envoy_image = survey.images_of(control_plane)
    # The webhook is applied with the gateway, so an install that timed out before them still counts as the first.
    is_first = not Ref(WEBHOOKS, defaults.NAME).find(cluster)
    gateway = survey.installed_gateway(cluster, namespace)
    if defaults.GATEWAY_PART in choices.parts or (is_first and not beside_istio):
        gateway = survey.gateway_name(cluster, namespace, beside_istio=beside_istio)
    add_ons = {*choices.parts, *survey.installed_add_ons(cluster, namespace)}
    settings = Settings(
        namespace,
        choices.image or _kept_image(image, defaults.IMAGE),
        choices.envoy_image or _kept_image(envoy_image, defaults.ENVOY_IMAGE),
        gateway,
        beside_istio,
        tuple(each for each in defaults.ADD_ONS if each in add_ons),
    )
    # Another version's image would refuse this one's flags.
    if control_plane and not (choices.image or settings.image == defaults.IMAGE or is_of_this_version(control_plane)):
        raise CommandError(f"{image} was installed by another version of meshctl; name this version's with --image")
    return settings, settings._replace(image=image, envoy_image=envoy_image)


def _kept_image(installed: str, default: str) -> str:
    """An older release's default gives way to this one's."""
    repository, _, tag = default.partition(":")
    if found := re.fullmatch(rf"{re.escape(repository)}:v?([0-9]+(?:\.[0-9]+)*)", installed):
        old, new = ([*map(int, each.lstrip("v").split("."))] for each in (found[1], tag))
        return default if old < new else installed
    return installed


def _refuse_to_take_traffic(cluster: Cluster, gateway: Object) -> None:
    namespace, pod_labels = gateway["metadata"]["namespace"], labels(gateway["spec"]["template"])
    for service in list_all(cluster, "Service", namespace):
        selector = service["spec"].get("selector")
        if selector and selector.items() <= pod_labels.items() and not is_ours(service):
            raise CommandError(
                f"Service {namespace}/{service['metadata']['name']} would send its traffic to meshctl's gateway too; "
                "narrow its selector, or install in another namespace with -n"
            )


def _notes(settings: Settings, choices: Choices, foreign_crds: int) -> list[str]:
    notes = []
    if settings.beside_istio:
        label = f"{defaults.INJECTION_LABEL}=enabled"
        notes.append(f"Istio is installed: only namespaces labelled {label} are injected and validated")
    if settings.gateway is None:
        notes.append(f"There is no gateway. `--with {defaults.GATEWAY_PART}` adds one")
    elif settings.gateway != defaults.GATEWAY:
        notes.append(f"The gateway is named {settings.gateway}")
    if not choices.image and settings.image != defaults.IMAGE:
        notes.append(f"The image stays {settings.image}")
    if foreign_crds:
        notes.append(f"CRDs that are not meshctl's stay as they are: {foreign_crds}")
    return notes
