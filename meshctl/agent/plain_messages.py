"""Imports envoy-data-plane's messages as plain dataclasses, each of which is set up when it is first used.

The library declares them with pydantic's `dataclass`, which builds a validator for every class as it is imported. The
bootstrap's modules have hundreds of classes, so that takes over a second, in every pod, to check our own constants. The
tests build each kind of bootstrap with the validators too, and compare the two. Nothing converts a value here, so
write a double as a float.
"""

import contextlib
import dataclasses
import typing
from collections.abc import Callable, Iterator
from typing import Any

import pydantic.dataclasses


def _lazy_dataclass(*, config: object = None, **options: bool) -> Callable[[type[Any]], type[Any]]:
    def decorate(message: type[Any]) -> type[Any]:
        def first_init(self: object, *args: object, **kwargs: object) -> None:
            del message.__init__
            # Or the library would compile every annotation again for each field.
            message.__annotations__ = typing.get_type_hints(message)
            dataclasses.dataclass(message, **options).__init__(self, *args, **kwargs)

        message.__init__ = first_init
        return message

    return decorate


@contextlib.contextmanager
def plain_messages() -> Iterator[None]:
    """Applies to the messages that are imported inside it."""
    validating = pydantic.dataclasses.dataclass
    pydantic.dataclasses.dataclass = _lazy_dataclass  # type: ignore[assignment]
    try:
        yield
    finally:
        pydantic.dataclasses.dataclass = validating
