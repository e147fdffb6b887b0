"""The JWT issuers whose keys are found by OpenID discovery. A source fetches them, and fills `DISCOVERED_KEYS`."""

from collections import Counter
from typing import NamedTuple

from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Nanoseconds
from controlplane.translate.tables import REQUEST_AUTHENTICATIONS


class Discovery(NamedTuple):
    """`timeout` is the longest of the rules that need it, and `namespace` that of theirs with the fewest issuers."""

    timeout: Nanoseconds
    namespace: str


def _discoveries(policy: RequestAuthentication) -> list[tuple[None, tuple[tuple[str, Nanoseconds, str], ...]]]:
    found = tuple((rule.discovery, rule.timeout, policy.meta.namespace) for rule in policy.rules if rule.discovery)
    return [(None, found)] if found else []


_DISCOVERIES = Index(REQUEST_AUTHENTICATIONS, _discoveries)


@query
def wanted_discoveries(db: Database) -> dict[str, Discovery]:
    """By the URL of each discovery document."""
    entries = sorted(entry for found in db.find(_DISCOVERIES, None) for entry in found)
    uses = {(namespace, url) for url, _, namespace in entries}
    issuers = Counter(namespace for namespace, _ in uses)
    namespaces = {url: namespace for namespace, url in sorted(uses, key=lambda use: (-issuers[use[0]], use))}
    return {url: Discovery(timeout, namespaces[url]) for url, timeout, _ in entries}
