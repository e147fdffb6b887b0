"""Placeholders, such as `${DOMAIN}`, as unknown values.

Each is replaced by a name that is valid wherever text is, and the same for the same placeholder, so that
`web.${DOMAIN}` matches `*.${DOMAIN}`. Diagnostics that another value might have prevented are then left out.
"""

import fnmatch
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, Severity
from controlplane.config.keys import (
    CONFIG_MAP,
    GATEWAY_API,
    NAMESPACE,
    POD,
    REFERENCE_GRANT,
    SECRET,
    SERVICE_ACCOUNT,
    ObjectKey,
)
from controlplane.config.kinds import kind_of
from meshctl.inputs.files import Manifest
from meshctl.inputs.objects import written_key
from meshctl.inputs.raw import at, fields_in
from meshctl.inputs.synthetic_pods import pod_template
from meshctl.inputs.templates import PLACEHOLDER
from meshctl.output.terminal import some
from meshctl.tools.analyze.istio_settings import holds_settings
from meshctl.tools.analyze.migration import other_templates

_STAND_IN = re.compile(r"zq[0-9a-f]{8}qz")
# Nothing in these concerns a mesh, and `$(NAME)` in a container's is Kubernetes' own.
_UNREAD_IN_PODS = ("env", "envFrom", "args", "command", "exec", "image", "resources", "volumeMounts", "affinity")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# The fields by which one object finds another, or what it needs there.
_REFERRED_TO = set(
    "name namespace host hosts exportTo port number targetPort containerPort protocol appProtocol mode gateways "
    "serviceAccountName externalName ports servers subsets hostname hostnames from".split()
)
_IDENTITY = (("metadata", "name"), ("metadata", "namespace"))
_LABELS = ("labels", "selector", "matchLabels")
_WHATEVER_THE_VALUE = (Code.UNKNOWN_FIELD, Code.UNSUPPORTED_KIND)


def _texts(value: object) -> Iterator[tuple[FieldPath, str]]:
    return ((path, str(inner)) for path, inner in fields_in(value) if not isinstance(inner, dict | list | None))


def _words(*values: object) -> set[str]:
    """The names in these, whole and in parts."""
    texts = (str(text) for value in values for path, inner in _texts(value) for text in (*path, inner))
    whole = {word.rstrip(".") for text in texts for word in re.findall(r"[-./*\w]+", text)}
    return whole.union(*(re.split("[./]", word) for word in whole), *(word.split("/") for word in whole))


class _Unknown(NamedTuple):
    """A field that has a placeholder, and that other objects may depend on."""

    key: ObjectKey
    path: FieldPath
    text: str


def _may_be(text: str, other: str) -> bool:
    return fnmatch.fnmatchcase(other, _STAND_IN.sub("*", text))


def _bears_on_attachment(unknown: _Unknown, diagnostic: Diagnostic, said: set[str]) -> bool:
    """Whether a route is accepted depends on its own host names, on all of its parent, and on grants."""
    key, path, _ = unknown
    if key.is_a(REFERENCE_GRANT):
        return key._replace(name="") in diagnostic.absent
    if key.group != GATEWAY_API or diagnostic.path[1:2] not in (("parentRefs",), ("parentRef",)):
        return False
    if key == diagnostic.subject:
        return path[1] == "hostnames" and diagnostic.code is Code.NO_EFFECT
    return path[0] == "spec" and key.kind in said and key.name in said


class Doubts(NamedTuple):
    """What placeholders leave open in one input. `refused` are the fields in which a stand-in was not valid."""

    unknowns: list[_Unknown]
    refused: dict[ObjectKey, list[FieldPath]]
    own: Collection[Diagnostic]

    def may_explain(self, diagnostic: Diagnostic, content: object) -> bool:
        """Whether the diagnostic might go once the placeholders have their values."""
        path, refused = diagnostic.path, self.refused.get(diagnostic.subject, [])
        if not (self.unknowns or refused or _STAND_IN.search(str((diagnostic, at(content, *path))))):
            return False
        if diagnostic.code in _WHATEVER_THE_VALUE:
            return any(_STAND_IN.fullmatch(str(step)) for step in path[-1:])
        if _STAND_IN.search(str((path, diagnostic.message, diagnostic.absent))):
            return True
        if diagnostic in self.own:
            depth = len(path) - (diagnostic.code is Code.NO_EFFECT)  # That is often said of a field's neighbour.
            return any(field[:depth] == path[:depth] for field in refused)
        if (refused and not diagnostic.absent) or _STAND_IN.search(str(at(content, *path))):
            return True
        named, said = _words(content, diagnostic.message), _words(at(content, *path), diagnostic.message)
        return any(self._bears_on(unknown, diagnostic, named, said) for unknown in self.unknowns)

    def _bears_on(self, unknown: _Unknown, diagnostic: Diagnostic, named: set[str], said: set[str]) -> bool:
        key, path, text = unknown
        if _bears_on_attachment(unknown, diagnostic, said):
            return True
        if key == diagnostic.subject:
            return False
        if key.is_a(NAMESPACE):
            return diagnostic.code is Code.NO_PROXY and _may_be(key.name, diagnostic.subject.namespace)
        if key.is_a(SERVICE_ACCOUNT):
            is_sought = diagnostic.code is Code.UNKNOWN_SERVICE_ACCOUNT and path in _IDENTITY
            return is_sought and any(_may_be(f"{key.namespace}/{key.name}", word) for word in said)
        if len(path) > 1 and path[-2] in _LABELS:
            is_near = key.is_a(POD) or key.name in named
            return is_near and (path[-1] in named or diagnostic.code is Code.EMPTY_SUBSET)
        sought = [absent for absent in diagnostic.absent if key.is_a(absent.group_kind)]
        sought = [absent for absent in sought if not absent.namespace or _may_be(key.namespace, absent.namespace)]
        if path[0] == "metadata":
            return any(_may_be(key.name, absent.name) if absent.name else path[-1] != "name" for absent in sought)
        is_related = any(absent.name in ("", key.name) for absent in sought) if diagnostic.absent else key.name in named
        return is_related and any(_may_be(text.rpartition("/")[2], word) for word in said)


