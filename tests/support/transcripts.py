"""The `console` blocks of a page, each a command and what it prints."""

import re
import shlex

_BLOCK = re.compile(r"^```console\n\$ meshctl (.*)\n((?:.*\n)*?)```$", re.MULTILINE)


def transcripts(page):
    return [(shlex.split(command), output) for command, output in _BLOCK.findall(page.read_text())]
