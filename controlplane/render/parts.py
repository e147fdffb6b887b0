"""Messages in parts, so that a large value is encoded once and no message that holds it copies or hashes it.

Fields are listed in the order of their numbers, as protobuf itself would write them.
"""

from collections.abc import Iterable, Sequence

from google.protobuf.message import Message

from controlplane.render.protobuf import encode, type_url
from controlplane.xds.resources import Fragment, field, field_header

# Bytes are the message's own, and fragments are shared with other messages.
Parts = Sequence[bytes | Fragment]


def nested(number: int, parts: Parts) -> Parts:
    """The parts as one string or message field."""
    size = sum([len(part if isinstance(part, bytes) else part.content) for part in parts])
    return (field_header(number, size), *parts)


def packed(kind: type[Message], parts: Parts) -> Parts:
    """The `Any` that holds a message of this kind."""
    return (field(1, type_url(kind).encode()), *(nested(2, parts) if any(parts) else ()))


def packed_message(message: Message) -> Parts:
    return packed(type(message), [encode(message)])


def typed_extension(name: str, config: Parts) -> Parts:
    """A `TypedExtensionConfig`, from its packed config."""
    return (field(1, name.encode()), *nested(2, config))


def typed_filter(name: str, config: Parts) -> Parts:
    """A network filter, from its packed config."""
    return (field(1, name.encode()), *nested(4, config))


def fragments(parts: Iterable[bytes | Fragment]) -> tuple[Fragment, ...]:
    """The shared fragments as they are, and one more for each run of bytes between them."""
    found, run = list[Fragment](), list[bytes]()
    for part in parts:
        if isinstance(part, bytes):
            run.append(part)
        else:
            found += [Fragment.of(b"".join(run)), part] if run else [part]
            run.clear()
    return (*found, Fragment.of(b"".join(run))) if run else tuple(found)
