"""The CA bundles in ConfigMaps and Secrets that objects of the Gateway API name."""

from collections.abc import Iterable

from controlplane.config.keys import SECRET, ObjectKey
from controlplane.incremental import Database, query
from controlplane.model.tls import Roots
from controlplane.translate.tables import SECRETS, config_map


@query
def roots_in(db: Database, key: ObjectKey) -> Roots | str | None:
    """The bundle, or why the object has none. None if there is no such object."""
    found = db.get(SECRETS, key) if key.is_a(SECRET) else config_map(db, key)
    return found.roots if found else None


def joined_roots(db: Database, keys: Iterable[ObjectKey]) -> Roots | None:
    """Of those that can be used. With a revocation list for one CA, Envoy refuses the peers of a CA that has none."""
    found = [roots for key in keys if isinstance(roots := roots_in(db, key), Roots)]
    certificates, revoked = (
        b"".join(part for part in parts if isinstance(part, bytes))
        for parts in ([own.certificates for own in found], [own.revoked for own in found])
    )
    return Roots(certificates, revoked) if found else None
