"""The control plane, the node agent and each gateway: their pods' resources, scheduling and scaling."""

import copy
from collections.abc import Iterator
from typing import Any

from kubernetes.utils.quantity import parse_quantity

from meshctl import defaults
from meshctl.errors import CommandError
from meshctl.inputs.raw import fields_in
from meshctl.install.chart import Values, complete, value_at
from meshctl.install.objects import selects
from meshctl.tools.from_istio import istio_defaults
from meshctl.tools.from_istio.fields import Conversion, Field, Rule, Rules, is_default, is_empty, skip

_TARGETS = {"cpu": "targetCPUUtilizationPercentage", "memory": "targetMemoryUtilizationPercentage"}


class Resources:
    """A container's requests and limits, which start as Istio's defaults."""

    def __init__(self, conversion: Conversion, default: dict[str, dict[str, str]]) -> None:
        self._conversion, self._default = conversion, default
        self.amounts: dict[tuple[str, str], Any] = _flat(default)
        self.source: Field | None = None

    def merge(self, field: Field) -> None:
        self.source = field
        self._conversion.read(field, {"requests": skip, "limits": skip})
        for side in (field.at(name) for name in ("requests", "limits") if name in field.value):
            if side.value is None:
                self.amounts = {key: amount for key, amount in self.amounts.items() if key[0] != side.name}
            for amount in side.entries():
                if amount.value is None:
                    self.amounts.pop((side.name, amount.name), None)
                elif amount.name in ("cpu", "memory", "ephemeral-storage"):
                    self.amounts[side.name, amount.name] = _quantity(amount)
                else:
                    self._conversion.no_match(amount)

    def replace(self, field: Field) -> None:
        if not is_empty(field.value):
            self.amounts = {}
            self.merge(field)

    @property
    def is_chosen(self) -> bool:
        def parsed(amounts: dict[tuple[str, str], str]) -> object:
            return {key: parse_quantity(amount) for key, amount in amounts.items()}

        return parsed(self.amounts) != parsed(_flat(self._default))

    def write(self, path: tuple[str, ...], ours: Values) -> None:
        """All of them or none, since a request of theirs may be over a limit of ours."""
        if self.is_chosen:
            for key, amount in (dict.fromkeys(_flat(ours)) | self.amounts).items():
                self._conversion.set((*path, *key), amount, self.source)


def _flat(resources: dict[str, dict[str, str]]) -> dict[tuple[str, str], str]:
    return {(side, name): amount for side, amounts in resources.items() for name, amount in amounts.items()}


def _quantity(field: Field) -> str:
    try:
        if parse_quantity(text := field.as_text()).is_finite():
            return text
    except (ValueError, ArithmeticError):
        pass
    raise CommandError(f"{field} must be a quantity such as 500m or 1Gi, not {field.value!r:.60}")