class Placeholders:
    def __init__(self) -> None:
        self._written: dict[str, str] = {}  # By the stand-in.
        self._files = defaultdict[str, list[str]](list)  # By the placeholder.
        self._filled: set[ObjectKey] = set()  # The documents that had any.

    def filled(self, manifest: Manifest) -> Manifest:
        """The manifest with stand-ins in the parts that a mesh reads."""
        content, key = manifest.content, written_key(manifest.content)
        has_pod = key.is_a(POD) or pod_template(content) or other_templates(key, content)
        is_read = key.is_a(SERVICE_ACCOUNT) or (kind_of(key).parse and not key.is_a(CONFIG_MAP))
        if not (has_pod or is_read or kind_of(key).is_mesh_config or holds_settings(key, content)):
            return manifest
        unread = (
            _LAST_APPLIED,
            *(_UNREAD_IN_PODS if has_pod else ()),
            *(() if has_pod or is_read else ("configPatches",)),
        )

        def stand_in(found: re.Match[str]) -> str:
            name = f"zq{zlib.crc32(found[0].encode(errors='replace')):08x}qz"
            self._written[name] = found[0]
            self._filled.add(manifest.unnamed)
            if not key.is_a(SECRET):  # A password may look like a placeholder.
                self._files[found[0]].append(manifest.origin.file)
            return name

        def fill(value: object) -> object:
            if isinstance(value, dict):
                return {fill(name): inner if name in unread else fill(inner) for name, inner in value.items()}
            if isinstance(value, list):
                return list(map(fill, value))
            return PLACEHOLDER.sub(stand_in, value) if isinstance(value, str) else value

        return manifest._replace(content=fill(content))

    def doubts(self, manifests: list[tuple[ObjectKey, Manifest]], own: Collection[Diagnostic]) -> Doubts:
        """`own` are the diagnostics that are about one object alone."""
        unknowns, contents = [], {}
        for key, manifest in manifests:
            if manifest.unnamed in self._filled:
                contents[key] = contents[manifest.unnamed] = manifest.content
                seen_as = POD.key(key.namespace, key.name) if pod_template(manifest.content) else key
                for path, text in _texts(manifest.content):
                    names = [step for step in path if isinstance(step, str)][-2:]
                    if _STAND_IN.search(text) and names and (names[-1] in _REFERRED_TO or names[0] in _LABELS):
                        unknowns.append(_Unknown(seen_as, path, text))
        refused = defaultdict(list)
        for diagnostic in own:
            value = at(contents.get(diagnostic.subject), *diagnostic.path)
            is_refusal = diagnostic.code.severity is Severity.ERROR or diagnostic.code is Code.UNUSABLE_VALUE
            if is_refusal and isinstance(value, dict):  # Injection names the field only in its message.
                named = (text for path, text in _texts(value) if diagnostic.message.startswith(f"{path[-1]} must be "))
                value = next(filter(_STAND_IN.fullmatch, named), None)
            # A ConfigMap's entries are whole texts, of which the mistake may be in any part.
            if is_refusal and isinstance(value, str) and "\n" not in value and _STAND_IN.search(value):
                refused[diagnostic.subject].append(diagnostic.path)
        return Doubts(unknowns, refused, own)

    def restored(self, text: str) -> str:
        return _STAND_IN.sub(lambda found: self._written.get(found[0], found[0]), text)

    def as_written(self, diagnostic: Diagnostic) -> Diagnostic:
        subject = ObjectKey(*map(self.restored, diagnostic.subject))
        path = tuple(self.restored(step) if isinstance(step, str) else step for step in diagnostic.path)
        return replace(diagnostic, subject=subject, path=path, hint=self.restored(diagnostic.hint))

    def notes(self) -> list[str]:
        places = [f"{placeholder:.60} in {files[0]}" for placeholder, files in self._files.items()]
        return [f"these placeholders are taken as unknown values: {some(places)}"] if places else []
