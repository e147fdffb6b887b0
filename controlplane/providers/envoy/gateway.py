"""The ingress gateway is sent its routes over xDS, by every replica. What is left is to say how each object stands."""

from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database, Index, query
from controlplane.model.balancer import HTTP_PORT, HTTPS_PORT, ProviderName
from controlplane.model.names import ROOT_NAMESPACE
from controlplane.providers.context import BalancerState, ProviderContext
from controlplane.translate.balancers import balanced_by
from controlplane.translate.registry.workloads import ingress_gateway_pods, services_selecting
from controlplane.translate.routing.inputs import BALANCED_KINDS
from controlplane.translate.routing.virtual_hosts import is_shut_out
from controlplane.translate.tables import SERVICES, settings

_ISTIODS = Index(
    SERVICES,
    lambda service: [(service.meta.namespace, True)] if service.meta.name.partition("-")[0] == "istiod" else [],
)


@query
def _of_gateway(db: Database) -> BalancerState:
    """An address stays while there are no pods, so that DNS does not follow a restart."""
    pods, namespace = ingress_gateway_pods(db), settings(db).namespace
    services = (service for pod in pods for service in services_selecting(db, namespace, pod.labels))
    fronts = (service for service in services if service.port(HTTP_PORT) or service.port(HTTPS_PORT))
    found = {address for service in fronts for address in (*service.reported.addresses, *service.external_addresses)}
    addresses = tuple(sorted(found - {""})) if pods else None
    if not any(pod.is_ready for pod in pods):
        return BalancerState(False, "NoGateway", f"no gateway pod in {namespace} is ready", addresses)
    message = "" if addresses else "the gateway's Service has no external address"
    return BalancerState(True, message=message, addresses=addresses)


@query
def _is_istios_too(db: Database, key: ObjectKey) -> bool:
    """Then Istio writes its own gateway's address, and the two would overwrite each other for ever."""
    return BALANCED_KINDS[key.group_kind].is_istios_too(db, key) and bool(db.find(_ISTIODS, ROOT_NAMESPACE))


@query
def states(db: Database) -> dict[ObjectKey, BalancerState]:
    found = {}
    for key in balanced_by(db, ProviderName.GATEWAY):
        state = _of_gateway(db)
        if is_shut_out(db, BALANCED_KINDS[key.group_kind].parent, key):
            message = "older objects have every request that it asks for"
            state = BalancerState(False, "Conflict", message, state.addresses)
        found[key] = state._replace(addresses=None) if _is_istios_too(db, key) else state
    return found


async def run(context: ProviderContext) -> None:
    current = context.watch(states)
    while True:
        context.report(current.value)
        await context.changed()
