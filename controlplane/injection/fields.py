"""Reading a pod that nothing has validated yet: the API server checks it only after the webhooks."""

from typing import Any

from controlplane.errors import UserError

Object = dict[str, Any]


class InjectionError(UserError):
    """The pod should have a proxy, and cannot be given one as it is written."""


def mapping(parent: Object, key: str) -> Object:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise InjectionError(f"{key} must be a map")
    return value or {}


def objects(parent: Object, key: str) -> list[Object]:
    value = parent.get(key)
    if value is not None and not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise InjectionError(f"{key} must be a list of maps")
    return value or []


def text(parent: Object, key: str) -> str:
    value = parent.get(key)
    if value is not None and not isinstance(value, str):
        raise InjectionError(f"{key} must be text, not {value!r:.80}: put it in quotes")
    return value or ""


def texts(parent: Object, key: str) -> dict[str, str]:
    values = mapping(parent, key)
    return {name: text(values, name) for name in values}


def words(parent: Object, key: str) -> list[str]:
    value = parent.get(key)
    if value is not None and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
        raise InjectionError(f"{key} must be a list of text")
    return value or []


def whole_number(parent: Object, key: str, default: int) -> int:
    value = parent.get(key)
    if value is None:
        return default
    if type(value) is not int:
        advice = ": remove the quotes" if isinstance(value, str) and value.isdecimal() else ""
        raise InjectionError(f"{key} must be a whole number, not {value!r:.80}{advice}")
    return value


def without_cost(message: str) -> str:
    """A diagnostic's message without its last clause, which says what the mistake would cost if it were let pass."""
    return message.rpartition("; ")[0] or message
