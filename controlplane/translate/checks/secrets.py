"""The Secrets that DestinationRules and Sidecars name, in the namespaces of the proxies that need them."""

from controlplane.config.diagnostics import Code, Report
from controlplane.config.istio.destination_rule import REFUSED
from controlplane.config.istio.sidecar import Sidecar
from controlplane.config.keys import SECRET, VIRTUAL_SERVICE
from controlplane.config.routing.backend_policy import BackendPolicy
from controlplane.config.routing.route_set import MESH
from controlplane.incremental import Database
from controlplane.translate.checks.bindings import bindings
from controlplane.translate.checks.gateways import absent_secrets
from controlplane.translate.checks.tls_modes import written_tls
from controlplane.translate.checks.workloads import any_of
from controlplane.translate.proxies.secret_access import accounts_of, namespaces_under, workloads_in
from controlplane.translate.registry.sidecars import sidecar_for
from controlplane.translate.routing.inputs import route_sets_to
from controlplane.translate.security.certificates import access_hint, origination, termination
from controlplane.translate.tables import SECRETS, settings


def _readers(db: Database, rule: BackendPolicy) -> set[tuple[str, str | None]]:
    """Where its Secrets are looked up, and for which account. No namespace says that only sidecars would need them."""
    if rule.selector is not None:
        places = {(rule.meta.namespace, rule.selector, of_gateways) for of_gateways in (False, True)}
    else:
        gateways = [
            each for rules in route_sets_to(db, rule.host) for each in bindings(db, rules) if each.gateway != MESH
        ]
        if not gateways and not rule.host.startswith("*"):
            return {("", None)}
        scopes = (scope for each in gateways for scope in each.scopes if rule.visibility.includes(scope.namespace))
        places = {(scope.namespace, scope.labels, True) for scope in scopes}
    return {(place[0], account) for place in places for account in accounts_of(db, *place)}


def check_origination(db: Database, rule: BackendPolicy, report: Report) -> None:
    for path, _, _, tls in written_tls(rule):
        if tls.mode not in ("SIMPLE", "MUTUAL"):
            continue
        for namespace, account in _readers(db, rule) if tls.secret else {("", None)}:
            if not isinstance(problem := origination(db, tls, namespace, account=account), str):
                continue
            key, message = SECRET.key(namespace, tls.secret), f"{problem}; {REFUSED}"
            if not tls.secret:
                report.add(Code.NO_EFFECT, path, message, "set caCertificates or credentialName")
            elif not namespace:
                hint = "add a workloadSelector, or route to the host through a gateway"
                report.add(Code.MISSING_SECRET, path, message, hint, [any_of(VIRTUAL_SERVICE, rule.meta.namespace)])
            else:
                absent = [] if db.get(SECRETS, key) else [key]
                hint = "the Secret belongs in the namespace of the calling proxy" if absent else access_hint(problem)
                report.add(Code.MISSING_SECRET, path, message, hint, absent)


def _served_by(db: Database, sidecar: Sidecar) -> set[tuple[str, str | None]]:
    """The namespaces and accounts of its sidecars. Its own namespace counts even while it has none."""
    found: set[tuple[str, str | None]] = {(sidecar.meta.namespace, None)}
    for namespace in namespaces_under(db, sidecar) if settings(db).reviews_secrets else ():
        for each in workloads_in(db, namespace):
            if each.has_sidecar and sidecar_for(db, namespace, each.labels) == sidecar:
                found.add((namespace, each.account))
    return found


def check_ingress(db: Database, sidecar: Sidecar, report: Report) -> None:
    for ingress in sidecar.ingress:
        if (credential := ingress.credential) is None:
            continue
        path = ("spec", "ingress", ingress.position, "tls")
        for namespace, account in _served_by(db, sidecar):
            for problem in termination(db, namespace, credential, account).problems:
                absent = absent_secrets(credential, namespace, problem)
                report.add(Code.MISSING_SECRET, path, problem, access_hint(problem), absent)
