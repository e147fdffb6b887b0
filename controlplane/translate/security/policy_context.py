"""What a sidecar's rules need to know of the mesh: which callers are gateways, and every name of its own Services."""

from msgspec.structs import replace

from controlplane.incremental import Database, Index, query
from controlplane.model.access_rule import AccessRule, Attribute, Condition, Pattern, bare_host
from controlplane.model.auth_policy import Action
from controlplane.model.value import Labels
from controlplane.translate.mesh_settings import trust_domains
from controlplane.translate.registry.services import domains, kubernetes_service
from controlplane.translate.registry.workloads import services_selecting
from controlplane.translate.tables import PODS

_GATEWAYS = Index(
    PODS,
    lambda pod: (
        [(None, (f"ns/{pod.key.namespace}/sa/{pod.service_account}", pod.addresses, pod.key))]
        if pod.is_gateway and not pod.has_finished
        else []
    ),
)


@query
def gateway_callers(db: Database) -> tuple[Condition, ...]:
    """A gateway is known by its identity, or by its address where it calls in plaintext."""
    found = list(db.find(_GATEWAYS, None))
    principals = {f"{domain}/{account}" for account, _, _ in found for domain in trust_domains(db)}
    addresses = {address for _, own, _ in found for address in own}
    both = ((Attribute.PRINCIPAL, principals), (Attribute.SOURCE_IP, addresses))
    return tuple(Condition(attribute, tuple(sorted(values))) for attribute, values in both if values)


def with_service_domains(db: Database, rule: AccessRule, action: Action, namespace: str, labels: Labels) -> AccessRule:
    """Where a host refuses a request, so does every other Host header that leads to the same Service."""

    def widened(condition: Condition) -> Condition:
        if condition.attribute is not Attribute.HOST or (action == "ALLOW") != condition.is_negated:
            return condition
        values = list(condition.values)
        for service in services_selecting(db, namespace, labels):
            names = domains(db, service, from_own_namespace=True) if kubernetes_service(db, service.host) else ()
            if any(_covers(value, name) for value in condition.values for name in names):
                values += names
        return replace(condition, values=tuple(dict.fromkeys(values)))

    return replace(rule, operations=tuple(tuple(map(widened, group)) for group in rule.operations))


def _covers(value: str, name: str) -> bool:
    pattern = Pattern.of(value.lower()).without_port
    host, text = bare_host(name), pattern.text
    return {"prefix": host.startswith(text), "suffix": host.endswith(text), "exact": host == text}.get(
        pattern.kind, False
    )
