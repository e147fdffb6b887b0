"""An installed Istio, from the objects that istioctl and its Helm charts both make."""

import functools
import json
from collections.abc import Callable

from controlplane.kube.api import Object, api_path
from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.inputs.raw import at, map_at, text_at
from meshctl.install.objects import WEBHOOKS, Ref, labels, selects
from meshctl.install.root_namespace import trusted_namespaces
from meshctl.kube import KubeCluster
from meshctl.tools.analyze.istio_settings import map_in
from meshctl.tools.from_istio import hints
from meshctl.tools.from_istio.components import Component, NodeAgent
from meshctl.tools.from_istio.fields import Conversion, Field, skip
from meshctl.tools.from_istio.gateways import Gateway
from meshctl.tools.from_istio.mesh import convert_mesh
from meshctl.tools.from_istio.objects import read_object
from meshctl.tools.from_istio.values import SharedValues

_REVISION = "istio.io/rev"
_APIS = {
    "Deployment": ("apps", "v1"),
    "DaemonSet": ("apps", "v1"),
    "Service": ("", "v1"),
    "HorizontalPodAutoscaler": ("autoscaling", "v2"),
    "PodDisruptionBudget": ("policy", "v1"),
    "Gateway": ("networking.istio.io", "v1beta1"),
}
# Istio's own objects show what these did.
_APPLIED = "tag istioNamespace priorityClassName defaultNodeSelector defaultTolerations defaultPodDisruptionBudget"
_Lister = Callable[[str, str], list[Object]]


def convert_cluster(conversion: Conversion, cluster: KubeCluster, namespace: str) -> None:
    @functools.cache
    def listed(kind: str, namespace: str) -> list[Object]:
        group, version = _APIS[kind]
        path = api_path(group, f"{kind.lower()}s", namespace, version=version)
        trim = _if_istios if group == "apps" else dict
        return [{**item, "kind": kind} for item in cluster.all_items(path, f"{kind}s", trim=trim) or () if item]

    trusted = trusted_namespaces(cluster, namespace)
    workloads = [*listed("Deployment", ""), *listed("DaemonSet", "")]
    # What anyone may have made in a namespace of their own comes last, so that it takes no other's place or name.
    workloads.sort(key=lambda workload: workload["metadata"]["namespace"] not in trusted)
    istiod, *others = _istiods(cluster, workloads, trusted)
    shared = SharedValues(conversion)
    if injector := _entry(cluster, istiod, "istio-sidecar-injector", "values"):
        rules = dict.fromkeys(("pilot", "revision", "istio_cni"), skip)
        shared.read(injector, rules, dict.fromkeys(_APPLIED.split(), skip))
    shared.finish()
    _component(shared.control_plane, istiod, listed)
    shared.control_plane.finish()
    if jwks := _config_map(cluster, istiod, "pilot-jwks-extra-cacerts"):
        conversion.copy_to("jwksRoots")(_field(jwks).at("data", "extra.pem"))

    for workload in workloads:
        managed = labels(workload).get("gateway.istio.io/managed")
        if labels(workload).get("k8s-app") == "istio-cni-node":
            _node_agent(conversion, workload, {*trusted, "kube-system"})
        elif _pod_labels(workload).get("app") == "ztunnel" or managed == "istio.io-mesh-controller":  # Or a waypoint.
            conversion.no_match(_field(workload), hints.AMBIENT)
        elif _is_gateway(workload) and managed is None:  # One that a Gateway manages needs no values.
            _gateway(conversion, workload, listed)

    settings = _settings(cluster, istiod)
    conversion.set(("meshConfig", "rootNamespace"), defaults.NAMESPACE)
    convert_mesh(conversion, settings)
    for other in others:
        hint = f"only the revision {_revision(istiod)} is read; compare this one's settings with these values"
        conversion.no_match(_field(other), hint)


def _field(found: Object) -> Field:
    return Field(str(Ref.to(found)), (), found)


def _pod_labels(workload: Object) -> dict[str, str]:
    return map_at(workload, "spec", "template", "metadata", "labels")


def _is_gateway(workload: Object) -> bool:
    template = workload["spec"]["template"]
    templates = text_at(template, "metadata", "annotations", "inject.istio.io/templates")
    proxies = [container for container in template["spec"]["containers"] if container["name"] == Gateway.container]
    is_router = any("router" in proxy.get("args", ()) or "gateway" in templates for proxy in proxies)
    return is_router and defaults.PROXY_LABEL not in _pod_labels(workload)


def _if_istios(workload: Object) -> Object:
    """Nothing for any other, so that a large cluster's workloads are not all held at once."""
    names = {labels(workload).get("app"), labels(workload).get("k8s-app"), _pod_labels(workload).get("app")}
    return workload if names & {"istiod", "istio-cni-node", "ztunnel"} or _is_gateway(workload) else {}


def _revision(istiod: Object) -> str:
    return labels(istiod).get(_REVISION, "default")


