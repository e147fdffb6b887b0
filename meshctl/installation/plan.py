"""Deciding what to apply to one cluster. Everything that can stop an install is found before the first write."""

from collections.abc import Collection
from typing import NamedTuple

from meshctl.errors import CommandError
from meshctl.installation import defaults, survey
from meshctl.installation.manifests import Settings, render
from meshctl.installation.objects import CRD, Ref, is_ours, labels, list_all
from meshctl.kube import Cluster, Object


class Plan(NamedTuple):
    settings: Settings
    manifests: list[Object]
    notes: list[str]


def plan(cluster: Cluster, namespace: str | None, image: str, envoy_image: str, add_ons: Collection[str] = ()) -> Plan:
    """An add-on that is installed is upgraded with the rest."""
    installed = survey.installed_namespace(cluster)
    if installed and namespace not in (None, installed):
        raise CommandError(f"meshctl is installed in namespace {installed}; to move it, run `meshctl uninstall` first")
    namespace = namespace or installed or defaults.NAMESPACE
    beside_istio = survey.has_istio(cluster)
    gateway = survey.gateway_name(cluster, namespace, beside_istio=beside_istio)
    chosen = tuple(sorted({*add_ons, *survey.installed_add_ons(cluster, namespace)}))
    settings = Settings(namespace, image, envoy_image, gateway, beside_istio, chosen)

    manifests, foreign_crds = [], 0
    for manifest in render(settings):
        ref = Ref.to(manifest)
        existing = ref.find(cluster)
        if existing and "deletionTimestamp" in existing["metadata"]:
            raise CommandError(f"{ref} is being deleted; try again when it has gone")
        if existing is None or is_ours(existing):
            manifests.append(manifest)
        elif ref.kind == CRD:
            foreign_crds += 1
        elif ref.kind != "Namespace":
            raise CommandError(f"{ref} exists and is not meshctl's; remove or rename it first")
        if existing is None and (ref.kind, ref.name) == ("Deployment", defaults.GATEWAY_BESIDE_ISTIO):
            _refuse_to_take_traffic(cluster, manifest)
    return Plan(settings, manifests, _notes(settings, foreign_crds))


def _refuse_to_take_traffic(cluster: Cluster, gateway: Object) -> None:
    namespace, pod_labels = gateway["metadata"]["namespace"], labels(gateway["spec"]["template"])
    for service in list_all(cluster, "Service", namespace):
        selector = service["spec"].get("selector")
        if selector and selector.items() <= pod_labels.items() and not is_ours(service):
            raise CommandError(
                f"Service {namespace}/{service['metadata']['name']} would send its traffic to meshctl's gateway too; "
                "narrow its selector, or install in another namespace with -n"
            )


def _notes(settings: Settings, foreign_crds: int) -> list[str]:
    notes = []
    if settings.beside_istio:
        label = f"{defaults.INJECTION_LABEL}=enabled"
        notes.append(f"Istio is installed: only namespaces labelled {label} are injected and validated")
    if settings.gateway != defaults.GATEWAY:
        notes.append(f"The gateway is named {settings.gateway}")
    if foreign_crds:
        notes.append(f"CRDs that are not meshctl's stay as they are: {foreign_crds}")
    return notes
