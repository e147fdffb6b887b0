"""The JWT issuers whose keys are found by OpenID discovery. A source fetches them, and fills `DISCOVERED_KEYS`."""

from controlplane.config.istio.request_authentication import RequestAuthentication
from controlplane.incremental import Database, Index, query
from controlplane.model.value import Nanoseconds
from controlplane.translate.tables import REQUEST_AUTHENTICATIONS


def _discoveries(policy: RequestAuthentication) -> list[tuple[None, tuple[tuple[str, Nanoseconds], ...]]]:
    found = tuple((rule.discovery, rule.timeout) for rule in policy.rules if rule.discovery)
    return [(None, found)] if found else []


_DISCOVERIES = Index(REQUEST_AUTHENTICATIONS, _discoveries)


@query
def wanted_discoveries(db: Database) -> dict[str, Nanoseconds]:
    """The URL of each discovery document, with the longest timeout of the rules that need it."""
    return dict(sorted(entry for found in db.find(_DISCOVERIES, None) for entry in found))
