"""The rules for Istio's Kubernetes objects, whether they are in a cluster or patched by an IstioOperator."""

import re

from meshctl.tools.from_istio import istio_defaults
from meshctl.tools.from_istio.components import Component, NodeAgent
from meshctl.tools.from_istio.fields import Field, Rules, skip
from meshctl.tools.from_istio.gateways import Gateway


def read_object(component: Component, kind: str, found: Field, *, is_patch: bool = False) -> None:
    conversion, spec = component.conversion, found.at("spec")
    if kind in ("Deployment", "DaemonSet"):
        _workload(component, found, is_patch)
    elif kind == "HorizontalPodAutoscaler":
        conversion.read(spec, component.autoscaler_rules())
    elif kind == "PodDisruptionBudget":
        component.disruption_budget(spec)
    elif kind == "Service" and isinstance(component, Gateway):
        component.service_annotations(found.at("metadata", "annotations"))
        for label in _chosen_labels(component, found):
            component.set(("service", "labels", label.name), label.as_text(), label)
        conversion.read(spec, component.service_rules(), istio_defaults.SERVICE)
    else:
        conversion.no_match(found)


def _chosen_labels(component: Component, found: Field) -> list[Field]:
    labels = component.chosen_metadata(found.at("metadata", "labels"))
    return [label for label in labels if label.name not in ("app", "istio", "k8s-app", *component.istio_labels)]


def _workload(component: Component, found: Field, is_patch: bool) -> None:
    conversion = component.conversion
    component.istio_labels |= {
        label.name: label.as_text() for label in found.at("spec", "template", "metadata", "labels").entries()
    }
    for entry in (*_chosen_labels(component, found), *component.chosen_metadata(found.at("metadata", "annotations"))):
        conversion.no_match(entry)

    def containers(field: Field) -> None:
        for container in field.items():
            if container.at("name").value != component.container:
                conversion.no_match(container, "meshctl's pods take no further containers")
            elif isinstance(component, NodeAgent) and not is_patch:  # The rest is how a CNI plugin is installed.
                component.resources.replace(container.at("resources"))
            else:
                conversion.read(container, _container_rules(component, is_patch), istio_defaults.CONTAINER)

    pod: Rules = {
        **component.scheduling_rules(),
        **dict.fromkeys(("serviceAccount", "serviceAccountName"), skip),
        "containers": containers,
        "volumes": skip if isinstance(component, NodeAgent) and not is_patch else component.volumes,
        "imagePullSecrets": lambda field: pull_secrets(component, field),
    }
    metadata = {"labels": component.pod_labels, "annotations": component.pod_annotations}
    rules: Rules = {
        "selector": skip,
        "replicas": component.set_replicas,
        "template": {"metadata": metadata, "spec": pod},
    }
    conversion.read(found.at("spec"), rules, istio_defaults.WORKLOAD | {"template": {"spec": istio_defaults.POD}})


def _container_rules(component: Component, is_patch: bool) -> Rules:
    def arguments(field: Field) -> None:
        words = " ".join(item.of(str, "") for item in field.items())
        for name, value in re.findall(r"--([\w-]+)(?:[= ]((?!--)\S+))?", words):
            component.flag(Field(field.origin, (*field.path, name), value or "true"))

    return {
        # In a cluster, the injector's values have the choice of image, and the Service has the ports.
        **dict.fromkeys(("name",) if is_patch else ("name", "image", "imagePullPolicy", "ports"), skip),
        "args": arguments,
        "env": component.environment,
        "resources": component.resources.merge if is_patch else component.resources.replace,
        "volumeMounts": component.volumes,
    }


def pull_secrets(component: Component, field: Field) -> None:
    """Istio's values have names, and a pod has references."""
    names = [secret["name"] for secret in component.conversion.values.get("imagePullSecrets", ())]
    names += [(item.at("name") if isinstance(item.value, dict) else item).of(str, "") for item in field.items()]
    if names:
        component.conversion.set(("imagePullSecrets",), [{"name": name} for name in dict.fromkeys(names)], field)
