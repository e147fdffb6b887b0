"""A ConfigMap that an object of the Gateway API may name. The mesh's settings are in `config/mesh/`.

A cluster has thousands that nothing names. So only a few entries are kept, as text, and nothing is reported.
"""

import base64
import functools
from typing import Any

from controlplane.config.diagnostics import Report
from controlplane.config.keys import CONFIG_MAP, GATEWAY_API, KUBERNETES_GATEWAY, ObjectKey
from controlplane.config.meta import Meta
from controlplane.config.schema import pem
from controlplane.config.schema.spec import Invalid
from controlplane.model.tls import Roots
from controlplane.model.value import Value

_CA_BUNDLE = "ca.crt"
_PATCHES = ("deployment", "service", "serviceAccount", "horizontalPodAutoscaler", "podDisruptionBudget")
_KEPT = (_CA_BUNDLE, *_PATCHES)
_DEFAULTS_FOR_CLASS = "gateway.istio.io/defaults-for-class"


class ConfigMap(Value, frozen=True):
    """`entries` has the name and text of each entry that meshctl may read. They are parsed on every use.

    `stray` is the name of one of the others. `defaults_for` has the GatewayClass that Istio's label names.
    """

    entries: tuple[tuple[str, str], ...] = ()
    stray: str = ""
    defaults_for: tuple[str, Meta] | None = None

    @property
    def parameters(self) -> dict[str, str]:
        """Its entries as a Gateway's parameters, with one that may be a misspelling."""
        patches = {name: text for name, text in self.entries if name in _PATCHES}
        return patches | {self.stray: ""} if self.stray else patches

    @property
    def roots(self) -> Roots | str:
        """The CA bundle, or why there is none."""
        if not (text := dict(self.entries).get(_CA_BUNDLE)):
            return "it has no ca.crt"
        try:
            return Roots(pem.encode_certificates(pem.certificates(text.encode(errors="replace"))))
        except Invalid as error:
            return str(error)


# Every namespace has the same kube-root-ca.crt.
_shared = functools.lru_cache(maxsize=8)(ConfigMap)


def is_needed_for(key: ObjectKey, raw: dict[str, Any]) -> bool:
    """Whether an object may name a ConfigMap, or is a file's version of one with an entry that is kept."""
    if key.is_a(CONFIG_MAP):
        return bool(_section(raw, "data") or _section(raw, "binaryData"))
    if key.is_a(KUBERNETES_GATEWAY):
        return True  # Its class may have defaults that nothing names.
    # No reference of the Gateway API has this kind as its default.
    return key.group == GATEWAY_API and not key.kind.endswith("Route") and "ConfigMap" in str(raw.get("spec"))


def _section(raw: dict[str, Any], name: str) -> dict[str, str]:
    written = raw[name] if isinstance(raw.get(name), dict) else {}
    return {entry: written[entry] for entry in _KEPT if isinstance(written.get(entry), str)}


def _stray(raw: dict[str, Any]) -> str:
    written = raw["data"] if isinstance(raw.get("data"), dict) else {}
    return str(min(written.keys() - _KEPT, default="", key=str))


def _class_name(raw: dict[str, Any]) -> str:
    labels = raw["metadata"].get("labels")
    return str(labels.get(_DEFAULTS_FOR_CLASS, "")) if isinstance(labels, dict) else ""


def trim(raw: dict[str, Any]) -> dict[str, Any]:
    """A cluster's ConfigMap without its other entries, or the annotation in which kubectl repeats them."""
    metadata = {name: raw["metadata"].get(name) for name in ("name", "namespace", "creationTimestamp")}
    if class_name := _class_name(raw):
        metadata["labels"] = {_DEFAULTS_FOR_CLASS: class_name}
    data = _section(raw, "data") | ({stray: ""} if (stray := _stray(raw)) else {})
    return raw | {"metadata": metadata, "data": data, "binaryData": _section(raw, "binaryData")}


def _decoded(text: str) -> str:
    try:
        return base64.b64decode(text).decode(errors="replace")
    except ValueError:
        return text


def parse(meta: Meta, raw: dict[str, Any], _report: Report) -> ConfigMap:
    binary = {name: _decoded(text) for name, text in _section(raw, "binaryData").items()}
    defaults_for = (class_name, meta) if (class_name := _class_name(raw)) else None
    return _shared(tuple((binary | _section(raw, "data")).items()), _stray(raw), defaults_for)
