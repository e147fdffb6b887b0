"""Changes to the Ingresses that no compared proxy serves, from the neutral model."""

from collections.abc import Iterator

from controlplane.config.keys import ObjectKey
from controlplane.model import words
from controlplane.model.balancer import Balancer, BalancerRoute, ProviderName
from meshctl.tools.diff.result import ConfigChange, Topic, WorkloadNames
from meshctl.tools.diff.snapshots import Names


def _target(names: Names, route: BalancerRoute) -> str:
    if route.refusal:
        return "is refused with 503"
    return names.host(route.pool.host, route.pool.port) if route.pool else "answers 503"


def _facts(names: Names, balancer: Balancer | None) -> dict[ConfigChange, str]:
    """Each setting, as a change that has no values yet."""
    if balancer is None:
        return {}
    facts = {ConfigChange(Topic.PROXY, "", "provider", is_own=True): balancer.provider.value}
    for route in balancer.routes:
        host, match = route.host or "other hosts", words.request_match(route.path.as_request_match)
        facts[ConfigChange(Topic.ROUTE, host, "", rule=match, is_own=True)] = _target(names, route)
    for host in sorted(set(balancer.hosts) - {"", *(own.host for own in balancer.routes)}):
        facts[ConfigChange(Topic.ROUTE, host, "host", is_own=True)] = "without paths"
    if balancer.fallback:
        facts[ConfigChange(Topic.ROUTE, "", "default backend", is_own=True)] = _target(names, balancer.fallback)
    for certificate in balancer.certificates:
        for host in certificate.hosts or ("other hosts",):
            facts.setdefault(ConfigChange(Topic.SECURITY, host, "certificate", is_own=True), certificate.secret)
    return facts


def _changes(names: Names, before: Balancer | None, after: Balancer | None) -> Iterator[ConfigChange]:
    old, new = _facts(names, before), _facts(names, after)
    for setting in old | new:
        if old.get(setting) != new.get(setting):
            yield setting._replace(before=old.get(setting, "none"), after=new.get(setting, "none"))
    if before and after:
        keys = {certificate.secret: certificate.key_pair for certificate in before.certificates}
        for certificate in after.certificates:
            if keys.get(certificate.secret, certificate.key_pair) != certificate.key_pair:
                yield ConfigChange(Topic.SECURITY, f"secret {certificate.secret}", "its content changes", is_own=True)


def ingress_changes(names: Names) -> dict[ConfigChange, WorkloadNames]:
    before, after = names.before, names.after
    shown = {ProviderName.GATEWAY} if before.has_ingress_gateway and after.has_ingress_gateway else set()
    found: dict[ConfigChange, dict[ObjectKey, None]] = {}
    for key in sorted(before.ingresses | after.ingresses):
        pair = before.ingresses.get(key), after.ingresses.get(key)
        if any(balancer and balancer.provider not in shown for balancer in pair):
            for change in _changes(names, *pair):
                found.setdefault(change, {})[key] = None
    return {change: tuple(f"{key.namespace}/ingress/{key.name}" for key in keys) for change, keys in found.items()}
