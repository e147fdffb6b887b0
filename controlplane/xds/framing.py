"""Just enough of protobuf's wire format to join messages that are already encoded."""


def field_header(number: int, size: int) -> bytes:
    """What comes before `size` bytes of a string or message field, for field numbers up to 15."""
    if size <= 0x7F:
        return bytes((number << 3 | 2, size))
    header = bytearray([number << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)


def field(number: int, content: bytes) -> bytes:
    return field_header(number, len(content)) + content


def after_header(framed: bytes) -> bytes:
    """The content of what `field` gives."""
    end = next((at for at in range(1, len(framed)) if framed[at] < 0x80), 0)
    return framed[end + 1 :]
