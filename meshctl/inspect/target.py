"""The POD argument."""

import re
from typing import Literal, NamedTuple, Self

from meshctl.errors import CommandError

Kind = Literal["pod", "deployment", "node"]

KINDS: dict[str, Kind] = {
    "pod": "pod",
    "pods": "pod",
    "po": "pod",
    "deployment": "deployment",
    "deployments": "deployment",
    "deploy": "deployment",
    "deployment.apps": "deployment",  # as `kubectl get -o name` prints it
    "node": "node",
}
LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"


class Target(NamedTuple):
    kind: Kind
    name: str
    namespace: str | None

    @classmethod
    def parse(cls, text: str, namespace: str | None) -> Self:
        prefix, slash, name = text.rpartition("/")
        kind = KINDS.get(prefix.lower()) if slash else "pod"
        if kind is None or not re.fullmatch(rf"{LABEL}(\.{LABEL})*", name):
            raise CommandError(f"{text!r} is not POD, POD.NAMESPACE, pod/NAME, deployment/NAME or node/NAME")
        if namespace is not None and not re.fullmatch(LABEL, namespace):
            raise CommandError(f"{namespace!r} is not the name of a namespace")
        if kind == "node":
            return cls(kind, name, None)
        # A name may have dots of its own, so a suffix that differs from -n belongs to the name.
        stem, dot, suffix = name.rpartition(".")
        if dot and namespace in (None, suffix):
            return cls(kind, stem, suffix)
        return cls(kind, name, namespace)
