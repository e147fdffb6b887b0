"""A path as Envoy normalises it, before any rule sees it."""

import re
from urllib.parse import quote

from meshctl.tracing.result import Mark, Step

_UNRESERVED = re.compile("[-._~0-9A-Za-z]")
_ESCAPED_BY_ENVOY = re.compile('["<>^`{|}]')


def refusal(path: str) -> Step | None:
    """A client cannot send the last two, but an earlier proxy can."""
    if "%00" in path.partition("?")[0]:
        text, hint = "has %00 in it", "leave that out"
    elif not path.startswith("/"):
        text, hint = "does not start with a slash", "correct the rewrite"
    elif not re.fullmatch('[!"$-~]+', path):
        text = "has a character that needed escaping"
        hint = "set forwardOriginalToken: where Envoy takes a token out of the query, it decodes the rest"
    else:
        return None
    return Step("path", f"Envoy refuses it, as it {text}", Mark.FAILED, hint=hint)


def normalized(path: str) -> str:
    """Slashes are neither merged nor decoded, and the query is left alone."""
    bare, mark, query = path.partition("?")
    bare = re.sub(r"(?<=/)(\.\.?);[^/]*", r"\1", bare)
    bare = _ESCAPED_BY_ENVOY.sub(lambda found: quote(found[0]), _decoded(bare))
    return _without_dot_segments(bare.replace("\\", "/")) + mark + query


def _decoded(path: str) -> str:
    pieces = re.findall("%[0-9A-Fa-f]{2}|.", path)
    pieces = [char if each[1:] and _UNRESERVED.match(char := chr(int(each[1:], 16))) else each for each in pieces]
    # A stray percent sign must not become an escape through what is decoded after it.
    return "".join(
        "%25" if re.fullmatch("%[0-9A-Fa-f]{2}", "".join(pieces[at : at + 3])) and each == "%" else each
        for at, each in enumerate(pieces)
    )


def _without_dot_segments(path: str) -> str:
    segments, kept = path.split("/")[1:], list[str]()
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in (".", "..") else kept)