class Component:
    """Collects what Istio says of one of its workloads. `finish` writes the rest of the values under `path`.

    The rules are for the forms that an IstioOperator and Kubernetes' own objects share.
    """

    container: str

    def __init__(
        self, conversion: Conversion, path: tuple[str, ...], app: str, resources: dict[str, dict[str, str]]
    ) -> None:
        self.conversion, self.path, self.app = conversion, path, app
        self.resources = Resources(conversion, resources)
        self.istio_labels: dict[str, str] = {}
        self.autoscaling: dict[str, object] = dict(istio_defaults.AUTOSCALING)
        self.replicas: Field | None = None
        self.budget: dict[str, object] | None = None

    def set(self, path: tuple[str, ...], value: object, source: Field | None = None) -> None:
        self.conversion.set((*self.path, *path), value, source)

    def copy_to(self, *path: str, default: object = None) -> Rule:
        return self.conversion.copy_to(*self.path, *path, default=default)

    def scheduling_rules(self) -> dict[str, Rule]:
        return {
            "nodeSelector": self._node_selector,
            "tolerations": self._tolerations,
            "affinity": self._with_our_selectors,
            "topologySpreadConstraints": self._with_our_selectors,
            "priorityClassName": self.copy_to("priorityClassName"),
        }

    def set_text(self, name: str, entry: Field) -> None:
        self.set((name, entry.name), entry.as_text(), entry)

    def _node_selector(self, field: Field) -> None:
        for entry in field.entries():
            self.set_text("nodeSelector", entry)

    def _tolerations(self, field: Field) -> None:
        own = [item.of(dict, {}) for item in field.items()]
        if chosen := [toleration for toleration in own if toleration != istio_defaults.TOLERATIONS[0]]:
            self.set(("tolerations",), chosen, field)

    def _with_our_selectors(self, field: Field) -> None:
        """A term about Istio's own pods becomes one about ours, or ours would avoid Istio's and not each other."""
        if is_empty(value := copy.deepcopy(field.value)):
            return
        for path, selector in list(fields_in(value)):
            if path[-1:] == ("labelSelector",) and isinstance(selector, dict):
                try:
                    is_istios = selects(selector, self.istio_labels) and not selects(selector, {})
                except (AttributeError, KeyError, TypeError):
                    raise CommandError(f"{field._replace(path=(*field.path, *path))} is not a label selector") from None
                if is_istios:
                    selector.clear()
                    selector["matchLabels"] = {"app.kubernetes.io/name": self.app}
        self.set((field.name,), value, field)

    def chosen_metadata(self, field: Field) -> Iterator[Field]:
        """Of labels or of annotations."""
        changed = (
            entry
            for entry in field.entries()
            if entry.value is not None and entry.as_text() not in istio_defaults.ANNOTATIONS.get(entry.name, ())
        )
        return self.conversion.chosen(changed, lambda entry: istio_defaults.OWN_METADATA.fullmatch(entry.name))

    def chosen_volumes(self, field: Field) -> Iterator[Field]:
        """Of volumes or of their mounts."""
        own = istio_defaults.OWN_VOLUMES
        return self.conversion.chosen(field.items(), lambda item: own.fullmatch(item.at("name").of(str, "")))

    def pod_labels(self, field: Field) -> None:
        for label in self.chosen_metadata(field):
            if label.name not in ("app", "istio", "k8s-app"):
                self.set_text("podLabels", label)

    def pod_annotations(self, field: Field) -> None:
        for annotation in self.chosen_metadata(field):
            self.pod_annotation(annotation)

    def pod_annotation(self, annotation: Field) -> None:
        if annotation.name in istio_defaults.ANNOTATIONS or "istio.io/" in annotation.name:
            self.conversion.no_match(annotation, "it is about Istio's container, which meshctl's pod does not have")
        else:
            self.set_text("podAnnotations", annotation)

    def environment(self, field: Field) -> None:
        """A map in values, and a list in a container."""
        if isinstance(field.value, dict):
            variables = field.entries()
        else:
            variables = [
                Field(
                    item.origin,
                    (*field.path, item.at("name").of(str, "")),
                    item.at("value").value or item.at("valueFrom").value,
                )
                for item in field.items()
            ]
        for variable in self.conversion.chosen(variables, lambda own: istio_defaults.OWN_VARIABLES.fullmatch(own.name)):
            self.variable(variable)

    def variable(self, variable: Field) -> None:
        if not is_default(variable.value, istio_defaults.VARIABLES.get(variable.name)):
            self.conversion.no_match(variable)

    def flag(self, flag: Field) -> None:
        if flag.name != "domain" and flag.value != istio_defaults.FLAGS.get(flag.name):
            self.conversion.no_match(flag)

    def volumes(self, field: Field) -> None:
        for volume in self.chosen_volumes(field):
            self.conversion.no_match(volume, "only a gateway can mount volumes of your own")

    def scaling_rules(self) -> Rules:
        """For the values of Istio's charts."""

        def scaling(name: str) -> Rule:
            return lambda field: self.autoscaling.update({name: field.value})

        return {
            "replicaCount": self.set_replicas,
            "autoscaleEnabled": lambda field: self.autoscaling.update(enabled=field.of(bool, True)),
            "autoscaleMin": scaling("minReplicas"),
            "autoscaleMax": scaling("maxReplicas"),
            **{resource: {"targetAverageUtilization": scaling(name)} for resource, name in _TARGETS.items()},
        }

    def set_replicas(self, field: Field) -> None:
        self.replicas = field

    def autoscaler_rules(self) -> Rules:
        def bound(field: Field) -> None:
            self.autoscaling[field.name] = field.of(int, 1)

        return {"scaleTargetRef": skip, "minReplicas": bound, "maxReplicas": bound, "metrics": self._metrics}

    def _metrics(self, field: Field) -> None:
        targets = {}
        for metric in field.items():
            resource = metric.at("resource")
            percent = resource.at("target", "averageUtilization").value or resource.at("targetAverageUtilization").value
            if percent and (name := _TARGETS.get(resource.at("name").of(str, ""))):
                targets[name] = percent
            else:
                self.conversion.no_match(
                    metric, "meshctl scales by the use of CPU and memory; or write your own autoscaler"
                )
        if targets:
            self.autoscaling |= {_TARGETS["cpu"]: None} | targets

    def disruption_budget(self, field: Field) -> None:
        self.budget = budget = {}

        def bound(field: Field) -> None:
            budget[field.name] = field.value

        rules = {"selector": skip, "minAvailable": bound, "maxUnavailable": bound}
        self.conversion.read(field, rules, {"unhealthyPodEvictionPolicy": "AlwaysAllow"})

    @property
    def fewest_replicas(self) -> object:
        if self.autoscaling["enabled"]:
            return self.autoscaling["minReplicas"]
        return self.replicas.of(int, 1) if self.replicas else 1

    def finish(self) -> None:
        self.resources.write((*self.path, "resources"), self.our_defaults()["resources"])
        if self.autoscaling["enabled"]:
            self.write_autoscaling()
            if self.replicas and self.replicas.value not in (1, self.fewest_replicas):
                hint = f"the autoscaler overrides it, in Istio too; set {'.'.join(self.path)}.autoscaling.minReplicas"
                self.conversion.no_match(self.replicas, hint)
        elif self.fewest_replicas != 1:
            self.set(("replicas",), self.fewest_replicas, self.replicas)
        if self.budget is not None:
            # Istio's default would keep a node from being drained once there is a single replica.
            chosen = {} if self.budget == {"minAvailable": 1} else self.budget
            if (budget := {"enabled": True} | chosen) != self.our_defaults()["podDisruptionBudget"]:
                self.set(("podDisruptionBudget",), budget)

    def write_autoscaling(self) -> None:
        self.set(("autoscaling",), self.autoscaling)

    def our_defaults(self) -> Values:
        return dict(value_at(complete({}), self.path))


