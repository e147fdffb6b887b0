from typing import NewType

import msgspec

Nanoseconds = NewType("Nanoseconds", int)

# A set, so that `selector <= labels` is the test for a selector.
Labels = frozenset[tuple[str, str]]


class Value(msgspec.Struct, frozen=True, gc=False):
    """Immutable, hashable and compared by content, which is what lets a commit stop early."""
