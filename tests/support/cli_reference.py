"""Writes docs/reference/cli.md from the commands' parsers: `make generate`.

argparse's own formatter is not used, because its output depends on the terminal's width and on Python's version.
"""

import argparse
import re

from meshctl import cli
from tests.support import ROOT

PAGE = ROOT / "docs/reference/cli.md"
BEGIN = "<!-- The rest of this page is written by `make generate`. -->\n"


def _escaped(text):
    """Help as Markdown. What is in backticks stays as it is."""
    parts = re.split(r"(`[^`]*`)", text)
    return "".join(part if part.startswith("`") else re.sub(r"([$~*<\[])", r"\\\1", part) for part in parts)


def _sentence(text):
    is_name = re.match(r"meshctl|\w+_", text)
    first = text if is_name else text[0].upper() + text[1:]
    return _escaped(first if first.endswith(".") else f"{first}.")


def _row(*cells):
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _subcommands(parser):
    """Each subcommand's parser, with its name and then its aliases."""
    names = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                names.setdefault(subparser, []).append(name)
    return names


def _arguments(parser):
    hidden = (argparse._HelpAction, argparse._SubParsersAction)
    return [action for action in parser._actions if action.help != argparse.SUPPRESS and not isinstance(action, hidden)]


def _value(action):
    return action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())


def _spelling(action):
    if not action.option_strings:
        return f"`{_value(action)}`"
    *short, long = action.option_strings
    return ", ".join(f"`{flag}`" for flag in (*short, long if action.nargs == 0 else f"{long} {_value(action)}"))


def _meaning(action):
    """The help, and what only the parser says. Defaults that come from the environment are put in words by the help."""
    text = (action.help or "") % vars(action)
    sentences = [_sentence(text)] if text else []
    if action.choices and action.metavar:
        sentences.append(f"One of {', '.join(f'`{choice}`' for choice in action.choices)}.")
    if action.choices and action.default in action.choices and "default" not in text:
        sentences.append(f"Default: `{action.default}`.")
    if isinstance(action, argparse._AppendAction) and "repeat" not in text:
        sentences.append("Repeatable.")
    return " ".join(sentences)


def _usage(parser):
    words = [parser.prog]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            words.append(action.metavar)
        elif not action.option_strings:
            words.append({"?": "[{}]", "*": "[{}...]", None: "{}"}[action.nargs].format(_value(action)))
        elif action.required:
            words.append(f"{action.option_strings[0]} {_value(action)}")
    return " ".join([*words, "[FLAGS]"] if any(action.option_strings for action in _arguments(parser)) else words)


def _section(parser, aliases, parent=None):
    """The paragraphs for a command, and then those for its subcommands."""
    yield f"{'###' if parent else '##'} {parser.prog}"
    also = f" Also spelled {' or '.join(f'`{alias}`' for alias in aliases)}." if aliases else ""
    yield _sentence(parser.description) + also
    yield f"    {_usage(parser)}"
    inherited = {_spelling(action) for action in _arguments(parent)} if parent else set()
    rows = [
        _row(_spelling(action), _meaning(action)) for action in _arguments(parser) if _spelling(action) not in inherited
    ]
    if rows:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    if inherited:
        yield f"It also takes the flags of `{parent.prog}`."
    for group in parser._mutually_exclusive_groups:
        names = (
            action.option_strings[-1] if action.option_strings else _value(action) for action in group._group_actions
        )
        yield f"Give {'exactly' if group.required else 'at most'} one of {', '.join(f'`{name}`' for name in names)}."
    if parser.epilog:
        yield _escaped(parser.epilog)
    for subparser, (_, *aliases) in _subcommands(parser).items():
        yield from _section(subparser, aliases, parser)


def reference():
    rows, sections = ["| Command | What it does |", "|---|---|"], []
    for command in cli.COMMANDS:
        rows.append(_row(f"[`{command.name}`](#meshctl-{command.name})", _sentence(command.summary)))
        # Only the command that is named gets its flags.
        parsers = {names[0]: parser for parser, names in _subcommands(cli._parser([command.name])).items()}
        sections += _section(parsers[command.name], command.aliases)
    return "\n\n".join(["\n".join(rows), *sections]) + "\n"


def page():
    introduction, _ = PAGE.read_text().split(BEGIN)
    return f"{introduction}{BEGIN}\n{reference()}"


if __name__ == "__main__":
    PAGE.write_text(page())
