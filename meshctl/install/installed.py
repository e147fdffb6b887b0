"""The values of the installation that a cluster has: those that were given, and those that its objects show."""

import itertools
import re

from controlplane.kube.api import OWNER_LABELS, Object
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.install import objects
from meshctl.install.chart import Values, complete, overlay, value_at
from meshctl.install.objects import Ref, is_ours
from meshctl.install.values import GivenValues, nested, read_values
from meshctl.kube import KubeCluster
from meshctl.output.yamltext import to_yaml

# While an install runs, it holds the values that the objects had. If it is interrupted, the next one starts from those.
PREVIOUS_VALUES = f"{defaults.VALUES_CONFIG_MAP}-previous"
_KEY = "values.yaml"
_DEFAULT_GATEWAY_VALUES = (("gateways", defaults.GATEWAY), ("gatewayDefaults",))


def helm_release(cluster: KubeCluster) -> str | None:
    """The arguments with which helm names the release, if meshctl is one."""
    binding = Ref("ClusterRoleBinding", defaults.NAME).find(cluster)
    annotations = binding["metadata"].get("annotations", {}) if binding else {}
    name, namespace = (annotations.get(f"meta.helm.sh/release-{key}") for key in ("name", "namespace"))
    return f"{name} -n {namespace}" if name else None


def refuse_helm_release(cluster: KubeCluster, helm_command: str) -> None:
    if release := helm_release(cluster):
        raise CommandError(f"Helm manages this installation; use `helm {helm_command} {release}`")


def remembered_values(
    cluster: KubeCluster, namespace: str, name: str = defaults.VALUES_CONFIG_MAP
) -> GivenValues | None:
    ref = Ref("ConfigMap", name, namespace)
    if (record := ref.find(cluster)) is None:
        return None
    return next(read_values(record.get("data", {}).get(_KEY, "").encode(), str(ref)), GivenValues({}, {}))


def values_config_map(namespace: str, values: Values, name: str = defaults.VALUES_CONFIG_MAP) -> Object:
    metadata = {"name": name, "namespace": namespace, "labels": OWNER_LABELS}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: f"{to_yaml(values)}\n"}}


def enabling(component: str, gateway: str, *, enabled: bool = True) -> Values:
    """The value that turns on a part that --with can name. `gateway` is the name of the default one."""
    return nested((*defaults.ADD_ONS.get(component, ("gateways", gateway)), "enabled"), enabled)


def default_gateway(cluster: KubeCluster, namespace: str, remembered: Values) -> str | None:
    """Its name, if it is installed. An install that was interrupted may not have moved it yet."""
    named = (value_at(remembered, (*path, "namespace")) for path in _DEFAULT_GATEWAY_VALUES)
    homes = (home for home in (*named, namespace) if home and isinstance(home, str))
    return next(filter(None, (objects.installed_gateway(cluster, home) for home in homes)), None)


def with_parts(cluster: KubeCluster, namespace: str, values: Values, gateway: str | None) -> Values:
    """The values, with the optional parts that they do not mention as the cluster has them."""
    found: Values = {"gateways": {defaults.GATEWAY: {"enabled": False}}}
    if value_at(values, ("gateways", defaults.GATEWAY)) is not None:
        found = {}
    if gateway:
        found = overlay(found, enabling(defaults.GATEWAY_COMPONENT, gateway))
    for add_on in objects.installed_add_ons(cluster, namespace):
        found = overlay(found, enabling(add_on, ""))
    return overlay(found, values)


def installed_values(cluster: KubeCluster, namespace: str) -> Values:
    remembered = record.values if (record := remembered_values(cluster, namespace)) else {}
    return with_parts(cluster, namespace, remembered, default_gateway(cluster, namespace, remembered))


def with_service_types(cluster: KubeCluster, namespace: str, values: Values) -> Values:
    """Gives each gateway with no type that of its Service, since Istio's coming or going changes the default."""
    for name, gateway in complete(values).get("gateways", {}).items():
        service = Ref("Service", name, gateway.get("namespace") or namespace).find(cluster)
        if service and is_ours(service) and not gateway["service"].get("type"):
            values = overlay(values, nested(("gateways", name, "service", "type"), service["spec"]["type"]))
    return values


def images_of(control_plane: Object | None) -> Values:
    """The values `image` and `envoyImage` of the control plane's Deployment."""
    if not (control_plane and is_ours(control_plane)):
        return {"image": defaults.IMAGE, "envoyImage": defaults.ENVOY_IMAGE}
    pod = control_plane["spec"]["template"]["spec"]
    containers = {container["name"]: container for container in (*pod.get("initContainers", ()), *pod["containers"])}
    server = containers[defaults.NAME]
    words = [part for word in server.get("args", ()) for part in word.split("=", 1)]
    envoy = dict(itertools.pairwise(words)).get("--envoy-image") or containers.get("envoy", {}).get("image")
    return {"image": server["image"], "envoyImage": envoy or defaults.ENVOY_IMAGE}


def kept_image(installed: str, default: str) -> str:
    """The installed image, unless it is an older release's default."""
    repository, _, tag = default.partition(":")
    if found := re.fullmatch(rf"{re.escape(repository)}:v?([0-9]+(?:\.[0-9]+)*)", installed):
        old, new = ([*map(int, version.lstrip("v").split("."))] for version in (found[1], tag))
        return default if old < new else installed
    return installed
