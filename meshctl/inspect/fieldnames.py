"""Envoy dumps `field_names`; istioctl prints `fieldNames`. Only the schema tells a field from a map's key.

Parsing into protobuf messages would do the same, but it loses whatever is newer than our copy of the schema.
"""

import functools
import importlib
import pkgutil
import re
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from controlplane.api import filter_chain_pb2

Message = dict[str, Any]

# A dump chooses what gets imported, so only names inside xds-protos' own packages count.
KNOWN_TYPE = re.compile(r"((?:envoy|xds|udpa)(?:\.[a-z][a-z0-9_]*)+)(?:\.[A-Z][A-Za-z0-9]*)+")
WRAPPED_UINT32 = "google.protobuf.UInt32Value"


class MalformedDumpError(ValueError):
    pass


def type_name(message: Message) -> str:
    return str(message.get("@type", "")).rpartition("/")[2]


def camel_case(message: Message, full_name: str | None = None) -> Message:
    """Rename the fields of a message of the given type, or of its own `@type`. Either spelling may come in."""
    return _message(message, find_descriptor(full_name or type_name(message)))


@functools.cache
def find_descriptor(full_name: str) -> Descriptor | None:
    known = KNOWN_TYPE.fullmatch(full_name)
    if not known:
        return None
    if known[1] == filter_chain_pb2.DESCRIPTOR.package:
        return _registered(full_name)
    try:
        package = importlib.import_module(known[1])
        for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
            if module.name.endswith("_pb2") and not _registered(full_name):
                importlib.import_module(f"{package.__name__}.{module.name}")
    except ImportError:
        return None
    return _registered(full_name)


def _registered(full_name: str) -> Descriptor | None:
    try:
        descriptor: Descriptor = descriptor_pool.Default().FindMessageTypeByName(full_name)
    except KeyError:
        return None
    return descriptor


@functools.cache
def _fields(descriptor: Descriptor | None) -> dict[str, FieldDescriptor]:
    fields = descriptor.fields if descriptor else ()
    return {spelling: field for field in fields for spelling in (field.name, field.json_name)}


def _message(message: Message, descriptor: Descriptor | None) -> Message:
    fields = _fields(descriptor)
    renamed = {}
    for key, value in message.items():
        if key not in fields:
            # The key is a field's name for certain. What lies below it might be a map, so that stays as it is.
            renamed[re.sub(r"_+(.)", lambda match: match[1].upper(), key)] = value
        elif value is not None:
            renamed[fields[key].json_name] = _field(value, fields[key])
    return renamed


def _field(value: Any, field: FieldDescriptor) -> Any:
    if not field.is_repeated:
        return _element(value, field)
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = field.message_type.fields_by_name["value"]
        return {key: _element(item, entry) for key, item in sorted(_expect(value, dict, field).items())}
    return [_element(item, field) for item in _expect(value, list, field)]


def _element(value: Any, field: FieldDescriptor) -> Any:
    descriptor = field.message_type
    if field.type == FieldDescriptor.TYPE_UINT32 or (descriptor and descriptor.full_name == WRAPPED_UINT32):
        # Protobuf's JSON also allows "9080" and 9080.0.
        whole = None if isinstance(value, int) else re.fullmatch(r"([0-9]{1,10})(\.0)?", str(value))
        return _expect(int(whole[1]) if whole else value, int, field)
    if descriptor is None:
        return _expect(value, str, field) if field.type == FieldDescriptor.TYPE_STRING else value
    if descriptor.full_name == "google.protobuf.Any":
        return camel_case(_expect(value, dict, field))
    if descriptor.full_name.startswith("google.protobuf."):
        # Structs, durations and wrappers have JSON forms of their own, without field names.
        return _with_sorted_keys(value)
    return _message(_expect(value, dict, field), descriptor)


def _with_sorted_keys(value: Any) -> Any:
    """Sorts maps, which Envoy dumps in another order each time. That would clutter a diff of two outputs."""
    if isinstance(value, dict):
        return {key: _with_sorted_keys(item) for key, item in sorted(value.items())}
    return [_with_sorted_keys(item) for item in value] if isinstance(value, list) else value


def _expect(value: Any, kind: type, field: FieldDescriptor) -> Any:
    if not isinstance(value, kind):
        wanted = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}[kind]
        raise MalformedDumpError(f"{field.full_name} should be {wanted}, not {value!r:.40}")
    return value
