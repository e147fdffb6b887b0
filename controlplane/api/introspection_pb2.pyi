from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListProxiesRequest(_message.Message):
    __slots__ = ("namespace",)
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    namespace: str
    def __init__(self, namespace: _Optional[str] = ...) -> None: ...

class ListProxiesResponse(_message.Message):
    __slots__ = ("proxies", "version")
    PROXIES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    proxies: _containers.RepeatedCompositeFieldContainer[Proxy]
    version: str
    def __init__(self, proxies: _Optional[_Iterable[_Union[Proxy, _Mapping]]] = ..., version: _Optional[str] = ...) -> None: ...

class Proxy(_message.Message):
    __slots__ = ("name", "namespace", "node_id", "role", "protocol", "envoy_version", "connected_at", "types", "outbound_discovery", "clusters")
    NAME_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_FIELD_NUMBER: _ClassVar[int]
    ENVOY_VERSION_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_AT_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    OUTBOUND_DISCOVERY_FIELD_NUMBER: _ClassVar[int]
    CLUSTERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    namespace: str
    node_id: str
    role: str
    protocol: str
    envoy_version: str
    connected_at: str
    types: _containers.RepeatedCompositeFieldContainer[TypeStatus]
    outbound_discovery: str
    clusters: int
    def __init__(self, name: _Optional[str] = ..., namespace: _Optional[str] = ..., node_id: _Optional[str] = ..., role: _Optional[str] = ..., protocol: _Optional[str] = ..., envoy_version: _Optional[str] = ..., connected_at: _Optional[str] = ..., types: _Optional[_Iterable[_Union[TypeStatus, _Mapping]]] = ..., outbound_discovery: _Optional[str] = ..., clusters: _Optional[int] = ...) -> None: ...

class TypeStatus(_message.Message):
    __slots__ = ("type", "state", "reason", "rejected_resources")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[TypeStatus.State]
        NOT_SUBSCRIBED: _ClassVar[TypeStatus.State]
        SYNCED: _ClassVar[TypeStatus.State]
        STALE: _ClassVar[TypeStatus.State]
        REJECTED: _ClassVar[TypeStatus.State]
    STATE_UNSPECIFIED: TypeStatus.State
    NOT_SUBSCRIBED: TypeStatus.State
    SYNCED: TypeStatus.State
    STALE: TypeStatus.State
    REJECTED: TypeStatus.State
    TYPE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    REJECTED_RESOURCES_FIELD_NUMBER: _ClassVar[int]
    type: str
    state: TypeStatus.State
    reason: str
    rejected_resources: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, type: _Optional[str] = ..., state: _Optional[_Union[TypeStatus.State, str]] = ..., reason: _Optional[str] = ..., rejected_resources: _Optional[_Iterable[str]] = ...) -> None: ...

class GetSentConfigRequest(_message.Message):
    __slots__ = ("node_id",)
    NODE_ID_FIELD_NUMBER: _ClassVar[int]
    node_id: str
    def __init__(self, node_id: _Optional[str] = ...) -> None: ...

class GetSentConfigResponse(_message.Message):
    __slots__ = ("proxy", "resources")
    PROXY_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    proxy: Proxy
    resources: _containers.RepeatedCompositeFieldContainer[SentResource]
    def __init__(self, proxy: _Optional[_Union[Proxy, _Mapping]] = ..., resources: _Optional[_Iterable[_Union[SentResource, _Mapping]]] = ...) -> None: ...

class SentResource(_message.Message):
    __slots__ = ("type", "name", "content", "certificates_sha256")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATES_SHA256_FIELD_NUMBER: _ClassVar[int]
    type: str
    name: str
    content: bytes
    certificates_sha256: str
    def __init__(self, type: _Optional[str] = ..., name: _Optional[str] = ..., content: _Optional[bytes] = ..., certificates_sha256: _Optional[str] = ...) -> None: ...
