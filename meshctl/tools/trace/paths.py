"""The paths that Envoy refuses, before any rule sees them."""

import re

from meshctl.tools.trace.result import Mark, Step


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
