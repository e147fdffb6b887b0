"""Resources that are encoded once, and the immutable collections of them that sessions share.

Just enough of protobuf's wire format is written here to join messages that are already encoded.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum

import msgspec


class ResourceType(Enum):
    CDS = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
    EDS = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
    LDS = "type.googleapis.com/envoy.config.listener.v3.Listener"
    RDS = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
    SDS = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
    ECDS = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"
    RTDS = "type.googleapis.com/envoy.service.runtime.v3.Runtime"

    __hash__ = object.__hash__  # Enum's own is written in Python, and sessions look types up constantly.


class AliasType(Enum):
    """A type that is in no snapshot, since its resources have only a name."""

    VHDS = "type.googleapis.com/envoy.config.route.v3.VirtualHost"


CDS, EDS, LDS, RDS, SDS, ECDS, RTDS = ResourceType
VHDS = AliasType.VHDS
TYPES_BY_URL = {kind.value: kind for kind in ResourceType}
# A cluster's field 54, encoded. Of two, the later one counts.
_WAIT_FOR_WARM_ON_INIT = {True: b"\xb2\x03\x02\x08\x01", False: b"\xb2\x03\x02\x08\x00"}


def field_header(number: int, size: int) -> bytes:
    """What comes before `size` bytes of a string or message field, for field numbers up to 15."""
    if size <= 0x7F:
        return bytes((number << 3 | 2, size))
    header = bytearray([number << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    header.append(size)
    return bytes(header)


def field(number: int, content: bytes) -> bytes:
    return field_header(number, len(content)) + content


def after_header(framed: bytes) -> bytes:
    """The content of what `field` gives."""
    end = next((at for at in range(1, len(framed)) if framed[at] < 0x80), 0)
    return framed[end + 1 :]


def digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=10).hexdigest()


class Fragment(msgspec.Struct, frozen=True, gc=False):
    """Encoded fields of a message. Protobuf reads concatenated fragments as one message."""

    version: str
    content: bytes

    @classmethod
    def of(cls, content: bytes) -> "Fragment":
        return cls(digest(content), content)

    @classmethod
    def joining(cls, fragments: Sequence["Fragment"]) -> "Fragment":
        """It copies their bytes, but does not hash those again."""
        return cls(_joint_version(fragments), b"".join([fragment.content for fragment in fragments]))


def _joint_version(fragments: Sequence[Fragment]) -> str:
    return digest("".join([fragment.version for fragment in fragments]).encode())


class Resource(msgspec.Struct, frozen=True, gc=False):
    """One named xDS resource, encoded and ready to send.

    `parts` join to one entry of a state-of-the-world response, and after `delta_header` to one of a delta response.
    Both protocols keep the `Any` in field 2, which is what lets them share the bytes.
    """

    name: str
    version: str
    delta_header: bytes = b""
    parts: tuple[bytes, ...] = ()
    has_vhds: bool = False  # Of a route table.
    awaits_lookup: bool = False  # Of a cluster that warms until a DNS lookup ends.

    @classmethod
    def alias(cls, name: str, version: str) -> "Resource":
        """A resource with no body, for a delta response."""
        return cls(
            name, version, field(2, field(3, name.encode()) + field(4, name.encode()) + field(1, version.encode()))
        )

    @classmethod
    def of(cls, kind: ResourceType, name: str, content: bytes) -> "Resource":
        delta_header, any_header = _headers(kind, name, version := digest(content), len(content))
        awaits_lookup = kind is CDS and _WAIT_FOR_WARM_ON_INIT[True] in content
        return cls(name, version, delta_header, (any_header + content,), False, awaits_lookup)

    @classmethod
    def joining(cls, kind: ResourceType, name: str, fragments: Sequence[Fragment]) -> "Resource":
        """A large resource that neither copies nor hashes the fragments that it shares with others."""
        version = _joint_version(fragments)
        contents = [fragment.content for fragment in fragments]
        delta_header, any_header = _headers(kind, name, version, sum(map(len, contents)))
        return cls(name, version, delta_header, (any_header, *contents))

    def without_warming(self) -> "Resource":
        """A cluster that Envoy uses before its lookup ends. With the same version, a new stream sends it no other."""
        content = self.content(CDS) + _WAIT_FOR_WARM_ON_INIT[False]
        delta_header, any_header = _headers(CDS, self.name, self.version, len(content))
        return Resource(self.name, self.version, delta_header, (any_header + content,))

    def content(self, kind: ResourceType) -> bytes:
        """Envoy's message, without the framing."""
        framed, type_url = b"".join(self.parts), kind.value.encode()
        return after_header(framed.partition(type_url)[2])