def _istiods(cluster: KubeCluster, workloads: list[Object], trusted: set[str]) -> list[Object]:
    """The default revision's comes first."""
    istiods = [workload for workload in workloads if labels(workload).get("app") == "istiod"]
    tag = Ref(WEBHOOKS, "istio-revision-tag-default").find(cluster)
    default = labels(tag).get(_REVISION) if tag else "default"
    istiods.sort(key=lambda istiod: (istiod["metadata"]["namespace"] not in trusted, _revision(istiod) != default))
    if not istiods:
        raise CommandError(
            f"the cluster at {cluster.server} has no istiod; name an IstioOperator file after --from-istio"
        )
    if (home := istiods[0]["metadata"]["namespace"]) not in trusted:
        raise CommandError(
            f"no webhook calls the istiod in {home}, so anyone may have made it; if it is yours, add -n {home}"
        )
    return istiods


def _config_map(cluster: KubeCluster, istiod: Object, name: str, *, of_revision: bool = True) -> Object | None:
    suffix = f"-{_revision(istiod)}" if of_revision and _revision(istiod) != "default" else ""
    return Ref("ConfigMap", name + suffix, istiod["metadata"]["namespace"]).find(cluster)


def _entry(cluster: KubeCluster, istiod: Object, name: str, key: str, *, of_revision: bool = True) -> Field | None:
    """An entry of one of istiod's ConfigMaps that is YAML or JSON."""
    if not (config_map := _config_map(cluster, istiod, name, of_revision=of_revision)):
        return None
    entry = _field(config_map).at("data", key)
    if (content := map_in(entry.of(str, ""))) is None:
        raise CommandError(f"{entry} is not a YAML map; correct it, since Istio cannot read it either")
    return entry._replace(value=content)


def _settings(cluster: KubeCluster, istiod: Object) -> list[Field]:
    if not (own := _entry(cluster, istiod, "istio", "mesh")):
        raise CommandError(f"{Ref.to(istiod)} has no ConfigMap with its mesh config, so its restrictions are unknown")
    variables = (
        variable
        for container in istiod["spec"]["template"]["spec"]["containers"]
        for variable in container.get("env", ())
    )
    names = [variable.get("value") for variable in variables if variable["name"] == "SHARED_MESH_CONFIG"]
    shared = [_entry(cluster, istiod, name, "mesh", of_revision=False) for name in names if name]
    return [*filter(None, shared), own]


def _component(component: Component, workload: Object, listed: _Lister) -> None:
    name, namespace = workload["metadata"]["name"], workload["metadata"]["namespace"]
    read_object(component, workload["kind"], _field(workload))
    component.autoscaling["enabled"] = False
    for scaler in listed("HorizontalPodAutoscaler", namespace):
        if at(scaler, "spec", "scaleTargetRef", "name") == name:
            component.autoscaling["enabled"], component.replicas = True, None
            read_object(component, scaler["kind"], _field(scaler))
    for budget in listed("PodDisruptionBudget", namespace):
        if (selector := budget["spec"].get("selector")) and selects(selector, _pod_labels(workload)):
            read_object(component, budget["kind"], _field(budget))
            if isinstance(component, Gateway):
                component.selectors.append(selector.get("matchLabels", {}))


def _node_agent(conversion: Conversion, workload: Object, trusted: set[str]) -> None:
    if workload["metadata"]["namespace"] in trusted:
        read_object(agent := NodeAgent(conversion), "DaemonSet", _field(workload))
        agent.finish()
    else:
        conversion.no_match(_field(workload), "it is not beside istiod; if it is your istio-cni, set capture.enabled")


def _gateway(conversion: Conversion, workload: Object, listed: _Lister) -> None:
    name, namespace = workload["metadata"]["name"], workload["metadata"]["namespace"]
    gateway = Gateway(conversion, _field(workload), name, namespace)
    servers = json.dumps([rule.get("spec") for rule in listed("Gateway", "")])
    mounts = (
        mount
        for container in workload["spec"]["template"]["spec"]["containers"]
        for mount in container.get("volumeMounts", ())
    )
    gateway.mounts_in_use = {mount["name"] for mount in mounts if f'"{mount["mountPath"]}/' in servers}
    _component(gateway, workload, listed)
    if workload["kind"] == "DaemonSet":
        conversion.no_match(
            _field(workload).at("kind"), f"meshctl's is a Deployment; set gateways.{gateway.app}.replicas"
        )
    services = [
        service
        for service in listed("Service", namespace)
        if (selector := service["spec"].get("selector")) and selector.items() <= _pod_labels(workload).items()
    ]
    services.sort(key=lambda service: service["metadata"]["name"] != name)
    gateway.selectors += [service["spec"]["selector"] for service in services]
    for service in services[:1]:
        read_object(gateway, "Service", _field(_as_written(service)))
    for service in services[1:]:
        hint = f"a gateway has one Service; write another that selects app.kubernetes.io/name: {gateway.app}"
        conversion.no_match(_field(service), hint)
    gateway.finish()


def _as_written(service: Object) -> Object:
    """Without the selector, and without what the API server allocated, which is in nobody's managed fields."""
    managed = json.dumps(service["metadata"].get("managedFields"))
    allocated = {name for name in ("clusterIP", "healthCheckNodePort", "nodePort") if f'"f:{name}"' not in managed}

    def chosen(fields: Object) -> Object:
        return {name: value for name, value in fields.items() if name not in (*allocated, "selector", "clusterIPs")}

    return service | {"spec": chosen(service["spec"]) | {"ports": list(map(chosen, service["spec"].get("ports", ())))}}
