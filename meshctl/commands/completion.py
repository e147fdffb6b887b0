"""`meshctl completion`."""

import argparse
from pathlib import Path

from meshctl import completion


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.epilog = (
        'In ~/.bashrc or ~/.zshrc: eval "$(meshctl completion SHELL)". For fish: meshctl completion fish | source'
    )


def run(args: argparse.Namespace) -> int:
    print(Path(completion.__file__).with_name(f"meshctl.{args.shell}").read_text(), end="")
    return 0