class ControlPlane(Component):
    container = "discovery"

    def __init__(self, conversion: Conversion) -> None:
        super().__init__(conversion, ("controlPlane",), defaults.NAME, istio_defaults.PILOT_RESOURCES)
        self.istio_labels = {"app": "istiod", "istio": "pilot", "app.kubernetes.io/name": "istiod"}

    def write_autoscaling(self) -> None:
        if self.autoscaling != istio_defaults.AUTOSCALING:
            super().write_autoscaling()

    def variable(self, variable: Field) -> None:
        if variable.name == "PILOT_TRACE_SAMPLING":
            self.trace_sampling(variable)
        elif variable.name == "DEFAULT_WORKLOAD_CERT_TTL":
            self.set(("certificateLifetime",), variable.value, variable)
        else:
            super().variable(variable)

    def trace_sampling(self, field: Field) -> None:
        try:
            percent = float(field.as_text())
        except ValueError:
            raise CommandError(f"{field} must be a percentage, not {field.value!r:.60}") from None
        if percent != 1 or "defaultConfig" in self.conversion.values.get("meshConfig", {}):
            self.conversion.set(("meshConfig", "defaultConfig", "tracing", "sampling"), percent, field)

    def flag(self, flag: Field) -> None:
        if flag.name == "log_output_level":
            self.log_level(flag)
        elif flag.name == "domain":
            cluster_domain(self.conversion)(flag)
        else:
            super().flag(flag)

    def log_level(self, field: Field) -> None:
        level = field.of(str, "").removeprefix("default:").removeprefix("all:").replace("warn", "warning")
        if level in ("debug", "warning", "error"):
            self.set(("logLevel",), level, field)
        elif level not in ("", "info"):
            self.conversion.no_match(field, "meshctl's log has no scopes; set controlPlane.logLevel")


def cluster_domain(conversion: Conversion) -> Rule:
    return conversion.copy_to("meshConfig", "clusterDomain", default="cluster.local")


class NodeAgent(Component):
    """istio-cni. Ours must be on every node that has a pod with a sidecar, so it tolerates every taint."""

    container = "install-cni"

    def __init__(self, conversion: Conversion) -> None:
        super().__init__(conversion, ("capture",), "meshctl-capture", istio_defaults.CNI_RESOURCES)

    def scheduling_rules(self) -> dict[str, Rule]:
        def no_match(field: Field) -> None:
            if not all(item.value in istio_defaults.TOLERATIONS for item in field.items()):
                self.conversion.no_match(
                    field, "meshctl's agent runs on every node; set capture.tolerations to narrow it"
                )

        return {**super().scheduling_rules(), "tolerations": no_match, "topologySpreadConstraints": no_match}

    def finish(self) -> None:
        self.set(("enabled",), True)
        if self.resources.source and self.resources.is_chosen:
            self.conversion.no_match(self.resources.source, "meshctl's agent has other needs; see capture.resources")
