"""Why a proxy's config is as it is, and what to change."""

from controlplane.config.kubernetes.service import Service
from controlplane.explain.backend_policies import policy_source, subset_named
from controlplane.explain.gateways import listener_for
from controlplane.explain.routes import caller_of
from controlplane.explain.services import port_list, service_for, why_endpoints_withheld, workload_labels
from controlplane.explain.workloads import outbound_policy, why_unknown_destination
from controlplane.model.names import outbound_cluster_host, outbound_of
from meshctl.inputs.source import Source
from meshctl.tools.trace.request import Flow
from meshctl.tools.trace.result import Hop, Mark, Step

Sources = tuple[Source, ...]


def present(*sources: Source | None) -> Sources:
    return tuple(filter(None, sources))


def service_of(hop: Hop, host: str) -> Service | None:
    return service_for(hop.mesh.db, hop.proxy, host)


def setting_source(hop: Hop, cluster: str, section: str) -> Sources:
    """The DestinationRule's field, for an outbound cluster."""
    cluster = outbound_of(cluster)
    if not (cluster.startswith("outbound|") and (service := service_of(hop, outbound_cluster_host(cluster)))):
        return ()
    _, port, subset, _ = cluster.split("|")
    scope = caller_of(hop.mesh.db, hop.proxy).scope
    return hop.mesh.sources(policy_source(hop.mesh.db, scope, service, int(port), subset, section))


def server_source(hop: Hop, port: int, name: str, *path: str) -> Sources:
    claim = listener_for(hop.mesh.db, hop.proxy, port, name)
    if claim is None or (claim.listener.is_implicit and not claim.listener.has_tls):
        return ()  # It stands for all Ingresses.
    return hop.mesh.sources(claim.listener.source(*path))


def unknown_destination(hop: Hop, flow: Flow, is_refused: bool) -> Step:
    """For traffic that none of a sidecar's hosts takes."""
    mesh = hop.mesh
    reason, hint, source = why_unknown_destination(mesh.db, hop.proxy, flow.called, flow.port)
    sources = present(mesh.locate(source), mesh.setting_source(outbound_policy(mesh.db, hop.proxy)[1]))
    if is_refused:
        return Step("policy", f"{reason}, and the outbound policy is REGISTRY_ONLY", Mark.FAILED, sources, hint)
    return Step("policy", f"{reason}, so no rule applies", Mark.NOTE, sources)


def subset_source(hop: Hop, service: Service, subset: str, *path: str) -> Sources:
    found = subset_named(hop.mesh.db, caller_of(hop.mesh.db, hop.proxy).scope, service, subset)
    return hop.mesh.sources(found.source.at(*path) if found else None)


def missing_cluster(hop: Hop, cluster: str, sources: Sources) -> Step:
    _, port, subset, host = cluster.split("|")
    if (service := service_of(hop, host)) is None:
        text, hint = f"this proxy knows no host {host}", "correct the host, export it, or add a ServiceEntry for it"
    elif not service.port(int(port)):
        text, hint = f"{host} has no port {port}", f"give the destination one of its ports: {port_list(service)}"
    else:
        text = f"no DestinationRule that this proxy obeys has the subset {subset} of {host}"
        hint = "add the subset to the DestinationRule, or correct its name"
    return Step("cluster", text, Mark.FAILED, sources, hint)


def no_endpoints(hop: Hop, flow: Flow, cluster: str) -> Step:
    mesh, service = hop.mesh, service_of(hop, flow.host)
    if service is None:
        return Step("endpoint", "the cluster has none", Mark.FAILED)
    for source in setting_source(hop, cluster, "tls"):
        if faults := mesh.diagnostics(source.key, source.path):
            return Step("endpoint", faults[0].message, Mark.FAILED, (source,), faults[0].hint)
    has_eds = hop.config.endpoints(cluster) is not None
    if reason := why_endpoints_withheld(mesh.db, hop.proxy, service, cluster, has_eds):
        return Step("endpoint", reason.text, Mark.FAILED, mesh.sources(reason.source), reason.hint)
    workloads = workload_labels(mesh.db, service)
    selector = mesh.written(service.meta.key, "spec", "selector") or (mesh.source(service.meta.key),)
    found = subset_named(mesh.db, caller_of(mesh.db, hop.proxy).scope, service, flow.subset)
    if not workloads:
        unknown = mesh.inputs.coverage.why_unknown(service.meta.key._replace(kind="Pod", name=""))
        hint = f"{unknown}; add its manifests, or use --live" if unknown else "correct the selector, or start the pods"
        return Step("endpoint", f"no pod is behind {service.host}", Mark.FAILED, selector, hint)
    if found and not any(found.labels <= labels for labels in workloads):
        labels = ", ".join(map("=".join, sorted(found.labels)))
        sources = subset_source(hop, service, flow.subset, "labels")
        hint = "correct the subset's labels, or deploy that version"
        return Step("endpoint", f"no pod of {service.host} has {labels}", Mark.FAILED, sources, hint)
    hint = "check the pods' readiness, and the Service's targetPort"
    return Step(
        "endpoint", "none of the pods is ready, has this port and is in a locality to use", Mark.FAILED, selector, hint
    )
