"""Ingresses that name one host. The longest path wins, but takes nothing from an older Ingress of another namespace."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane.config.diagnostics import FieldPath
from controlplane.config.keys import ObjectKey
from controlplane.config.kubernetes.ingress import Ingress, IngressPath
from controlplane.model.balancer import PathMatch


class Loss(NamedTuple):
    """What is written at `field` of `loser` is left out. If `could_share`, it lacks only the winner's consent."""

    loser: ObjectKey
    field: FieldPath
    winner: ObjectKey
    could_share: bool = False


def _robbed(match: PathMatch, owners: dict[PathMatch, Ingress], lengths: set[int]) -> Iterator[Ingress]:
    """The owners of the paths that would lose requests to this one."""
    for length in sorted(lengths, reverse=True):
        for other in (PathMatch("segments", match.text[:length]), PathMatch("prefix", match.text[:length])):
            if other in owners and other.matches(match.text) and match.precedence < other.precedence:
                yield owners[other]


def settle_paths(ingresses: Iterable[Ingress], host: str) -> tuple[list[tuple[ObjectKey, IngressPath]], list[Loss]]:
    """The paths that stand, in their order of precedence, and those that do not. `ingresses` has the oldest first."""
    owners: dict[PathMatch, Ingress] = {}
    lengths: set[int] = set()
    kept, losses = [], []
    fallback: Ingress | None = None  # Its default backend has what no path of this host takes.
    for ingress in ingresses:
        key = ingress.meta.key
        for path in (each for each in ingress.paths if each.host == host):
            match = path.match.escaped  # Or another spelling would get round the owner.
            if owner := owners.get(match):
                losses.append(Loss(key, path.field, owner.meta.key))
            elif (owner := next(_robbed(match, owners, lengths), fallback)) and not owner.admits(key.namespace):
                losses.append(Loss(key, path.field, owner.meta.key, could_share=True))
            else:
                owners[match] = ingress
                lengths.add(len(match.text))
                kept.append((key, path))
        fallback = fallback or (ingress if host and ingress.default_backend else None)
    return sorted(kept, key=lambda each: each[1].match.escaped.precedence), losses
