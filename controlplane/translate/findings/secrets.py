"""The Secrets that DestinationRules and Sidecars name, in the namespaces of the proxies that need them."""

from controlplane.config.client_tls import REFUSED
from controlplane.config.destination_rule import DestinationRule
from controlplane.config.diagnostics import Code, ObjectKey, Report
from controlplane.config.rule_context import MESH
from controlplane.config.sidecar import Sidecar
from controlplane.incremental import Database
from controlplane.translate.findings.bindings import bindings, routers_to
from controlplane.translate.findings.tls_modes import written_tls
from controlplane.translate.findings.workloads import any_of
from controlplane.translate.istio.gateway_findings import absent_secrets
from controlplane.translate.istio.origination import origination
from controlplane.translate.istio.termination import termination
from controlplane.translate.tables import SECRETS


def _readers(db: Database, rule: DestinationRule) -> set[str]:
    """The namespaces in which its Secrets are looked up. The empty one says that only sidecars would need them."""
    if rule.selector is not None:
        return {rule.meta.namespace}
    gateways = [each for rules in routers_to(db, rule.host) for each in bindings(db, rules) if each.gateway != MESH]
    if not gateways and not rule.host.startswith("*"):
        return {""}
    return {scope.namespace for each in gateways for scope in each.scopes if rule.visibility.includes(scope.namespace)}


def check_origination(db: Database, rule: DestinationRule, report: Report) -> None:
    for path, _, _, tls in written_tls(rule):
        if tls.mode not in ("SIMPLE", "MUTUAL"):
            continue
        for namespace in _readers(db, rule) if tls.secret else {""}:
            if not isinstance(problem := origination(db, tls, namespace), str):
                continue
            key, message = ObjectKey("Secret", namespace, tls.secret), f"{problem}; {REFUSED}"
            if not tls.secret:
                report.add(Code.NO_EFFECT, path, message, "set caCertificates or credentialName")
            elif not namespace:
                hint = "add a workloadSelector, or route to the host through a gateway"
                report.add(Code.MISSING_SECRET, path, message, hint, [any_of("VirtualService", rule.meta.namespace)])
            else:
                absent = [] if db.get(SECRETS, key) else [key]
                hint = "the Secret belongs in the namespace of the calling proxy" if absent else ""
                report.add(Code.MISSING_SECRET, path, message, hint, absent)


def check_ingress(db: Database, sidecar: Sidecar, report: Report) -> None:
    namespace = sidecar.meta.namespace
    for ingress in sidecar.ingress:
        if credential := ingress.credential:
            for problem in termination(db, namespace, credential).problems:
                absent = absent_secrets(credential, namespace, problem)
                report.add(Code.MISSING_SECRET, ("spec", "ingress", ingress.position, "tls"), problem, absent=absent)
