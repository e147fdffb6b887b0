"""How Envoy reaches the control plane, and how each proves to the other who it is."""

import json
from datetime import timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from envoy_data_plane.envoy.config.cluster import v3 as cluster
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.extensions.filters.http.credential_injector import v3 as injector
from envoy_data_plane.envoy.extensions.filters.http.upstream_codec import v3 as codec
from envoy_data_plane.envoy.extensions.filters.network.http_connection_manager import v3 as http
from envoy_data_plane.envoy.extensions.http.injected_credentials.generic import v3 as generic
from envoy_data_plane.envoy.extensions.transport_sockets.tls import v3 as tls
from envoy_data_plane.envoy.type.matcher import v3 as matcher
from envoy_data_plane.google import protobuf

from meshctl.addresses import HostPort
from meshctl.agent import builders
from meshctl.agent.identity import ProxyIdentity

XDS_CLUSTER = "xds-grpc"
_CA_SECRET = "xds-root"
_TOKEN_SECRET = "xds-token"


class XdsCredentials(NamedTuple):
    """The files that Envoy needs for xDS over TLS, by the absolute paths at which it will see them."""

    ca_bundle: Path
    token: Path
    bootstrap: Path

    def sds_file(self, secret: str) -> Path:
        return self.bootstrap.with_name(f"{self.bootstrap.stem}.{secret}.json")


def sds_files(credentials: XdsCredentials) -> dict[Path, str]:
    """An SDS file for each secret, beside the bootstrap. Envoy reloads a secret's file only if SDS named it."""
    ca_bundle = tls.CertificateValidationContext(
        trusted_ca=core.DataSource(filename=str(credentials.ca_bundle)),
        watched_directory=core.WatchedDirectory(path=str(credentials.ca_bundle.parent)),
    )
    token = tls.GenericSecret(secret=core.DataSource(filename=str(credentials.token)))
    secrets = (
        tls.Secret(name=_CA_SECRET, validation_context=ca_bundle),
        tls.Secret(name=_TOKEN_SECRET, generic_secret=token),
    )
    return {
        credentials.sds_file(secret.name): json.dumps({"resources": [protobuf.Any.pack(secret).to_dict()]}) + "\n"
        for secret in secrets
    }


def ads_config(*, sotw: bool) -> core.ApiConfigSource:
    # Envoy's own back-off grows to 30 s, all of which a proxy would spend on stale endpoints.
    back_off = core.BackoffStrategy(base_interval=timedelta(milliseconds=100), max_interval=timedelta(seconds=3))
    service = core.GrpcServiceEnvoyGrpc(
        cluster_name=XDS_CLUSTER, retry_policy=core.RetryPolicy(retry_back_off=back_off)
    )
    return core.ApiConfigSource(
        api_type=core.ApiConfigSourceApiType.GRPC if sotw else core.ApiConfigSourceApiType.DELTA_GRPC,
        grpc_services=[core.GrpcService(envoy_grpc=service)],
        set_node_on_first_message_only=True,
    )


def xds_cluster(workload: ProxyIdentity, xds: HostPort, credentials: XdsCredentials | None) -> cluster.Cluster:
    result = builders.static_cluster(XDS_CLUSTER, xds)
    result.connect_timeout = timedelta(seconds=3)
    # A control plane whose machine has gone sends no FIN. Only a ping finds that out.
    keepalive = core.KeepaliveSettings(interval=timedelta(seconds=30), timeout=timedelta(seconds=10))
    # A Service balances connections, so a new stream on the old connection would reach the same replica.
    result.typed_extension_protocol_options = builders.one_request_per_connection(
        core.Http2ProtocolOptions(connection_keepalive=keepalive), _token_filters(credentials) if credentials else ()
    )
    if credentials:
        result.transport_socket = builders.tls_socket(_tls_context(xds.host, credentials))
    if not _is_address(xds.host):
        families = cluster.ClusterDnsLookupFamily
        result.type = cluster.ClusterDiscoveryType.STRICT_DNS
        # AUTO tries IPv6 first.
        result.dns_lookup_family = families.V4_PREFERRED if workload.has_family(4) else families.AUTO
    return result


def _is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


def _from_file(secret: str, credentials: XdsCredentials) -> tls.SdsSecretConfig:
    source = core.PathConfigSource(path=str(credentials.sds_file(secret)))
    return tls.SdsSecretConfig(name=secret, sds_config=core.ConfigSource(path_config_source=source))


def _tls_context(host: str, credentials: XdsCredentials) -> tls.UpstreamTlsContext:
    if _is_address(host):
        san_type, name, sni = tls.SubjectAltNameMatcherSanType.IP_ADDRESS, str(ip_address(host)), ""
    else:
        name = sni = host.lower().removesuffix(".")
        san_type = tls.SubjectAltNameMatcherSanType.DNS
    san = tls.SubjectAltNameMatcher(san_type=san_type, matcher=matcher.StringMatcher(exact=name))
    validation = tls.CommonTlsContextCombinedCertificateValidationContext(
        default_validation_context=tls.CertificateValidationContext(match_typed_subject_alt_names=[san]),
        validation_context_sds_secret_config=_from_file(_CA_SECRET, credentials),
    )
    common = tls.CommonTlsContext(
        alpn_protocols=["h2"],
        combined_validation_context=validation,
        # As a client, Envoy stops at TLS 1.2 unless told otherwise.
        tls_params=tls.TlsParameters(tls_maximum_protocol_version=tls.TlsParametersTlsProtocol.TLSv1_3),
    )
    return tls.UpstreamTlsContext(sni=sni, common_tls_context=common)


def _token_filters(credentials: XdsCredentials) -> list[http.HttpFilter]:
    bearer = generic.Generic(
        credential=_from_file(_TOKEN_SECRET, credentials), header="authorization", header_value_prefix="Bearer "
    )
    credential = core.TypedExtensionConfig(
        name="envoy.http.injected_credentials.generic", typed_config=protobuf.Any.pack(bearer)
    )
    return [
        builders.http_filter("credential_injector", injector.CredentialInjector(overwrite=True, credential=credential)),
        builders.http_filter("upstream_codec", codec.UpstreamCodec()),
    ]
