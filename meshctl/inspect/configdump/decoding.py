"""Encoded messages to the JSON that Envoy's admin API gives for them.

Protobuf's own printer drops, without a word, each field that its copy of the schema lacks.
"""

import base64
from collections.abc import Iterator
from typing import Any

from google.protobuf import json_format, message, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.unknown_fields import UnknownFieldSet

from meshctl.inspect.fieldnames import Message, camel_case, find_descriptor

# What controlplane/render writes by number: each field's name, its type, and whether it is repeated.
_NEWER_FIELDS = {
    ("envoy.config.cluster.v3.CircuitBreakers.Thresholds.RetryBudget", 3): (
        "budget_interval",
        "google.protobuf.Duration",
        False,
    ),
    ("envoy.extensions.filters.network.set_filter_state.v3.Config", 2): (
        "on_downstream_tls_handshake",
        "envoy.extensions.filters.common.set_filter_state.v3.FilterStateValue",
        True,
    ),
    ("envoy.extensions.filters.http.set_filter_state.v3.Config", 2): ("clear_route_cache", "bool", False),
}
_QUOTED_NUMBERS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


def decode(type_url: str, content: bytes) -> Message:
    """As `Dump` gives the same resource."""
    return camel_case(_packed(type_url, content))


def _packed(type_url: str, content: bytes) -> Message:
    fields = _parsed(type_url.rpartition("/")[2], content)
    return {"@type": type_url, **(fields if isinstance(fields, dict) else {"value": fields})}


def _parsed(full_name: str, content: bytes) -> Any:
    descriptor = Duration.DESCRIPTOR if full_name == Duration.DESCRIPTOR.full_name else find_descriptor(full_name)
    if descriptor is None:
        return _scalar(content)
    return _message(message_factory.GetMessageClass(descriptor).FromString(content))


def _message(parsed: Any) -> Any:
    name = parsed.DESCRIPTOR.full_name
    if name == "google.protobuf.Any":
        return _packed(parsed.type_url, parsed.value) if parsed.type_url else {}
    if name.startswith("google.protobuf."):
        return _scalar(json_format.MessageToDict(parsed))
    return {field.name: _field(field, value) for field, value in parsed.ListFields()} | dict(_unknown_fields(parsed))


def _unknown_fields(parsed: message.Message) -> Iterator[tuple[str, Any]]:
    by_number: dict[int, list[Any]] = {}
    unknown = UnknownFieldSet(parsed)
    for field in (unknown[index] for index in range(len(unknown))):
        by_number.setdefault(field.field_number, []).append(field.data)
    for number, values in by_number.items():
        if newer := _NEWER_FIELDS.get((parsed.DESCRIPTOR.full_name, number)):
            name, full_name, is_repeated = newer
            messages = [bool(each) if full_name == "bool" else _parsed(full_name, each) for each in values]
            yield name, messages if is_repeated else messages[-1]
        else:
            yield f"unknown_field_{number}", list(map(_scalar, values))


def _field(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {str(key): _element(entry, item) for key, item in value.items()}
    return [_element(field, item) for item in value] if field.is_repeated else _element(field, value)


def _element(field: FieldDescriptor, value: Any) -> Any:
    if field.message_type:
        return _message(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return str(value) if field.cpp_type in _QUOTED_NUMBERS else _scalar(value)


def _scalar(value: Any) -> Any:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return int(value) if isinstance(value, float) and value.is_integer() else value
