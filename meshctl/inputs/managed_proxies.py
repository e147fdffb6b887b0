"""The pod and the Service that the control plane would make for each managed Gateway."""

from collections.abc import Mapping

from controlplane.config.gatewayapi.parameters import DEPLOYMENT, SERVICE
from controlplane.config.keys import (
    CONFIG_MAP,
    GATEWAY_CLASS,
    KUBERNETES_GATEWAY,
    LISTENER_SET,
    NAMESPACE,
    POD,
    ObjectKey,
)
from controlplane.config.keys import SERVICE as SERVICE_KIND
from controlplane.config.kinds import Parsed, kind_of
from controlplane.config.kubernetes.pod import Pod
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.config.parsing import parse_as
from controlplane.deployments.manifests import manifests
from controlplane.explain.gateway_api import managed_gateways, managing_gateway
from controlplane.injection import InjectionError, NamespaceDefaults, Template
from controlplane.pipeline.compiler import Compiler
from meshctl.inputs.cluster import Listing
from meshctl.inputs.coverage import InputCoverage
from meshctl.inputs.objects import FileObjects, ParseCache, outdated_slices, written_key
from meshctl.inputs.raw import Object, at, list_at, with_fields
from meshctl.inputs.synthetic_pods import SyntheticPods, pod_template

_SHAPING = (KUBERNETES_GATEWAY, GATEWAY_CLASS, LISTENER_SET, NAMESPACE, CONFIG_MAP, SERVICE_KIND)


def add_managed_proxies(
    settings: CompilerSettings,
    objects: Mapping[ObjectKey, Parsed],
    written: FileObjects,
    cluster: Listing,
    shared: ParseCache,
    coverage: InputCoverage,
) -> None:
    """Adds them to what is `written`. Pods that the input has for a Gateway stay as they are."""
    compiler, synthetic = Compiler(settings), SyntheticPods(cluster.raw, {}, shared.addresses)
    compiler.checks_objects = False
    compiler.stage({key: parsed for key, parsed in objects.items() if key.group_kind in _SHAPING})
    compiler.commit()
    pods = (parsed.value for parsed in objects.values() if isinstance(parsed.value, Pod))
    running = {managing_gateway(compiler.db, pod) for pod in pods if pod.addresses and not pod.has_finished}

    def add(key: ObjectKey, raw: Object, gateway: ObjectKey) -> None:
        written.objects[key] = parse_as(kind_of(key), raw)._replace(diagnostics=())
        written.raw[key], written.made_for[key] = raw, gateway

    for wanted, faults, _ in managed_gateways(compiler.db):
        if not all(any(map(coverage.why_unknown, fault.diagnostic.absent)) for fault in faults):
            continue
        try:
            made = manifests(wanted, Template("", "", ""), NamespaceDefaults())
        except InjectionError:
            continue
        service, workload = written_key(made[SERVICE]), written_key(made[DEPLOYMENT])
        live, pod = cluster.raw.get(service), POD.key(workload.namespace, workload.name)
        if wanted.gateway not in running and pod not in objects and (template := pod_template(made[DEPLOYMENT])):
            add(pod, synthetic.started(pod, workload, template, {}), wanted.gateway)
            written.owners[pod] = workload
        if service not in written.objects and (live or pod in written.made_for):
            raw = _with_ports(live, made[SERVICE]) if live else synthetic.completed(service, made[SERVICE])
            if raw != live:
                add(service, raw, wanted.gateway)
    written.outdated = list(outdated_slices(cluster, written))


def _with_ports(live: Object, wanted: Object) -> Object:
    """A port that stays keeps what the cluster has given it."""
    held = {(at(port, "port"), at(port, "protocol")): port for port in list_at(live, "spec", "ports")}
    ports = [held.get((at(port, "port"), at(port, "protocol")), port) for port in list_at(wanted, "spec", "ports")]
    return with_fields(live, "spec", ports=ports)
