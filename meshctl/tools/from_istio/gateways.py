"""A gateway of Istio's, as one of ours that can stand beside it: it takes none of its names, traffic or addresses."""

import math
import re

from kubernetes.utils.quantity import parse_quantity

from controlplane import ports
from meshctl import defaults
from meshctl.inputs.raw import at
from meshctl.install.chart import Values, complete, value_at
from meshctl.tools.analyze.istio_settings import map_in
from meshctl.tools.from_istio import istio_defaults
from meshctl.tools.from_istio.components import Component
from meshctl.tools.from_istio.fields import Conversion, Field, Rule, Rules, is_default, skip

_LONGEST_NAME = 61
# Those that are copied, with their defaults.
_SERVICE_FIELDS = {
    "externalTrafficPolicy": "Cluster",
    "ipFamilyPolicy": "SingleStack",
    "loadBalancerClass": "",
    "loadBalancerSourceRanges": "",
}
# Kubernetes refuses it on a ClusterIP. The field that says the same wins over it.
_SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
# The annotations that name a load balancer, its address or its DNS name, and the ones like them that restrict access.
_CLAIM = re.compile(
    r"(?i)external-dns\..*|.*[-./_](ips?|loadbalancerips|ipv[46]|address(es)?|eip-allocations|(host)?name|id|neg|sharing-key)"
)
_RESTRICTION = re.compile(r"(?i)acl|allowed|(allow|white)list|cert|firewall|network-id|security-?group|subnet|vswitch")
# Their controllers publish a Service of any type.
_PUBLISHING = re.compile(
    r"service\.beta\.kubernetes\.io/aws-load-balancer-type=(external|nlb-ip)|tailscale\.com/expose=true"
)


