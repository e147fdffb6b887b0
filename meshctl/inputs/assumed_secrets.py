"""Stand-ins for the certificates that the Gateway API's objects name, which are seldom kept with manifests."""

from collections.abc import Callable, Iterable

from controlplane.config.diagnostics import Code
from controlplane.config.keys import BACKEND_TLS_POLICY, KUBERNETES_GATEWAY, LISTENER_SET, SECRET, ObjectKey
from controlplane.config.kinds import Parsed
from controlplane.config.kubernetes.config_map import ConfigMap
from controlplane.config.kubernetes.secret import Secret
from controlplane.explain.diagnostics import diagnostics_of
from controlplane.incremental import Database
from controlplane.model.tls import KeyPair, Roots

_CONTENT = b"# This is not in the input.\n"


class _AssumedCaBundle(ConfigMap, frozen=True):
    @property
    def roots(self) -> Roots:
        return Roots(_CONTENT)


def assumed_secrets(
    db: Database, objects: dict[ObjectKey, Parsed], may_exist: Callable[[ObjectKey], object]
) -> dict[ObjectKey, Parsed]:
    secret = Secret(KeyPair(_CONTENT, _CONTENT), Roots(_CONTENT))
    missing = filter(may_exist, _missing(db, objects))
    return {key: Parsed(key, secret if key.is_a(SECRET) else _AssumedCaBundle()) for key in missing}


def _missing(db: Database, objects: dict[ObjectKey, Parsed]) -> Iterable[ObjectKey]:
    kinds = (KUBERNETES_GATEWAY, LISTENER_SET, BACKEND_TLS_POLICY)
    keys = (key for key, parsed in objects.items() if key.group_kind in kinds and parsed.value)
    faults = (fault for key in keys for fault in diagnostics_of(db, key) if fault.code is Code.MISSING_SECRET)
    return {absent for fault in faults for absent in fault.absent}
