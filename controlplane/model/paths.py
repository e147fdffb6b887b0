"""A path as a proxy normalises it, before any rule sees it."""

import re
from urllib.parse import quote

_UNRESERVED = re.compile("[-._~0-9A-Za-z]")
_ESCAPED = re.compile('["<>^`{|}]|[^\0-\x7f]')


def escaped(path: str) -> str:
    return _ESCAPED.sub(lambda found: quote(found[0], errors="replace"), path)


def normalized(path: str) -> str:
    """The path as Envoy normalises it. Slashes are neither merged nor decoded, and the query is left alone."""
    bare, mark, query = path.partition("?")
    bare = re.sub(r"(?<=/)(\.\.?);[^/]*", r"\1", bare)
    bare = escaped(_decoded(bare))
    return _without_dot_segments(bare.replace("\\", "/")) + mark + query


def resolved(path: str) -> str:
    """The path as HAProxy normalises it, which escapes nothing."""
    bare, mark, query = path.partition("?")
    return _without_dot_segments(_decoded(bare)) + mark + query


def _decoded_if_unreserved(piece: str) -> str:
    """`piece` is one character, or one percent-escape."""
    char = chr(int(piece[1:], 16)) if len(piece) > 1 else piece
    return char if _UNRESERVED.match(char) else piece


def _decoded(path: str) -> str:
    pieces = [_decoded_if_unreserved(piece) for piece in re.findall("%[0-9A-Fa-f]{2}|.", path)]
    # A stray percent sign must not become an escape through what is decoded after it.
    return "".join(
        "%25" if piece == "%" and re.fullmatch("%[0-9A-Fa-f]{2}", "".join(pieces[at : at + 3])) else piece
        for at, piece in enumerate(pieces)
    )


def _without_dot_segments(path: str) -> str:
    segments, kept = path.split("/")[1:], list[str]()
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in (".", "..") else kept)
