"""The values that an AuthorizationPolicy compares attributes with. Each check returns a canonical spelling."""

import ipaddress
import re
from typing import Annotated

from controlplane.config.schema.scalars import matching
from controlplane.config.schema.spec import Invalid, Scalar
from controlplane.model.access_rule import is_path_template

# Values of these three kinds end up in regular expressions, whose size and alphabet Envoy limits.
ASCII = matching(r"[ -~]{1,1024}", "1 to 1024 printable ASCII characters")
NAMESPACE = matching(r"(?a)(?!(?:.*\*){4})[-.\w*]{1,63}", "a namespace, with at most three stars")
TRUST_DOMAIN = matching(r"(?a)\*|\*?[-.\w]{1,63}|[-.\w]{1,63}\*", "a trust domain, with a star at one end at most")
SERVICE_ACCOUNT = matching(r"(?a)(?:[-\w]{1,63}/)?[-.\w]{1,253}", "NAME or NAMESPACE/NAME, without wildcards")
TEXT = matching(r"[^\0-\x1f\x7f]{1,1024}", "1 to 1024 characters, none of them a control character")


def _block(text: str) -> str:
    try:
        block = ipaddress.ip_network(text, strict=False)
    except ValueError:
        raise Invalid(
            f"{text!r:.80} is not an IP address or a CIDR block", "write ADDRESS or ADDRESS/BITS, with no star"
        ) from None
    if "%" in text or getattr(block.network_address, "ipv4_mapped", None):
        raise Invalid(f"no connection has an address in {text!r:.80}", "write IPv4 as IPv4, and leave out any zone")
    return str(block)


def _port(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > 65535:
        raise Invalid(
            f"{text!r:.80} is not a port number", "write the pod's own port in digits; names and ranges do not work"
        )
    return str(int(text))


def _path(text: str) -> str:
    ASCII.convert(text)
    reserved = "{}*" if is_path_template(text) else "{}"
    segments = text.split("/")
    if any(char in segment for segment in segments if segment not in ("{*}", "{**}") for char in reserved):
        raise Invalid(f"{text!r:.80} is not a path template", "{*} and {**} are whole segments, with no other wildcard")
    if is_path_template(text.partition("{**}")[2]):
        raise Invalid(f"{text!r:.80} has an operator after {{**}}", "make {**} the last operator of the path")
    return text


BLOCK, PORT, PATH = Scalar("string", _block), Scalar("string", _port), Scalar("string", _path)

Blocks = tuple[Annotated[str, BLOCK], ...]
Namespaces = tuple[Annotated[str, NAMESPACE], ...]
Paths = tuple[Annotated[str, PATH], ...]
Ports = tuple[Annotated[str, PORT], ...]
Principals = tuple[Annotated[str, ASCII], ...]
ServiceAccounts = tuple[Annotated[str, SERVICE_ACCOUNT], ...]
Texts = tuple[Annotated[str, TEXT], ...]
TrustDomains = tuple[Annotated[str, TRUST_DOMAIN], ...]
