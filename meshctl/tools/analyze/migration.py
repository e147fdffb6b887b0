"""What Istio acts on and the control plane never sees, so that a move to meshctl would lose it or have it refused."""

from collections import defaultdict
from collections.abc import Mapping

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Report
from controlplane.config.keys import CONFIG_MAP, NAMESPACE, POD, GroupKind, ObjectKey
from controlplane.config.kinds import Kind
from controlplane.config.kubernetes.namespace import OWN, UNKNOWN_LABELS, Namespace, asks_for_sidecar
from controlplane.explain.gateway_api import missing_class
from controlplane.explain.injection import namespace_defaults
from controlplane.injection import NamespaceDefaults, check_pod, text_labels
from controlplane.pipeline.compiler import Compiler
from meshctl.defaults import NAMESPACE as ISTIOS_NAMESPACE
from meshctl.inputs.cluster import Listing, read_cluster, workload_of
from meshctl.inputs.raw import Object, at, map_at, text_at
from meshctl.inputs.reading import is_istios
from meshctl.inputs.synthetic_pods import PodTemplate, pod_template
from meshctl.kube import KubeCluster
from meshctl.tools.analyze import gateway_api
from meshctl.tools.analyze.istio_settings import OPERATOR, check_settings, foreign_fields, settings_in

_FOR_WAYPOINTS = (
    "sidecars enforce HTTP rules and policies themselves; select the pods in policies, and remove the label"
)
_AMBIENT_LABELS = {
    "istio.io/dataplane-mode": f"give the pods sidecars: label their namespace {OWN}=enabled, and remove this label",
    "istio.io/use-waypoint": _FOR_WAYPOINTS,
    "istio.io/ingress-use-waypoint": _FOR_WAYPOINTS,
    "istio.io/waypoint-for": _FOR_WAYPOINTS,
}


def _only_istios_settings(config_map: Object) -> Object:
    return config_map if is_istios(text_at(config_map, "metadata", "name")) else {"metadata": config_map["metadata"]}


_UNWATCHED = (
    *(Kind(GroupKind("apps", name)) for name in ("Deployment", "StatefulSet", "DaemonSet")),
    Kind(GroupKind("batch", "CronJob")),
    Kind(OPERATOR, versions=("v1alpha1",)),
    *gateway_api.UNSUPPORTED_KINDS,
)
_CONFIG_MAPS = Kind(CONFIG_MAP, only_own_namespace=True, trim=_only_istios_settings)


def read_unwatched(cluster: KubeCluster, listing: Listing, namespace: str) -> dict[ObjectKey, Object]:
    """Lists what only these checks need. What the user may not list is added to the notes of `listing`."""
    # Istio's settings are beside istiod.
    istiods = (
        raw for key, raw in listing.raw.items() if key.is_a(POD) and at(raw, "metadata", "labels", "app") == "istiod"
    )
    homes = sorted({ISTIOS_NAMESPACE, *(text_at(raw, "metadata", "namespace") for raw in istiods)})
    found: dict[ObjectKey, Object] = {}
    for home in homes:
        kinds = [*(_UNWATCHED if home == homes[0] else ()), _CONFIG_MAPS]
        more = read_cluster(cluster, kinds, {namespace, home}, home)
        found |= {key: raw for key, raw in more.raw.items() if key not in listing.raw}
        listing.notes += (note for note in more.notes if note not in listing.notes)
    return {key: {"apiVersion": f"{key.group}/v1", "kind": key.kind} | raw for key, raw in found.items()}


def without_replicas(held: Mapping[ObjectKey, Object]) -> dict[ObjectKey, Object]:
    """A cluster's objects, with one pod for each workload that is not among them, and none for those that are."""
    kept, seen = {}, set(held)
    for key, raw in sorted(held.items()):
        if key.is_a(POD) and (workload := workload_of(raw)):
            cron_job = GroupKind("batch", "CronJob").key(key.namespace, workload.name.rpartition("-")[0])
            if workload in seen or (workload.kind == "Job" and cron_job in held):
                continue
            seen.add(workload)
        if at(raw, "status", "phase") not in ("Succeeded", "Failed"):
            kept[key] = raw
    return kept


def other_templates(key: ObjectKey, raw: object) -> list[PodTemplate]:
    """The templates with Istio's labels or annotations that do not count as a pod, such as those of a TFJob."""
    counted, found = pod_template(raw), []
    for path, value in foreign_fields(key, raw):
        if "template" in str(path[-1]).lower() and not (counted and path == counted.path):
            names = (*map_at(value, "metadata", "labels"), *map_at(value, "metadata", "annotations"))
            if any("istio.io/" in name for name in names):
                found.append(PodTemplate(path, {"metadata": at(value, "metadata")}))
    return found


class Migration:
    """Checks the objects of one input. `unchecked` has, for each reason, those of which it cannot tell."""

    def __init__(self, compiler: Compiler, objects: Mapping[ObjectKey, object]) -> None:
        self._compiler = compiler
        self._settings = settings_in(objects.get(compiler.discovery_filter.settings_key)) or {}
        self.unchecked = defaultdict[str, list[str]](list)

    def check(self, key: ObjectKey, raw: object) -> list[Diagnostic]:
        report = Report(key)
        _check_ambient(raw, (), report)
        check_settings(key, raw, self._settings, report)
        template = PodTemplate((), map_at(raw)) if key.is_a(POD) else pod_template(raw)
        if template:
            defaults = namespace_defaults(self._compiler.db, key.namespace, text_labels(template.content))
            check_pod(template.content, template.path, self._is_offered(key, template.content), defaults, report)
        if template and template.path:
            _check_ambient(template.content, template.path, report)
        for other in other_templates(key, raw):
            check_pod(other.content, other.path, False, NamespaceDefaults(), report)
            _check_ambient(other.content, other.path, report)
        gateway_api.check_kind(self._compiler.db, key, raw, report)
        gateway_api.check_class(self._compiler.db, key, raw, report)
        if (missing := missing_class(self._compiler.db, key)) and not report.diagnostics:
            self.unchecked[f"the input has no {missing:.80}"].append(f"Gateway {key.name}")
        return report.diagnostics

    def _is_offered(self, key: ObjectKey, pod: Object) -> bool:
        namespace = self._compiler.value_of(NAMESPACE.key("", key.namespace))
        if not isinstance(namespace, Namespace):
            return False
        labels = {OWN: "enabled"} if UNKNOWN_LABELS in namespace.labels else dict(namespace.labels)
        return asks_for_sidecar(key.namespace, labels, map_at(pod, "metadata", "labels"))


def _check_ambient(raw: object, within: FieldPath, report: Report) -> None:
    labels = map_at(raw, "metadata", "labels")
    for name, hint in _AMBIENT_LABELS.items():
        if labels.get(name) not in (None, "", "none", "false"):
            message = f"meshctl has no ambient mode, so the label {name} has no effect"
            if name == "istio.io/dataplane-mode":
                message += "; pods without a sidecar have no mutual TLS and no policies"
            report.add(Code.UNSUPPORTED_FIELD, (*within, "metadata", "labels", name), message, hint)
