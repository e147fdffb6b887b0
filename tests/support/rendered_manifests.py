"""Writes what is generated from the chart: the schema of its values, and the files that kustomize reads."""

import json
import re

import yaml

from controlplane.config.schema.spec import ListOf, MapOf, NotSupported, OneOf, Scalar, fields
from meshctl.defaults import NAMESPACE
from meshctl.install import chart
from meshctl.install.installed import enabling
from meshctl.install.values_spec import GatewayValues, ValuesSpec
from tests.support import ROOT

HEADING = "# Generated from the chart's default values by `make generate`.\n"
_TYPES = {"int-or-string": ["integer", "string"], "number-or-string": ["number", "string"]}


def _names(names):
    """Admits these names. Helm's error for another names the likely one, as a slip leaves two of its thirds intact."""
    refusal = {"enum": names}
    for name in (name for name in reversed(names) if len(name) > 3):
        start, middle, end = (name[len(name) * third // 3 : len(name) * (third + 1) // 3] for third in range(3))
        pattern = f"^{start}{middle}|^{start}.*{end}$|{middle}{end}$"
        near = {"pattern": pattern, "minLength": len(name) - 1, "maxLength": len(name) + 1}
        refusal = {"if": near, "then": {"const": name}, "else": refusal}
    return {"if": {"not": {"enum": list(names)}}, "then": refusal}


class Schema:
    """The JSON schema of the values, with a definition for each spec. Helm checks the values over the defaults."""

    def __init__(self):
        self.definitions = {}

    def of(self, shape, is_partial=False):
        match shape:
            case Scalar(json_type=json_type, keywords=keywords):
                return {"type": _TYPES.get(json_type, [json_type]), **_for_helm(keywords)}
            case OneOf(values):
                return {"enum": list(values)}
            case ListOf(item):
                return {"type": ["array"], "items": self.of(item)}
            case MapOf(key, value):
                # A gateway sets only what differs from gatewayDefaults.
                entry = self.of(value, is_partial=value is GatewayValues)
                keys = _for_helm(key.keywords)
                names = _names(keys["enum"]) if "enum" in keys else keys
                return {"type": ["object"], "propertyNames": names, "additionalProperties": _nullable(entry)}
            case type():
                name = f"{shape.__module__.rpartition('.')[2]}.{shape.__name__.lstrip('_')}{'.partial' * is_partial}"
                self.definitions[name] = self._spec(shape, is_partial)
                return {"$ref": f"#/definitions/{name}"}
        return {}

    def _spec(self, spec, is_partial):
        declared = {name: field for name, field in fields(spec).items() if not _is_refused(field.shape)}
        properties = {name: self.of(field.shape, is_partial) for name, field in declared.items()}
        required = [name for name, field in declared.items() if field.required]
        schema = {
            "type": "object",
            "properties": {name: entry if name in required else _nullable(entry) for name, entry in properties.items()},
        }
        if spec.reports_unknown:
            schema["propertyNames"] = _names(list(declared)) if declared else False
        return schema | {"required": required} if required and not is_partial else schema


def _for_helm(keywords):
    """Go's patterns have no lookahead and no count above 1000. The control plane checks the settings that need them."""
    return {name: value for name, value in keywords if not (name == "pattern" and re.search(r"\(\?!|\d{4}\}", value))}


def _is_refused(shape):
    return isinstance(shape, NotSupported) and not shape.even_in_istio


def _nullable(schema):
    if "$ref" in schema:
        return {"if": {"not": {"enum": [None, {}]}}, "then": schema}
    if "enum" in schema:
        return {"enum": [*schema["enum"], None]}
    return schema | {"type": [*schema["type"], "null"]} if schema else schema


def values_schema():
    schema = Schema()
    root = schema.of(ValuesSpec)
    # Helm gives `global` to a chart that is another's dependency.
    top = schema.definitions.pop(root["$ref"].rpartition("/")[2])
    top["propertyNames"]["if"]["not"]["enum"].append("global")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in sorted(schema.definitions.items()))
    head = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Generated from meshctl/install/values_spec.py by `make generate`.",
        **top,
    }
    return f'{json.dumps(head)[:-1]},\n"definitions": {{\n{lines}\n}}}}\n'


def generated():
    """The text of each file, by its path in manifests/."""

    def rendered(name, values):
        return HEADING + re.sub(r"\A\s*(---\n)?", "", chart.render_template(name, values, NAMESPACE)).rstrip() + "\n"

    return {
        "chart/values.schema.json": values_schema(),
        "namespace.yaml": HEADING + yaml.safe_dump(chart.namespace_manifest(NAMESPACE)),
        **{f"{name}.yaml": rendered(name, {}) for name in ("rbac", "control-plane", "webhook", "gateway")},
        **{f"{name}/{name}.yaml": rendered(name, enabling(name, "")) for name in ("haproxy", "node")},
    }


if __name__ == "__main__":
    for path, text in generated().items():
        (ROOT / "manifests" / path).write_text(text)
