"""The other spellings that protobuf's JSON allows, for text that Istio reads with no CRD to check it first."""

import re
from typing import Any

from controlplane.config.schema.spec import MapOf, Scalar, Shape, fields


def canonical(shape: Shape, raw: Any) -> Any:
    """The value with `num_trusted_proxies` as `numTrustedProxies`, and with no quotes around numbers."""
    match shape, raw:
        case type(), dict():
            declared, result = fields(shape), {}
            for written, entry in raw.items():
                camel = re.sub(r"_([a-z0-9])", lambda letter: letter[1].upper(), written)
                name = camel if camel in declared and camel not in raw else written
                result[name] = canonical(declared[name].shape, entry) if name in declared else entry
            return result
        case MapOf(value=value), dict():
            return {name: canonical(value, entry) for name, entry in raw.items()}
        case Scalar(json_type="integer" | "number"), str() if re.fullmatch(r"[0-9]{1,10}(\.[0-9]{1,10})?", raw):
            return float(raw)
    return raw
