"""What a cluster would add to manifests: pods for workloads, sidecars, and addresses."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controlplane.config.diagnostics import ObjectKey
from controlplane.injection import InjectionError, Template, inject
from controlplane.injection.settings import INJECT
from meshctl.installation.defaults import INJECTION_LABEL, PROXY_LABEL
from meshctl.world.raw import Object, at, group_and_kind, map_at, text_at, with_fields

# Reserved for benchmarks, so that a stand-in is unlikely to take a real address.
_ADDRESSES = ipaddress.ip_network("198.18.0.0/15")
_TEMPLATE_PATHS = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"))
_MOST_REPLICAS = 100
_NEWEST = "9999-12-31T23:59:59Z"


def is_stand_in(address: str) -> bool:
    return ipaddress.ip_address(address) in _ADDRESSES


class PodTemplate(NamedTuple):
    path: tuple[str, ...]
    content: Object


def pod_template(raw: Object) -> PodTemplate | None:
    """It is found by its shape, so that kinds such as Argo's Rollout count too."""
    is_built_in = group_and_kind(raw)[0] in ("apps", "batch")
    for path in _TEMPLATE_PATHS:
        if (template := map_at(raw, *path)) and (is_built_in or at(template, "spec", "containers")):
            return PodTemplate(path, template)
    return None


class StandIns:
    def __init__(self, live: Mapping[ObjectKey, Object], namespace_labels: Mapping[str, Object]) -> None:
        self._live = live
        self._namespace_labels = namespace_labels
        self._addresses = map(str, _ADDRESSES.hosts())

    def applied(self, key: ObjectKey, raw: Object) -> Object:
        """The object as the cluster would hold it. One that is there already keeps its age, addresses and labels."""
        live = self._live.get(key, {})
        if self._live:
            created = text_at(live, "metadata", "creationTimestamp") or _NEWEST
            raw = with_fields(raw, "metadata", creationTimestamp=created)
        match group_and_kind(raw):
            case ("", "Service") if not (at(raw, "spec", "clusterIP") or at(raw, "spec", "clusterIPs")):
                kept = at(live, "spec", "clusterIPs")
                return with_fields(raw, "spec", clusterIPs=kept or [next(self._addresses)])
            case ("", "Namespace") if live_labels := self._live_labels(key.name):
                return with_fields(raw, "metadata", labels=live_labels | map_at(raw, "metadata", "labels"))
            case ("", "Pod") if not raw.get("status"):
                return self._started(key.namespace, raw)
        return raw

    def pods(self, workload: ObjectKey, raw: Object, template: PodTemplate) -> Iterator[Object]:
        for name, added in _replicas(workload, raw):
            labels = map_at(template.content, "metadata", "labels") | added
            pod = with_fields(template.content, "metadata", name=name, namespace=workload.namespace, labels=labels)
            yield self._started(workload.namespace, pod)

    def _live_labels(self, namespace: str) -> Object:
        return map_at(self._live.get(ObjectKey("Namespace", "", namespace)), "metadata", "labels")

    def _started(self, namespace: str, pod: Object) -> Object:
        labels = map_at(pod, "metadata", "labels")
        if PROXY_LABEL not in labels and self._is_offered_a_sidecar(namespace, labels) and _takes_a_sidecar(pod):
            pod = with_fields(pod, "metadata", labels=labels | {PROXY_LABEL: "sidecar"})
        return pod | {"status": {"podIP": next(self._addresses)}}

    def _is_offered_a_sidecar(self, namespace: str, pod_labels: Object) -> bool:
        """As the webhook decides. Namespaces are often labelled by hand, so only a cluster's silence is a no."""
        labels = self._live_labels(namespace) | self._namespace_labels.get(namespace, {})
        if (choice := labels.get(INJECTION_LABEL, labels.get("istio-injection"))) is not None:
            return bool(choice == "enabled")
        return ObjectKey("Namespace", "", namespace) not in self._live or pod_labels.get(INJECT) == "true"


def _takes_a_sidecar(pod: Object) -> bool:
    try:
        return inject(pod, Template("", "", "")).pod is not pod
    except InjectionError:
        return True  # The webhook refuses such a pod, so none runs without a sidecar.


def _replicas(workload: ObjectKey, raw: Object) -> Iterator[tuple[str, dict[str, str]]]:
    """A name for each pod that a selector can tell from the others, and the labels that its controller adds."""
    if workload.kind == "StatefulSet":
        count = at(raw, "spec", "replicas")
        for index in range(min(max(count, 1), _MOST_REPLICAS) if isinstance(count, int) else 1):
            name = f"{workload.name}-{index}"
            yield name, {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(index)}
    elif workload.kind == "Job":
        yield workload.name, dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.name)
    else:
        yield workload.name, {}
