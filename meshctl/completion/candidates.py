"""What may come next on a command line."""

import argparse
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

_PATH_METAVARS = ("PATH", "FILE", "DUMP", "DIR")


class Candidates(NamedTuple):
    """The words to offer, with their descriptions. Paths are left to the shell, which knows how to quote them."""

    words: dict[str, str]
    are_paths: bool = False


def answer(line: str, parser_for: Callable[[Sequence[str]], argparse.ArgumentParser]) -> str:
    """The completions of the line up to the cursor: `paths` or `words`, then lines of WORD, a tab and a description."""
    *before, current = _words(line)[1:] or [""]
    words, are_paths = _candidates(parser_for(before), before, current)
    return "\n".join(["paths" if are_paths else "words", *(f"{word}\t{text}" for word, text in words.items())])


def _words(line: str) -> list[str]:
    """The words of the line. The last is being typed, so it may be empty or have an open quote."""
    for ending in ("", "'", '"'):
        try:
            *before, marked = shlex.split(f"{line}_{ending}")
        except ValueError:
            continue
        return [*before, marked[:-1]]
    return []


def _candidates(parser: argparse.ArgumentParser, before: list[str], current: str) -> Candidates:
    awaiting, positionals, has_flags = None, _positionals(parser), True
    for word in before:
        if awaiting:
            awaiting = None
        elif has_flags and word == "--":
            has_flags = False
        elif has_flags and word.startswith("-") and word != "-":
            flag = parser._option_string_actions.get(word)
            awaiting = flag if flag and flag.nargs != 0 else None
        elif positionals and isinstance(positionals[0], argparse._SubParsersAction):
            if word not in positionals[0].choices:
                return Candidates({})
            parser = positionals[0].choices[word]
            positionals = _positionals(parser)
        elif positionals and positionals[0].nargs not in ("*", "+"):
            del positionals[0]
    name, equals, value = current.partition("=")
    if not awaiting and has_flags and equals and name in parser._option_string_actions:
        awaiting, current = parser._option_string_actions[name], value
    if awaiting:
        found = _values(awaiting, current)
    else:
        is_flag = has_flags and current.startswith("-")
        found = _values(positionals[0], current) if positionals and not is_flag else Candidates({})
        if has_flags and not (found.words or found.are_paths):
            found = Candidates(_flags(parser))
    return found._replace(words={word: text for word, text in found.words.items() if word.startswith(current)})


def _positionals(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if not action.option_strings]


def _flags(parser: argparse.ArgumentParser) -> dict[str, str]:
    shown = (action for action in parser._actions if action.help != argparse.SUPPRESS)
    return {flag: (action.help or "") % vars(action) for action in shown for flag in action.option_strings}


def _values(action: argparse.Action, current: str) -> Candidates:
    if isinstance(action, argparse._SubParsersAction):
        if "/" in current and "pod" in action.choices:
            return _demo_pods(current)
        return Candidates({choice.dest: choice.help or "" for choice in action._choices_actions})
    if action.choices:
        return Candidates(dict.fromkeys(map(str, action.choices), ""))
    if str(action.metavar).startswith("POD"):
        return _demo_pods(current)
    return Candidates({}, are_paths=action.type is Path or action.metavar in _PATH_METAVARS)


def _demo_pods(current: str) -> Candidates:
    """After KIND/, the names of that kind, with KIND spelt as it was typed."""
    from meshctl.client.demo import running_demo
    from meshctl.workloads import kind_named

    typed = current[: current.find("/") + 1]
    kind, demo = kind_named(typed[:-1] or "pod"), running_demo()
    spellings = (spelling.partition("/") for pod in (demo.pods if demo else ()) for spelling in pod.spellings())
    return Candidates({typed + name: "in the demo" for own, _, name in spellings if own == kind})
