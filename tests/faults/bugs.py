"""Bugs to put into meshctl, each set off by a word in an object. Run as a program, this is meshctl with all of them."""

import sys

from controlplane.config.istio import authorization_policy, virtual_service
from controlplane.render import access_rules, routes

IN_PARSER, IN_COMPILER = "breaks-the-parser", "breaks-the-compiler"


def raising(function, word):
    def with_bug(*arguments, **options):
        if word in repr(arguments):
            raise ZeroDivisionError("a bug that a test put here")
        return function(*arguments, **options)

    return with_bug


def plant(patch=setattr):
    for module, name, word in (
        (virtual_service, "_options", IN_PARSER),
        (authorization_policy, "_rules", IN_PARSER),
        (routes, "_route", IN_COMPILER),
        (access_rules, "_operation", IN_COMPILER),
    ):
        patch(module, name, raising(getattr(module, name), word))


if __name__ == "__main__":
    from meshctl.cli import main

    plant()
    sys.exit(main())
