"""The base class and the plain types of every model value."""

from typing import NewType

import msgspec

Nanoseconds = NewType("Nanoseconds", int)

# A set, so that `selector <= labels` is the test for a selector.
Labels = frozenset[tuple[str, str]]


class Value(msgspec.Struct, frozen=True, gc=False):
    """A value that is immutable, hashable and compared by content, which is what lets a commit stop early."""
