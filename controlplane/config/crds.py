"""Generates manifests/crds.yaml from the specs that decode these objects: `make generate`."""

from typing import Any

import yaml

from controlplane.config.authorization_policy import AuthorizationPolicySpec
from controlplane.config.destination_rule import DestinationRuleSpec
from controlplane.config.gateway import GatewaySpec
from controlplane.config.kinds import KINDS, Kind
from controlplane.config.peer_authentication import PeerAuthenticationSpec
from controlplane.config.request_authentication import RequestAuthenticationSpec
from controlplane.config.schema import ListOf, MapOf, OneOf, Scalar, Shape, Spec, fields
from controlplane.config.virtual_service import VirtualServiceSpec

# A field that we do not know must survive `kubectl apply`, both to be reported and for whoever does know it.
_KEEP_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_RESOURCES: dict[str, tuple[type[Spec], str, tuple[str, ...]]] = {
    "Gateway": (GatewaySpec, "gw", ()),
    "VirtualService": (VirtualServiceSpec, "vs", ("gateways", "hosts")),
    "DestinationRule": (DestinationRuleSpec, "dr", ("host",)),
    "PeerAuthentication": (PeerAuthenticationSpec, "pa", ("mtls.mode",)),
    "AuthorizationPolicy": (AuthorizationPolicySpec, "ap", ("action",)),
    "RequestAuthentication": (RequestAuthenticationSpec, "ra", ()),
}


def _schema(shape: Shape) -> dict[str, Any]:
    match shape:
        case Scalar(json_type=json_type):
            return {"type": json_type}
        case OneOf(values):
            return {"type": "string", "enum": list(values)}
        case ListOf(item):
            return {"type": "array", "items": _schema(item)}
        case MapOf(value=value):
            return {"type": "object", "additionalProperties": _schema(value)}
        case type():
            declared = fields(shape)
            required = [name for name, field in declared.items() if field.required]
            properties = {name: _schema(field.shape) for name, field in declared.items()}
            schema = {"type": "object", **_KEEP_UNKNOWN, "properties": properties}
            return schema | {"required": required} if required else schema
        case _:
            return dict(_KEEP_UNKNOWN)


def _definition(kind: Kind) -> dict[str, Any]:
    spec, short_name, shown = _RESOURCES[kind.name]
    columns = [
        {"name": name.rpartition(".")[2].title(), "type": "string", "jsonPath": f".spec.{name}"} for name in shown
    ]
    columns.append({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
    properties = {"spec": _schema(spec), "status": {"type": "object", **_KEEP_UNKNOWN}}
    shared = {
        "served": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{kind.group}", "labels": {"app.kubernetes.io/part-of": "meshctl"}},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [short_name],
                "categories": ["istio-io", kind.group.replace(".", "-")],
            },
            "versions": [{"name": name, "storage": name == kind.versions[0], **shared} for name in kind.versions],
        },
    }


def manifest() -> str:
    definitions = [_definition(kind) for kind in KINDS if kind.name in _RESOURCES]
    text = yaml.safe_dump_all(definitions, sort_keys=False, default_flow_style=None, width=120)
    return f"# Generated from controlplane/config by `make generate`.\n{text}"


if __name__ == "__main__":
    print(manifest(), end="")
