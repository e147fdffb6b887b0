"""Parts of a peer's identity, `spiffe://TRUST-DOMAIN/ns/NAMESPACE/sa/ACCOUNT`, as regular expressions.

They are kept small, for CEL takes none whose program is over 100.
"""

import re

SCHEME = "spiffe://"
_NOT_SLASH = "[!-.0-~]"


def _glob(value: str) -> str:
    return f"{_NOT_SLASH}*".join(map(re.escape, value.split("*")))


def namespace_regex(value: str) -> str:
    """Matches the end of an identity."""
    return f"/ns/{_glob(value)}/sa/{_NOT_SLASH}+$"


def trust_domain_regex(value: str) -> str:
    """Matches the start of an identity."""
    return f"^{SCHEME}{_glob(value)}/"