def _headers(kind: ResourceType, name: str, version: str, size: int) -> tuple[bytes, bytes]:
    inside_any = field(1, kind.value.encode()) + field_header(2, size)
    any_header = field_header(2, len(inside_any) + size) + inside_any
    naming = field(3, name.encode()) + field(1, version.encode())
    return field_header(2, len(naming) + len(any_header) + size) + naming, any_header


class Layer:
    """Resources of one type, by name. Every session that moves from one layer to the next shares one comparison.

    In a view, the layers below this one do not have the names that it has `hidden`.
    """

    __slots__ = ("_changes", "_compared_with", "_replacements", "_serial", "hidden", "resources")
    _serials = itertools.count()

    def __init__(self, resources: Iterable[Resource] = (), hidden: frozenset[str] = frozenset()) -> None:
        self.resources, self.hidden = {resource.name: resource for resource in resources}, hidden
        self._serial = next(self._serials)
        self._compared_with = self._serial
        self._changes: list[str] = []
        self._replacements: list[Resource] | None = []

    def changes_since(self, old: "Layer") -> Iterable[str]:
        if not (old.resources or old.hidden or self.hidden):
            return self.resources
        if self._compared_with != old._serial:
            self._compare(old)
        return self._changes

    def replacements_since(self, old: "Layer") -> list[Resource] | None:
        """What has a new version, by name. None if any name has come or gone."""
        if self._compared_with != old._serial:
            self._compare(old)
        return self._replacements

    def _compare(self, old: "Layer") -> None:
        now, before = self.resources, old.resources
        changed = [name for name, resource in now.items() if before.get(name) is not resource]
        gone = before.keys() - now.keys() | self.hidden ^ old.hidden
        self._changes, self._compared_with, self._replacements = [*changed, *gone], old._serial, None
        if not gone and len(now) == len(before):
            self._replacements = [now[name] for name in sorted(changed) if now[name].version != before[name].version]


EMPTY_LAYER = Layer()


class View(msgspec.Struct, frozen=True, gc=False):
    """All that one proxy may have of one type: layers that it shares with others, and one of its own."""

    layers: tuple[Layer, ...] = ()

    def get(self, name: str) -> Resource | None:
        for layer in self.layers:
            if resource := layer.resources.get(name):
                return resource
            if name in layer.hidden:
                break
        return None

    def get_all(self, names: Sequence[str]) -> Iterator[Resource | None]:
        if len(names) < 50:
            return map(self.get, names)
        return map(self._merged().get, names)

    def _merged(self) -> dict[str, Resource]:
        merged: dict[str, Resource] = {}
        for layer in reversed(self.layers):
            merged |= layer.resources
            for name in layer.hidden:
                merged.pop(name, None)
        return merged

    def names(self) -> Iterator[str]:
        return iter(self._merged())

    def count(self) -> int:
        """How many names there are. It does not go through the largest layer, which thousands of proxies may share."""
        largest = max(self.layers, key=lambda layer: len(layer.resources), default=EMPTY_LAYER)
        others = set[str]().union(*({*layer.resources, *layer.hidden} for layer in self.layers if layer is not largest))
        others |= largest.hidden
        return len(largest.resources) + sum(bool(self.get(name)) - (name in largest.resources) for name in others)

    def changes_since(self, old: "View") -> Iterator[str]:
        """Every name whose resource differs, and perhaps some that do not."""
        for now, before in itertools.zip_longest(self.layers, old.layers, fillvalue=EMPTY_LAYER):
            if now is not before:
                yield from now.changes_since(before)

    def replacements_since(self, old: "View") -> list[Resource] | None:
        """What has a new version. None if any name has come or gone."""
        if not self.layers or len(self.layers) != len(old.layers):
            return None
        if self.layers[1:] == old.layers[1:]:  # Nothing hides the first layer.
            return self.layers[0].replacements_since(old.layers[0])
        found: list[Resource] = []
        for now, before in zip(self.layers, old.layers, strict=True):
            if now is not before:
                if (replaced := now.replacements_since(before)) is None:
                    return None
                found += [resource for resource in replaced if self.get(resource.name) is resource]
        return found


Snapshot = Mapping[ResourceType, View]
