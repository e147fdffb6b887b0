"""A ConfigMap that an object of the Gateway API may name. The mesh's settings are in `config/mesh/`.

A cluster has thousands that nothing names. So only a few entries are kept, as text, and nothing is reported.
"""

import base64
import functools
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.keys import CONFIG_MAP, GATEWAY_API, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.schema import pem
from controlplane.config.schema.spec import Invalid
from controlplane.model.tls import Roots
from controlplane.model.value import Value

_CA_BUNDLE = "ca.crt"
_KEPT = (_CA_BUNDLE,)


class ConfigMap(Value, frozen=True):
    """`entries` has the name and text of each entry that meshctl may read. They are parsed on every use."""

    entries: tuple[tuple[str, str], ...] = ()

    @property
    def roots(self) -> Roots | str:
        """The CA bundle, or why there is none."""
        if not (text := dict(self.entries).get(_CA_BUNDLE)):
            return "it has no ca.crt"
        try:
            return Roots(pem.encode_certificates(pem.certificates(text.encode(errors="replace"))))
        except Invalid as error:
            return str(error)


# Every namespace has the same kube-root-ca.crt, and most other ConfigMaps have no entries that are kept.
_shared = functools.lru_cache(maxsize=8)(ConfigMap)


def is_needed_for(key: ObjectKey, raw: dict[str, Any]) -> bool:
    """Whether an object may name a ConfigMap, or is a file's version of one with an entry that is kept."""
    if key.is_a(CONFIG_MAP):
        return bool(_section(raw, "data") or _section(raw, "binaryData"))
    # No reference of the Gateway API has this kind as its default.
    return key.group == GATEWAY_API and not key.kind.endswith("Route") and "ConfigMap" in str(raw.get("spec"))


def _section(raw: dict[str, Any], name: str) -> dict[str, str]:
    written = raw[name] if isinstance(raw.get(name), dict) else {}
    return {entry: written[entry] for entry in _KEPT if isinstance(written.get(entry), str)}


def trim(raw: dict[str, Any]) -> dict[str, Any]:
    """A cluster's ConfigMap without its other entries, or the annotation in which kubectl repeats them."""
    metadata = {name: raw["metadata"].get(name) for name in ("name", "namespace", "creationTimestamp")}
    return raw | {"metadata": metadata} | {name: _section(raw, name) for name in ("data", "binaryData")}


def _decoded(text: str) -> str:
    try:
        return base64.b64decode(text).decode(errors="replace")
    except ValueError:
        return text


def parse(_meta: Meta, raw: dict[str, Any], _report: Report) -> ConfigMap:
    binary = {name: _decoded(text) for name, text in _section(raw, "binaryData").items()}
    return _shared(tuple((binary | _section(raw, "data")).items()))
