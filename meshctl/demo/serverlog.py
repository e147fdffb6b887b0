"""Shows the control plane's complaints to whoever is editing the rule files."""

import asyncio
import json
from pathlib import Path

from meshctl.output.terminal import printable


async def report_problems(log: Path) -> None:
    log.touch()
    unfinished = b""
    with log.open("rb") as file:
        while True:
            *lines, unfinished = (unfinished + file.read()).split(b"\n")
            for problem in filter(None, map(describe, lines)):
                print(problem)
            await asyncio.sleep(0.1)


def describe(line: bytes) -> str | None:
    """A problem, or the end of one, in the form that compilers use. Any other line stays in the log."""
    try:
        entry = {key: printable(str(value)) for key, value in json.loads(line).items()}
    except (ValueError, AttributeError):
        return None
    place = ":".join(entry[key] for key in ("file", "line") if key in entry)
    if "cleared" in entry:
        return f"gone: {place} [{entry['cleared']}]"
    if "code" not in entry and entry.get("level") not in ("warning", "error"):
        return None
    if entry.get("object") == f"File {entry.get('file')}":
        del entry["object"]
    parts = (entry.get("level"), place, *map(entry.get, ("object", "field", "proxy", "message", "error")))
    code = f" [{entry['code']}]" if "code" in entry else ""
    hint = f"\n  hint: {entry['hint']}" if "hint" in entry else ""
    return ": ".join(filter(None, parts)) + code + hint
