"""The objects in manifests/, with the operator's choices filled in."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from controlplane.kube.api import Object
from meshctl import defaults
from meshctl.install.objects import CRD, WEBHOOK_KINDS


class InstallSettings(NamedTuple):
    namespace: str = defaults.NAMESPACE
    image: str = defaults.IMAGE
    envoy_image: str = defaults.ENVOY_IMAGE
    gateway: str | None = defaults.GATEWAY  # Its name, if there is to be one.
    beside_istio: bool = False
    add_ons: tuple[str, ...] = ()


def render(settings: InstallSettings) -> list[Object]:
    """The manifests, in the order to apply them."""
    return [manifest for folder in ("", *settings.add_ons) for manifest in render_folder(settings, folder)]


def render_folder(settings: InstallSettings, folder: str) -> list[Object]:
    replacements = {
        defaults.NAMESPACE: settings.namespace,
        f"meshctl.{defaults.NAMESPACE}.svc:15012": f"meshctl.{settings.namespace}.svc:15012",
        defaults.IMAGE: settings.image,
        defaults.ENVOY_IMAGE: settings.envoy_image,
        defaults.GATEWAY: settings.gateway or defaults.GATEWAY,
    }
    manifests = [
        manifest if manifest["kind"] == CRD else _replaced(manifest, replacements) for manifest in _shipped(folder)
    ]
    for manifest in manifests:
        if settings.beside_istio and manifest["kind"] in WEBHOOK_KINDS:
            manifest["webhooks"] = [
                webhook for webhook in manifest["webhooks"] if webhook["name"] in defaults.WEBHOOKS_BESIDE_ISTIO
            ]
        if settings.beside_istio and manifest["kind"] == "Service" and is_of_gateway(manifest):
            manifest["spec"]["type"] = "ClusterIP"  # It serves Istio's Gateways, which may be meant for few.
    return [manifest for manifest in manifests if settings.gateway or not is_of_gateway(manifest)]


def is_of_gateway(manifest: Object) -> bool:
    return manifest["metadata"]["name"] in (defaults.GATEWAY, defaults.GATEWAY_BESIDE_ISTIO)


@functools.cache
def _shipped(name: str) -> list[Object]:
    package = Path(__file__).parent.parent
    # A wheel holds them inside the package; a checkout, next to it.
    folder = (package if (package / "manifests").is_dir() else package.parent) / "manifests" / name
    files = yaml.safe_load((folder / "kustomization.yaml").read_bytes())["resources"]
    return [manifest for file in files for manifest in yaml.load_all((folder / file).read_bytes(), yaml.CSafeLoader)]


def _replaced(value: Any, replacements: dict[str, str]) -> Any:
    """Replaces whole values only, so that no choice can change the structure or be taken for another's default."""
    if isinstance(value, dict):
        return {key: _replaced(item, replacements) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, replacements) for item in value]
    return replacements.get(value, value)
