"""What a cluster would add to manifests: pods for workloads, sidecars, and addresses."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import NAMESPACE, ObjectKey
from controlplane.config.kubernetes.namespace import asks_for_sidecar
from controlplane.injection import InjectionError, Template, inject
from meshctl.defaults import PROXY_LABEL
from meshctl.inputs.raw import Object, at, group_and_kind, map_at, text_at, with_fields

# Reserved for benchmarks, so that a synthetic pod is unlikely to take a real address.
_ADDRESSES = ipaddress.ip_network("198.18.0.0/15")
_TEMPLATE_PATHS = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"))
_MOST_REPLICAS = 100


def is_synthetic(address: str) -> bool:
    return ipaddress.ip_address(address) in _ADDRESSES


class PodTemplate(NamedTuple):
    path: FieldPath
    content: Object


def pod_template(raw: object) -> PodTemplate | None:
    """A workload's template. It is found by its shape, so that kinds such as Argo's Rollout count too."""
    for path in _TEMPLATE_PATHS:
        template = map_at(raw, *path)
        if template and (group_and_kind(raw)[0] in ("apps", "batch") or at(template, "spec", "containers")):
            return PodTemplate(path, template)
    return None


class SyntheticPods:
    """Makes the pods and addresses that a cluster would.

    `namespaces` has the labels that each will have. `addresses` are those given so far, and is added to.
    `assumed_injected` are the pods that have a sidecar only because nothing is known of their namespace.
    """

    def __init__(
        self, live: Mapping[ObjectKey, Object], namespaces: Mapping[str, Object], addresses: dict[ObjectKey, str]
    ) -> None:
        self._live = live
        self._namespaces = namespaces
        self._addresses = addresses
        self.assumed_injected: set[ObjectKey] = set()

    def completed(self, key: ObjectKey, raw: Object) -> Object:
        match group_and_kind(raw):
            case ("", "Service") if not (at(raw, "spec", "clusterIP") or at(raw, "spec", "clusterIPs")):
                return with_fields(raw, "spec", clusterIPs=[self._address(key)])
            case ("", "Pod") if not raw.get("status"):
                return self._running(key, self._admitted(key, raw))
        return raw

    def pod(self, key: ObjectKey, template: PodTemplate, more_labels: Mapping[str, object]) -> Object:
        """As the webhook would leave it, with no address yet."""
        labels = map_at(template.content, "metadata", "labels") | dict(more_labels)
        pod = with_fields(template.content, "metadata", name=key.name, namespace=key.namespace, labels=labels)
        return self._admitted(key, pod)

    def started(
        self, key: ObjectKey, workload: ObjectKey, template: PodTemplate, more_labels: Mapping[str, object]
    ) -> Object:
        owner = {"kind": workload.kind, "name": workload.name, "controller": True}
        return self._running(
            key, with_fields(self.pod(key, template, more_labels), "metadata", ownerReferences=[owner])
        )

    def successor(self, key: ObjectKey, template: PodTemplate, earlier: PodTemplate | None) -> Object:
        """What a rollout puts in place of a running pod. It takes over its name, node and address."""
        running = self._live[key]
        written = (map_at(version.content, "metadata", "labels") for version in (template, earlier) if version)
        own = {PROXY_LABEL}.union(*written)
        added = {name: value for name, value in map_at(running, "metadata", "labels").items() if name not in own}
        metadata = map_at(running, "metadata")
        kept = {name: metadata[name] for name in ("uid", "ownerReferences", "deletionTimestamp") if name in metadata}
        pod = with_fields(self.pod(key, template, added), "metadata", **kept)
        return with_fields(pod, "spec", nodeName=text_at(running, "spec", "nodeName")) | {"status": running["status"]}

    def _running(self, key: ObjectKey, pod: Object) -> Object:
        """The pod with an address and a uid. With no uid it would count as one of `serve --config`, with a proxy."""
        return with_fields(pod, "metadata", uid="stand-in") | {"status": {"podIP": self._address(key)}}

    def _address(self, key: ObjectKey) -> str:
        if key not in self._addresses:
            self._addresses[key] = str(_ADDRESSES[len(self._addresses) + 1])
        return self._addresses[key]

    def _admitted(self, key: ObjectKey, pod: Object) -> Object:
        """The pod as the webhook leaves it. Many repositories lack their Namespace, so an unknown one injects."""
        labels, namespace = map_at(pod, "metadata", "labels"), key.namespace
        live = self._live.get(NAMESPACE.key("", namespace))
        is_unknown = live is None and namespace not in self._namespaces and namespace != "kube-system"
        is_offered = asks_for_sidecar(
            namespace, self._namespaces.get(namespace, map_at(live, "metadata", "labels")), labels
        )
        if PROXY_LABEL in labels or not (is_offered or is_unknown) or not _takes_a_sidecar(pod):
            return pod
        if not is_offered:
            self.assumed_injected.add(key)
        return with_fields(pod, "metadata", labels=labels | {PROXY_LABEL: "sidecar"})


def _takes_a_sidecar(pod: Object) -> bool:
    try:
        return inject(pod, Template("", "", "")).pod is not pod
    except InjectionError:
        return True  # The webhook refuses such a pod, so none runs without a sidecar.


def replicas(workload: ObjectKey, raw: Object) -> Iterator[tuple[str, dict[str, str]]]:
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
