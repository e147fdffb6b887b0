"""`envoy --mode validate`, in a network namespace that leads nowhere."""

import contextlib
import itertools
import re
import subprocess

from envoy.config.bootstrap.v3.bootstrap_pb2 import Bootstrap
from envoy.config.cluster.v3.cluster_pb2 import Cluster
from envoy.config.core.v3.config_source_pb2 import ApiConfigSource
from envoy.config.core.v3.extension_pb2 import TypedExtensionConfig
from envoy.config.listener.v3.listener_pb2 import Listener
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.extensions.filters.http.router.v3.router_pb2 import Router
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import (
    HttpConnectionManager,
)
from envoy.extensions.transport_sockets.proxy_protocol.v3.upstream_proxy_protocol_pb2 import (
    ProxyProtocolUpstreamTransport,
)
from envoy.extensions.transport_sockets.tls.v3.tls_pb2 import UpstreamTlsContext
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse

from controlplane.config.schema.scalars import MAX_REGEX_PROGRAM_SIZE
from controlplane.render.protobuf import pack
from controlplane.xds.resources import CDS, ECDS, EDS, LDS, RDS
from meshctl.demo.sandbox import Namespace
from tests.support.components import require, require_namespaces

XDS_SERVER = ApiConfigSource(api_type="GRPC", grpc_services=[{"envoy_grpc": {"cluster_name": "xds"}}])


def empty_bootstrap():
    bootstrap = Bootstrap(node={"id": "test", "cluster": "test"})
    runtime = bootstrap.layered_runtime.layers.add(name="re2").static_layer
    runtime["re2.max_program_size.error_level"] = MAX_REGEX_PROGRAM_SIZE
    return bootstrap


def complaint_about(bootstrap, folder):
    """Empty if Envoy accepts it, and finds no deprecated field."""
    require("envoy")
    require_namespaces()
    (folder / "bootstrap.pb").write_bytes(bootstrap.SerializeToString())
    argv = ["envoy", "--mode", "validate", "--log-level", "warn", "-c", "bootstrap.pb"]
    with contextlib.closing(Namespace()) as namespace:
        done = namespace.call(lambda: subprocess.run(argv, cwd=folder, capture_output=True, check=False))
    reason = done.stderr.decode(errors="replace")
    # With a shared scope of statistics, Envoy 1.40 crashes in this mode as it exits, after it has given its verdict.
    if b"configuration 'bootstrap.pb' OK" not in done.stdout:
        return f"exit {done.returncode}: {reason[:150]} ... {reason[-400:]}"
    return "".join(re.findall("Using deprecated .*", reason)[:1])


def without_ads(socket):
    """Envoy builds a bootstrap's clusters before its ADS stream, and crashes on one that wants a secret from it."""
    if socket.typed_config.Unpack(wrapper := ProxyProtocolUpstreamTransport()):
        without_ads(wrapper.transport_socket)
        socket.typed_config.Pack(wrapper)
    elif socket.typed_config.Unpack(tls := UpstreamTlsContext()):
        common = tls.common_tls_context
        roots = common.combined_validation_context.validation_context_sds_secret_config
        for secret in (*common.tls_certificate_sds_secret_configs, roots):
            if secret.name:
                secret.sds_config.api_config_source.CopyFrom(XDS_SERVER)
        socket.typed_config.Pack(tls)


def chain_of(extension):
    """A filter chain that holds a filter which ECDS serves."""
    config = {"name": extension.name, "typed_config": extension.typed_config}
    is_http = ".filters.http." in extension.typed_config.type_url
    manager = HttpConnectionManager(stat_prefix="test", route_config={}, http_filters=[config] * is_http)
    manager.http_filters.add(name="router", typed_config=pack(Router()))
    return {"filters": [*[config] * (not is_http), {"name": "http", "typed_config": pack(manager)}]}


def bootstrap_of(resources):
    bootstrap = empty_bootstrap()
    bootstrap.dynamic_resources.ads_config.CopyFrom(XDS_SERVER)
    static = bootstrap.static_resources
    static.clusters.add(name="xds")
    for number, (kind, content) in enumerate(resources, 1):
        [entry] = DiscoveryResponse.FromString(content).resources
        if kind == CDS.name:
            cluster = Cluster.FromString(entry.value)
            cluster.name = f"cluster-{number}"
            for holder in (cluster, *cluster.transport_socket_matches):
                without_ads(holder.transport_socket)
            static.clusters.append(cluster)
        elif kind == EDS.name:
            static.clusters.add(name=f"endpoints-{number}").load_assignment.ParseFromString(entry.value)
        elif kind == ECDS.name:
            address = {"socket_address": {"address": "127.0.0.1", "port_value": number}}
            static.listeners.add(
                address=address, filter_chains=[chain_of(TypedExtensionConfig.FromString(entry.value))]
            )
        elif kind in (LDS.name, RDS.name):
            listener = Listener.FromString(entry.value if kind == LDS.name else b"")
            listener.name = f"listener-{number}"
            listener.ClearField("additional_addresses")
            listener.address.socket_address.address = "127.0.0.1"
            listener.address.socket_address.port_value = number
            if kind == RDS.name:
                table = RouteConfiguration.FromString(entry.value)
                table.validate_clusters.value = False
                manager = HttpConnectionManager(stat_prefix="test", route_config=table)
                listener.filter_chains.add().filters.add(name="http").typed_config.Pack(manager)
            static.listeners.append(listener)
    return bootstrap


def refusals(resources, folder):
    """Envoy stops at its first complaint, so this halves the resources until it has each one's."""
    complaint = complaint_about(bootstrap_of(resources), folder)
    if complaint and len(resources) == 1:
        yield resources[0], complaint
    elif complaint:
        yield from refusals(resources[: len(resources) // 2], folder)
        yield from refusals(resources[len(resources) // 2 :], folder)


def assert_accepted(causes, folder):
    """`causes` says, for the name of a type and the bytes of a resource, what gave it."""
    resources = list(causes)
    chunks = (resources[start : start + 500] for start in range(0, len(resources), 500))
    refused = (each for chunk in chunks for each in refusals(chunk, folder))
    complaints = [f"{causes[resource]}\n{reason}" for resource, reason in itertools.islice(refused, 5)]
    assert not complaints, "\n\n".join(complaints)
