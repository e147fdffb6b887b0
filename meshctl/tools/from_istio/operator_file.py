"""An IstioOperator: its profile, then its values, then its components, each over the one before as in istioctl."""

import re
from typing import Any

from meshctl import defaults
from meshctl.arguments import documents_in
from meshctl.errors import CommandError
from meshctl.inputs.raw import text_at
from meshctl.install.values import nested
from meshctl.output.terminal import some
from meshctl.tools.from_istio import hints, istio_defaults
from meshctl.tools.from_istio.components import Component, NodeAgent
from meshctl.tools.from_istio.fields import Conversion, Field, Rules, is_empty, skip
from meshctl.tools.from_istio.gateways import Gateway, set_log_level
from meshctl.tools.from_istio.mesh import convert_mesh
from meshctl.tools.from_istio.objects import read_object
from meshctl.tools.from_istio.values import SharedValues

_INGRESS, _EGRESS = "istio-ingressgateway", "istio-egressgateway"
_LISTS = {_INGRESS: "ingressGateways", _EGRESS: "egressGateways"}
# For each profile, the components that it turns on, and what to do about the rest of it.
_PROFILES = {
    "default": (("pilot", _INGRESS), ""),
    "demo": (("pilot", _INGRESS, _EGRESS), "its sample tracing providers are left out; add yours to meshConfig"),
    "minimal": (("pilot",), ""),
    "empty": ((), ""),
    "stable": (("pilot", _INGRESS), "meshctl does not refuse fields for being experimental in Istio"),
    "preview": (("pilot", _INGRESS), "meshctl has no DNS proxy; applications must resolve ServiceEntries' hosts"),
    "openshift": (("pilot", _INGRESS, "cni"), hints.hint_for(("platform",))),
    "ambient": (("pilot", "cni"), hints.AMBIENT),
    "openshift-ambient": (("pilot", "cni"), hints.AMBIENT),
    "remote": ((), hints.ONE_CLUSTER),
}
_HTTP_PORTS = [{"name": "http2", "port": 80, "targetPort": 8080}, {"name": "https", "port": 443, "targetPort": 8443}]
_INGRESS_PORTS = [{"name": "status-port", "port": 15021}, *_HTTP_PORTS]
_SMALL = {"autoscaleEnabled": False, "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}}}
_DEMO = {
    "meshConfig": {"accessLogFile": "/dev/stdout"},
    "global": {"proxy": {"resources": _SMALL["resources"]}},
    "pilot": {"autoscaleEnabled": False, "traceSampling": 100},
    "gateways": {
        _INGRESS: _SMALL | {"ports": [*_INGRESS_PORTS, {"name": "tcp", "port": 31400}, {"name": "tls", "port": 15443}]},
        _EGRESS: _SMALL,
    },
}
_FOR_EVERY_POD = {
    "defaultNodeSelector": "nodeSelector",
    "defaultTolerations": "tolerations",
    "priorityClassName": "priorityClassName",
}
_CONTAINER_STEP = re.compile(r"spec\.template\.spec\.containers\.?\[name:([-a-z0-9]+)\]\.(.*)")


def convert_file(conversion: Conversion, data: bytes, origin: str) -> None:
    spec = _operator_in(conversion, data, origin).at("spec")
    conversion.read(
        spec,
        dict.fromkeys(("profile", "meshConfig", "values", "unvalidatedValues", "components"), skip),
        istio_defaults.SPEC,
    )
    enabled, layers = _profile(conversion, spec)
    layers += [spec.at("values"), spec.at("unvalidatedValues")]
    components = spec.at("components")
    conversion.read(
        components,
        dict.fromkeys(("base", "pilot", "cni", *_LISTS.values()), skip),
        {name: {"enabled": False} for name in ("ztunnel", "istiodRemote")},
    )
    conversion.read(components.at("base"), {"enabled": skip})

    shared = SharedValues(conversion)
    root = defaults.NAMESPACE
    for values in layers:
        rules: Rules = {
            **dict.fromkeys(("profile", "meshConfig", "pilot", "cni"), skip),
            "gateways": dict.fromkeys(_LISTS, skip),
        }
        global_rules: Rules = {
            **dict.fromkeys((*_FOR_EVERY_POD, "istioNamespace"), skip),
            "defaultPodDisruptionBudget": {"enabled": skip},
        }
        shared.read(values, rules, global_rules)
        root = values.at("global", "istioNamespace").of(str, "") or root
    shared.finish()

    # A file with gateways alone says nothing of the root namespace, and its values may be laid over another's.
    if components.at("pilot", "enabled").of(bool, "pilot" in enabled):
        conversion.set(("meshConfig", "rootNamespace"), root)
        _control_plane(shared, layers, components.at("pilot"))
    else:
        hint = "this file installs no istiod; add the values of the one that does, or set meshConfig.rootNamespace"
        conversion.no_match(components.at("pilot"), hint)
    cni = components.at("cni")
    if cni.at("enabled").of(bool, bool(cni.value) or "cni" in enabled) or _is_on(layers, "cni"):
        agent = NodeAgent(conversion)
        for values in layers:
            conversion.read(values.at("cni"), _pod_values(agent) | {"enabled": skip}, istio_defaults.CNI_VALUES)
        _component(agent, cni, "istio-cni-node", ("namespace",))
        agent.finish()
    for chart, name in _LISTS.items():
        listed = components.at(name)
        if listed.value is None:  # A list replaces the profile's.
            listed = listed._replace(value=[{"name": chart, "enabled": chart in enabled}])
        for entry in listed.items():
            if _is_on(layers, "gateways", chart) or entry.at("enabled").of(bool, True):
                _gateway(conversion, layers, entry, chart, root)
    convert_mesh(conversion, [*(values.at("meshConfig") for values in layers), spec.at("meshConfig")])


def _operator_in(conversion: Conversion, data: bytes, origin: str) -> Field:
    operators = []
    for content, lines in documents_in(data, origin):
        # istioctl also takes a file that has only a spec.
        if isinstance(content, dict) and content.get("kind", "spec" in content and "IstioOperator") == "IstioOperator":
            operators.append(Field("", (), content))
        else:
            other = Field(f"{text_at(content, 'kind') or 'the document'} at line {lines.get((), 1)}", (), content)
            conversion.no_match(other, "only the IstioOperator is read; `meshctl analyze` checks other objects")
    if not operators:
        found = f"only {some(conversion.unmatched)}" if conversion.unmatched else "as it is empty"
        hint = "for an Istio that Helm installed, name no file, and the cluster is read"
        raise CommandError(f"{origin} has no IstioOperator, {found}; {hint}")
    if len(operators) > 1:
        raise CommandError(
            f"{origin} has {len(operators)} IstioOperators; put each in a file of its own, as istioctl wants"
        )
    conversion.read(operators[0], dict.fromkeys(("apiVersion", "kind", "metadata", "spec", "status"), skip))
    return operators[0]


def _profile(conversion: Conversion, spec: Field) -> tuple[tuple[str, ...], list[Field]]:
    """The components that the profile turns on, and its values. `values.profile` chooses only the values."""
    fields = (spec.at("profile"), spec.at("values", "profile"))
    names = [field.of(str, "") or "default" for field in fields]
    for field, name in zip(fields, names, strict=True):
        if name not in _PROFILES:
            known = ", ".join(_PROFILES)
            raise CommandError(
                f"{field}: {name!r:.60} is not one of Istio's profiles ({known}); merge it into this file"
            )
        if hint := _PROFILES[name][1]:
            conversion.no_match(field, hint)
    return _PROFILES[names[0]][0], [Field("the profile demo", (), _DEMO)] if "demo" in names else []


def _is_on(layers: list[Field], *chart: str) -> bool:
    """Whether the values turn a component on, whatever `components` says."""
    return any(values.at(*chart, "enabled").of(bool, False) for values in layers)


def _pod_values(component: Component) -> dict[str, Any]:
    return {
        **component.scheduling_rules(),
        "resources": component.resources.merge,
        "podLabels": component.pod_labels,
        "podAnnotations": component.pod_annotations,
        "env": component.environment,
    }


def _deployment_values(component: Component, layers: list[Field]) -> dict[str, Any]:
    """Applies the values that are for every Deployment, and returns the rules for one's own."""
    for values in layers:
        for theirs, ours in _FOR_EVERY_POD.items():
            component.scheduling_rules()[ours](values.at("global", theirs))
    return _pod_values(component) | dict(component.scaling_rules()) | {"enabled": skip}


def _has_budgets(layers: list[Field]) -> bool:
    return all(values.at("global", "defaultPodDisruptionBudget", "enabled").of(bool, True) for values in layers)


def _control_plane(shared: SharedValues, layers: list[Field], entry: Field) -> None:
    control_plane, conversion = shared.control_plane, shared.conversion
    rules: Rules = _deployment_values(control_plane, layers) | {
        "traceSampling": control_plane.trace_sampling,
        "jwksResolverExtraRootCA": conversion.copy_to("jwksRoots"),
        "pdb": control_plane.disruption_budget,
        "cni": {"enabled": conversion.if_on(("capture", "enabled"), True)},
    }
    for values in layers:
        conversion.read(values.at("pilot"), rules, istio_defaults.PILOT_VALUES)
    _component(control_plane, entry, "istiod(-.*)?", ())
    control_plane.finish()
    if not _has_budgets(layers):
        control_plane.set(("podDisruptionBudget",), {"enabled": False})


def _gateway(conversion: Conversion, layers: list[Field], entry: Field, chart: str, root: str) -> None:
    name = entry.at("name").of(str, "") or chart
    gateway = Gateway(conversion, entry, name, entry.at("namespace").of(str, "") or root)
    gateway.istio_labels = {"app": chart, "istio": chart.removeprefix("istio-")}
    gateway.service_type = Field(name, ("service", "type"), "LoadBalancer" if chart == _INGRESS else "ClusterIP")
    gateway.ports(Field("", (), _INGRESS_PORTS if chart == _INGRESS else _HTTP_PORTS))
    # The labels come first, since an affinity may select by them.
    for labels in (*(values.at("gateways", chart, "labels") for values in layers), entry.at("label")):
        gateway.pod_labels(labels)
    rules = _deployment_values(gateway, layers) | {
        **gateway.service_rules(),
        **dict.fromkeys(("name", "labels"), skip),
        "serviceAnnotations": gateway.service_annotations,
        "secretVolumes": gateway.mounted("secret", "secretName", "secretName"),
        "configVolumes": gateway.mounted("configMap", "name", "configMapName"),
    }
    for values in layers:
        set_log_level(conversion, gateway.path, values.at("global", "proxy", "logLevel"))
        conversion.read(values.at("gateways", chart), rules, istio_defaults.GATEWAY_VALUES)
    _component(gateway, entry, re.escape(name), ("name", "namespace", "label"))
    if gateway.budget is None and gateway.fewest_replicas != 1 and _has_budgets(layers):
        gateway.budget = {}
    gateway.finish()


def _component(component: Component, entry: Field, objects: str, read_already: tuple[str, ...]) -> None:
    """`objects` matches the names of the component's objects."""
    conversion = component.conversion
    k8s = _pod_values(component) | {"volumes": component.volumes, "volumeMounts": component.volumes, "overlays": skip}
    if not isinstance(component, NodeAgent):
        k8s |= {
            "replicaCount": component.set_replicas,
            "hpaSpec": component.autoscaler_rules(),
            "podDisruptionBudget": component.disruption_budget,
        }
    if isinstance(component, Gateway):
        k8s |= {"service": component.service_rules(), "serviceAnnotations": component.service_annotations}
    known = {
        "k8s": {
            **istio_defaults.WORKLOAD,
            "readinessProbe": istio_defaults.CONTAINER["readinessProbe"],
            "service": istio_defaults.SERVICE,
        }
    }
    conversion.read(entry, {"k8s": k8s, **dict.fromkeys(("enabled", *read_already), skip)}, istio_defaults.SPEC | known)
    for overlay in entry.at("k8s", "overlays").items():
        is_own = re.fullmatch(objects, overlay.at("name").of(str, ""))
        for patch in overlay.at("patches").items():
            path = patch.at("path").of(str, "")
            if is_own and (patched := _patched(path, patch.at("value").value)):
                read_object(component, overlay.at("kind").of(str, ""), Field(str(patch), (), patched), is_patch=True)
            else:
                conversion.no_match(
                    Field(str(patch), (path,), None), "make the same change in these values, or else with kustomize"
                )


def _patched(path: str, value: object) -> dict[str, Any] | None:
    """The part of an object that a patch sets. None if it deletes a field, or changes an item of a list."""
    if inside := _CONTAINER_STEP.fullmatch(path):
        fields = _nested(inside[2], value)
        return fields and nested(("spec", "template", "spec", "containers"), [fields | {"name": inside[1]}])
    return _nested(path, value) if re.match(r"spec\.|metadata\.(labels|annotations)", path) else None


def _nested(path: str, value: object) -> dict[str, Any] | None:
    steps = tuple(step.replace("\\.", ".") for step in re.split(r"(?<!\\)\.", path))
    is_yaml = isinstance(value, str) and "\n" in value  # Istio parses such text.
    return None if "[" in path or is_empty(value) or is_yaml else nested(steps, value)