class Gateway(Component):
    container = "istio-proxy"

    def __init__(self, conversion: Conversion, source: Field, name: str, namespace: str) -> None:
        taken = [*conversion.values.get("gateways", {}), *(f"{defaults.NAME}-{part}" for part in defaults.ADD_ONS)]
        stem = f"meshctl-{name.removeprefix('istio-').replace('.', '-')}"[:_LONGEST_NAME].rstrip("-")
        names = (stem, *(f"{stem[: _LONGEST_NAME - 5]}-{number}" for number in range(2, len(taken) + 2)))
        app = next(name for name in names if name not in taken)
        super().__init__(conversion, ("gateways", app), app, istio_defaults.PROXY_RESOURCES)
        self._source, self._istios_name = source, name
        # The labels by which Istio's Services and disruption budgets select its pods.
        self.selectors: list[dict[str, str]] = []
        self.service_type: Field | None = None
        # Of the Secrets that Istio's gateway mounts by default, the folders that are in use.
        self.mounts_in_use: set[str] = set()
        self.set(("enabled",), True)
        self.set(("namespace",), namespace, source)
        self.set(("service", "type"), "ClusterIP")

    def our_defaults(self) -> Values:
        return dict(complete({})["gatewayDefaults"])

    def pod_labels(self, field: Field) -> None:
        super().pod_labels(field)
        self.istio_labels |= {label.name: label.as_text() for label in field.entries()}
        by_chart = self._istios_name if self.conversion.is_rendered else None
        if field.at("app").value not in (None, by_chart, "istio-ingressgateway", "istio-egressgateway"):
            hint = (
                "with it, Istio's Service would select the new pods; select by the label istio in Gateways and policies"
            )
            self.conversion.no_match(field.at("app"), hint)

    def pod_annotation(self, annotation: Field) -> None:
        if annotation.name != "proxy.istio.io/config":
            return super().pod_annotation(annotation)
        if workers := at(map_in(annotation.of(str, "")), "concurrency"):
            self.set(("concurrency",), workers, annotation)
        return self.set_text("podAnnotations", annotation)

    def flag(self, flag: Field) -> None:
        if flag.name == "proxyLogLevel":
            set_log_level(self.conversion, self.path, flag)
        elif flag.name != "log_output_level":  # That of Istio's agent, which follows istiod's.
            super().flag(flag)

    def volumes(self, field: Field) -> None:
        for item in self.chosen_volumes(field):
            name = item.at("name").of(str, "")
            if not istio_defaults.OPTIONAL_VOLUMES.fullmatch(name) or name in self.mounts_in_use:
                self.append(field.name, item.value, item)

    def mounted(self, kind: str, name_field: str, written: str) -> Rule:
        """The rule for a list in Istio's values, each item of which is both a volume and its mount."""

        def mount(field: Field) -> None:
            for item in field.items():
                self.conversion.read(item, dict.fromkeys(("name", "mountPath", written), skip))
                name = item.at("name").of(str, "")
                self.append(
                    "volumes", {"name": name, kind: {name_field: item.at(written).value, "optional": True}}, item
                )
                if folder := item.at("mountPath").value:
                    self.append("volumeMounts", {"name": name, "mountPath": folder, "readOnly": True}, item)

        return mount

    def append(self, name: str, item: object, source: Field) -> None:
        self.set((name,), [*(value_at(self.conversion.values, (*self.path, name)) or ()), item], source)

    def service_rules(self) -> Rules:
        def set_type(field: Field) -> None:
            self.service_type = field

        return {
            "type": set_type,
            "ports": self.ports,
            **{name: self.copy_to("service", name, default=default) for name, default in _SERVICE_FIELDS.items()},
        }

    def ports(self, field: Field) -> None:
        kept = []
        for port in field.items():
            number, target = port.at("port").of(int, 0), port.at("targetPort").value
            self.conversion.read(port, dict.fromkeys(("name", "port", "targetPort", "protocol", "appProtocol"), skip))
            if not is_default(port.at("protocol").value, "TCP"):
                self.conversion.no_match(
                    port, "meshctl's gateways serve only TCP; take UDP, and so HTTP/3, off the Gateway"
                )
            elif isinstance(target, str):
                self.conversion.no_match(
                    port, f"add it to gateways.{self.app}.service.ports, with a number as targetPort"
                )
            else:
                name = port.at("name").value or f"tcp-{number}"
                written = {
                    "name": name,
                    "port": number,
                    "targetPort": target,
                    "appProtocol": port.at("appProtocol").value,
                }
                kept.append({key: value for key, value in written.items() if value or key == "port"})
        status = next((port for port in kept if port["port"] == ports.PROXY_READINESS), None)
        if status and status.get("targetPort", status["port"]) == status["port"]:
            kept.remove(status)
        if field.value:
            self.set(("service", "statusPort"), bool(status))
            self.set(("service", "ports"), kept, field)

    def service_annotations(self, field: Field) -> None:
        for annotation in self.chosen_metadata(field):
            if annotation.name == _SOURCE_RANGES:
                ranges = annotation.as_text().replace(",", " ").split()
                if ranges and not value_at(self.conversion.values, (*self.path, "service", "loadBalancerSourceRanges")):
                    self.set(("service", "loadBalancerSourceRanges"), ranges, annotation)
                continue
            if _CLAIM.fullmatch(annotation.name) and not _RESTRICTION.search(annotation.name):
                hint = (
                    "it may name the address or the load balancer of Istio's Service; move it when you move the traffic"
                )
                self.conversion.no_match(annotation, hint)
                continue
            self.set(("service", "annotations", annotation.name), annotation.as_text(), annotation)
            if _PUBLISHING.fullmatch(f"{annotation.name}={annotation.as_text()}"):
                self._turn_off(annotation, "this would expose even a ClusterIP", "once its policies select it")

    def _turn_off(self, field: Field, why: str, when: str) -> None:
        self.set(("enabled",), False)
        self.conversion.no_match(field, f"{why}, so the gateway is off; set gateways.{self.app}.enabled {when}")

    def finish(self) -> None:
        super().finish()
        own = value_at(self.conversion.values, self.path)
        if (cpu := self.resources.amounts.get(("limits", "cpu"))) and parse_quantity(cpu) > 0:
            own.setdefault("concurrency", min(math.ceil(parse_quantity(cpu)), 256))
        # Gateways and policies select by this label.
        istio = self.istio_labels.get("istio")
        if istio and istio != self.app.removeprefix("meshctl-"):
            self.set(("podLabels", "istio"), istio)
        labels = {"istio": istio or self.app.removeprefix("meshctl-"), **own.get("podLabels", {})}
        if any(selector and selector.items() <= labels.items() for selector in self.selectors):
            why = "Istio's Service or disruption budget would select the new pods too"
            self._turn_off(self._source, why, "once its selector has a label that they lack, such as app")
        if self.service_type and self.service_type.of(str, "") not in ("", "ClusterIP"):
            hint = (
                f"the new gateway is not exposed; once `meshctl check` passes, "
                f"set gateways.{self.app}.service.type to {self.service_type.value}"
            )
            self.conversion.no_match(self.service_type, hint)


def set_log_level(conversion: Conversion, path: tuple[str, ...], field: Field) -> None:
    level = field.of(str, "")
    if level in ("trace", "debug", "info", "error", "critical", "off"):
        conversion.set((*path, "logLevel"), level, field)
    elif level not in ("", "warn", "warning"):
        conversion.no_match(field, f"set {'.'.join(path)}.logLevel to one level for all of Envoy")
