"""YAML that means the same to every reader."""

import re

import yaml


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# PyYAML leaves these strings bare, but Go's readers take the hash 12e456 for a number and `y` for true.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$|0o[0-7]+$"), list("-+.0123456789")
)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), list("yYnN"))


def to_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, width=1 << 20).removesuffix("\n")
