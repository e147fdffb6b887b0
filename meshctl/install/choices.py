"""Decides the values to install with, from those that are given, those that are remembered, and the cluster."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install import installed, objects
from meshctl.install.chart import Values, complete, overlay, value_at
from meshctl.install.edits import is_of_this_version
from meshctl.install.objects import Ref
from meshctl.install.values import GivenValues, check_values
from meshctl.kube import KubeCluster
from meshctl.output.terminal import some

_DEFAULT_IMAGES = {"image": defaults.IMAGE, "envoyImage": defaults.ENVOY_IMAGE}


class InstallFlags(NamedTuple):
    """The operator's choices. What is not chosen stays as it is installed."""

    namespace: str | None = None
    given: GivenValues = GivenValues({}, {})
    components: tuple[str, ...] = ()
    reset_values: bool = False


class Choice(NamedTuple):
    """`values` are to be installed in place of `previous`. `remembered` is None if nothing is to be recorded."""

    namespace: str
    values: Values
    previous: Values
    remembered: Values | None
    notes: list[str]


def _given(flags: InstallFlags, gateway: str) -> Values:
    parts = (installed.enabling(component, gateway) for component in flags.components)
    return functools.reduce(overlay, parts, flags.given.values)


def _without_images(values: Values) -> Values:
    """The images are remembered by the control plane's Deployment, where they may have been changed since."""
    return {name: value for name, value in values.items() if name not in _DEFAULT_IMAGES}


def _null_gateways(given: Values) -> list[str]:
    """A name with nothing under it is null, though it looks like a gateway with the default values."""
    return [
        f"gateways.{name} is null, which removes that gateway; `{name}: {{}}` is one with the default values"
        for name, own in (given.get("gateways") or {}).items()
        if own is None
    ]


def choose_for_empty_cluster(flags: InstallFlags) -> Choice:
    values = _given(flags, defaults.GATEWAY)
    notes = ["There is no kubeconfig: this is for a cluster with neither Istio nor meshctl"]
    notes += check_values(values, flags.given.places) + _null_gateways(values)
    return Choice(flags.namespace or defaults.NAMESPACE, values, {}, _without_images(values) or None, notes)


def choose(cluster: KubeCluster, flags: InstallFlags) -> Choice:
    home = objects.installed_namespace(cluster)
    if home and flags.namespace not in (None, home):
        raise CommandError(f"meshctl is installed in namespace {home}; to move it, run `meshctl uninstall` first")
    namespace = flags.namespace or home or defaults.NAMESPACE
    has_istio = objects.has_istio(cluster)
    record = installed.remembered_values(cluster, namespace)
    kept = record if record and not flags.reset_values else GivenValues({}, {})
    had_gateway = installed.default_gateway(cluster, namespace, record.values if record else {})
    gateway = had_gateway or objects.gateway_name(cluster, namespace, beside_istio=has_istio)
    chosen = overlay(kept.values, _given(flags, gateway))
    notes = check_values(chosen, kept.places | flags.given.places) + _null_gateways(flags.given.values)
    if has_istio and chosen.pop("besideIstio", True) is False:  # Not remembered, so that it ends when Istio goes.
        raise CommandError("besideIstio is false, but Istio is installed, and both would claim the same namespaces")

    # The webhook is applied with the gateway, so an install that timed out before them still counts as the first.
    is_first = not Ref(objects.WEBHOOKS, defaults.NAME).find(cluster)
    beside_istio = {"besideIstio": has_istio or chosen.get("besideIstio", False)}
    had_images, images = _images(cluster, namespace, flags.given.values)

    def whole(values: Values, gateway: str | None) -> Values:
        values = installed.with_parts(cluster, namespace, values, gateway)
        return installed.with_service_types(cluster, namespace, values) | beside_istio

    values = whole(chosen, gateway if is_first and not beside_istio["besideIstio"] else had_gateway) | images
    previous = whole(record.values if record else {}, had_gateway) | had_images
    notes += _notes(values, flags.given.values, kept.values, has_istio=has_istio)
    remembered = _without_images(chosen)
    return Choice(namespace, values, previous, remembered if remembered or record else None, notes)


def _images(cluster: KubeCluster, namespace: str, given: Values) -> tuple[Values, Values]:
    """The images that are installed, and those to install."""
    control_plane = Ref("Deployment", defaults.NAME, namespace).find(cluster)
    had = installed.images_of(control_plane)
    images = {name: given.get(name) or installed.kept_image(had[name], new) for name, new in _DEFAULT_IMAGES.items()}
    is_named = "image" in given or images["image"] == defaults.IMAGE
    if control_plane and not (is_named or is_of_this_version(control_plane)):  # It would refuse this version's flags.
        raise CommandError(
            f"{had['image']} was installed by another version of meshctl; name this version's with --image"
        )
    return had, images


def _notes(values: Values, given: Values, remembered: Values, *, has_istio: bool) -> list[str]:
    notes = []
    if values["besideIstio"]:
        label, reason = (
            f"{defaults.INJECTION_LABEL}=enabled",
            "Istio is installed" if has_istio else "besideIstio is set",
        )
        notes.append(f"{reason}: only namespaces labelled {label} are injected and validated")
    gateways = [name for name, gateway in complete(values).get("gateways", {}).items() if gateway["enabled"]]
    if not gateways:
        notes.append(f"There is no gateway. `--with {defaults.GATEWAY_COMPONENT}` adds one")
    elif gateways != [defaults.GATEWAY]:
        notes.append(f"The {'gateways are' if gateways[1:] else 'gateway is'} named {', '.join(gateways)}")
    if "image" not in given and values["image"] != defaults.IMAGE:
        notes.append(f"The image stays {values['image']}")
    if stay := [".".join(path) for path in _leaves(remembered) if value_at(given, path) is None]:
        notes.append(f"These values stay as an earlier install set them: {some(stay)}. `--reset-values` forgets them")
    return notes


def _leaves(values: Values) -> Iterator[tuple[str, ...]]:
    for name, value in values.items():
        inner = _leaves(value) if isinstance(value, dict) and value else [()]
        yield from ((name, *path) for path in inner)
