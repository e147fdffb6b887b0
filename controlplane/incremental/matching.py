"""Matches selectors with sets of labels, in either direction, without a scan of those that share a label."""

from collections.abc import Hashable
from typing import Any

# Where to look, such as a namespace, and a selector or an object's labels. Only keys of one place match.
Key = tuple[Hashable, frozenset[Any]]


class Selectors:
    """A trie of sorted labels. A search follows only the branches that the labels spell."""

    def __init__(self) -> None:
        self._keys: dict[tuple[Any, ...], Key] = {}
        self._below: dict[tuple[Any, ...], int] = {}  # How many selectors begin with each path.

    def add(self, key: Key) -> None:
        path = (key[0], *sorted(key[1]))
        self._keys[path] = key
        for end in range(1, len(path) + 1):
            self._below[path[:end]] = self._below.get(path[:end], 0) + 1

    def remove(self, key: Key) -> None:
        path = (key[0], *sorted(key[1]))
        del self._keys[path]
        for end in range(1, len(path) + 1):
            if others := self._below.pop(path[:end]) - 1:
                self._below[path[:end]] = others

    def has_place(self, place: Hashable) -> bool:
        return (place,) in self._below

    def matching(self, key: Key) -> list[Key]:
        """The selectors that pick these labels, in an order that depends on nothing else."""
        paths: list[tuple[Any, ...]] = [(key[0],)]
        for label in sorted(key[1]):
            paths += [longer for path in paths if (longer := (*path, label)) in self._below]
        return [self._keys[path] for path in paths if path in self._keys]


class LabelSets:
    """Each set is filed under all its labels. A search starts from the selector's rarest one."""

    def __init__(self) -> None:
        self._places: dict[Hashable, dict[Any, dict[Key, None]]] = {}

    def add(self, key: Key) -> None:
        by_label = self._places.setdefault(key[0], {})
        for label in (None, *key[1]):
            by_label.setdefault(label, {})[key] = None

    def remove(self, key: Key) -> None:
        by_label = self._places[key[0]]
        for label in (None, *key[1]):
            del by_label[label][key]
            if not by_label[label]:
                del by_label[label]
        if not by_label:
            del self._places[key[0]]

    def has_place(self, place: Hashable) -> bool:
        return place in self._places

    def matching(self, key: Key) -> list[Key]:
        """The sets that this selector picks."""
        place, selector = key
        by_label = self._places.get(place, {})
        rarest = min([by_label.get(label, {}) for label in (None, *selector)], key=len)
        return [found for found in rarest if selector <= found[1]]


Keys = Selectors | LabelSets


class Members:
    """The members that each place has."""

    def __init__(self) -> None:
        self._places: dict[Hashable, set[Any]] = {}

    def add(self, key: tuple[Hashable, Any]) -> None:
        self._places.setdefault(key[0], set()).add(key[1])

    def remove(self, key: tuple[Hashable, Any]) -> None:
        self._places[key[0]].remove(key[1])
        if not self._places[key[0]]:
            del self._places[key[0]]

    def of(self, place: Hashable) -> list[Any]:
        return sorted(self._places.get(place, ()))
