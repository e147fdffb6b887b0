"""Small messages that several resource types use."""

from envoy.config.core.v3 import address_pb2, config_source_pb2, extension_pb2
from envoy.config.listener.v3 import listener_components_pb2
from envoy.config.route.v3 import route_components_pb2
from envoy.type.v3 import percent_pb2
from google.protobuf.any_pb2 import Any
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.wrappers_pb2 import BoolValue, UInt32Value

from controlplane.model.names import is_socket_path
from controlplane.model.value import Nanoseconds
from controlplane.xds.resources import ECDS, Resource

NetworkFilter = listener_components_pb2.Filter

FALSE = BoolValue(value=False)
FOREVER = Duration()  # Envoy reads a timeout of zero as none.

# With any fetch timeout, Envoy would give up and report itself ready without the config.
ADS = config_source_pb2.ConfigSource(
    ads=config_source_pb2.AggregatedConfigSource(),
    resource_api_version=config_source_pb2.V3,
    initial_fetch_timeout=FOREVER,
)


def encode(message: Message) -> bytes:
    return message.SerializeToString(deterministic=True)


def type_url(kind: type[Message]) -> str:
    return f"type.googleapis.com/{kind.DESCRIPTOR.full_name}"


def pack(message: Message) -> Any:
    return Any(type_url=type_url(type(message)), value=encode(message))


# As an entry of `typed_per_filter_config`, it turns on a filter that is `disabled`.
ENABLED = pack(route_components_pb2.FilterConfig(config=Any()))


def network_filter(name: str, config: Message) -> NetworkFilter:
    return NetworkFilter(name=name, typed_config=pack(config))


def discovery_of(kind: Message) -> config_source_pb2.ExtensionConfigSource:
    """The config source of a filter whose config, of this kind, comes by ECDS."""
    return config_source_pb2.ExtensionConfigSource(config_source=ADS, type_urls=[pack(kind).type_url])


def extension_resource(name: str, config: Message) -> Resource:
    return Resource.of(ECDS, name, encode(extension_pb2.TypedExtensionConfig(name=name, typed_config=pack(config))))


def duration(time: Nanoseconds | None) -> Duration | None:
    return None if time is None else Duration(seconds=time // 10**9, nanos=time % 10**9)


def uint32(number: int | None) -> UInt32Value | None:
    return None if number is None else UInt32Value(value=number)


def fractional_percent(percent: float) -> percent_pb2.FractionalPercent:
    millionths = round(percent * 10_000)
    return percent_pb2.FractionalPercent(numerator=millionths, denominator=percent_pb2.FractionalPercent.MILLION)


def address(host: str, port: int) -> address_pb2.Address:
    if is_socket_path(host):
        return address_pb2.Address(pipe=address_pb2.Pipe(path=host))
    return address_pb2.Address(socket_address=address_pb2.SocketAddress(address=host, port_value=port))
