"""Transport sockets that terminate or originate TLS, and the secrets (SDS) that they fetch over ADS."""

import functools
from collections.abc import Iterable

from envoy.config.cluster.v3 import cluster_pb2
from envoy.config.core.v3 import base_pb2
from envoy.extensions.matching.common_inputs.transport_socket.v3 import transport_socket_inputs_pb2
from envoy.extensions.transport_sockets.proxy_protocol.v3 import upstream_proxy_protocol_pb2
from envoy.extensions.transport_sockets.raw_buffer.v3 import raw_buffer_pb2
from envoy.extensions.transport_sockets.tls.v3 import common_pb2, secret_pb2, tls_pb2
from google.protobuf.message import Message

from controlplane.model import tls as model
from controlplane.model.cluster import Cluster, HttpVersion, MeshTls, OriginatedTls
from controlplane.render.filters.filter_state import DESTINATION, MESHED_POD
from controlplane.render.protobuf import ADS, encode, pack
from controlplane.xds.resources import SDS, Resource

_San = common_pb2.SubjectAltNameMatcher
_MARK = {"tlsMode": "istio"}
MUTUAL_TLS_MARK = base_pb2.Metadata()
MUTUAL_TLS_MARK.filter_metadata["envoy.transport_socket_match"].update(_MARK)


def _common_context(certificates: Iterable[str], ca_bundle: str, sans: list[_San]) -> tls_pb2.CommonTlsContext:
    context = tls_pb2.CommonTlsContext()
    for certificate in filter(None, certificates):
        context.tls_certificate_sds_secret_configs.add(name=certificate, sds_config=ADS)
    if ca_bundle:
        validation = context.combined_validation_context
        secret = secret_pb2.SdsSecretConfig(name=ca_bundle, sds_config=ADS)
        validation.validation_context_sds_secret_config.CopyFrom(secret)
        validation.default_validation_context.SetInParent()
        validation.default_validation_context.match_typed_subject_alt_names.extend(sans)
    return context


def _socket(name: str, config: Message) -> base_pb2.TransportSocket:
    return base_pb2.TransportSocket(name=f"envoy.transport_sockets.{name}", typed_config=pack(config))


def _parameters(handshake: model.Handshake) -> common_pb2.TlsParameters:
    return common_pb2.TlsParameters(
        tls_minimum_protocol_version=handshake.min_version.replace("TLSV", "TLSv"),
        tls_maximum_protocol_version=handshake.max_version.replace("TLSV", "TLSv"),
        cipher_suites=handshake.ciphers,
        ecdh_curves=handshake.curves,
    )


@functools.lru_cache(maxsize=16)  # Every sidecar has the same one.
def server_socket(tls: model.ServerTls, negotiates_http: bool) -> base_pb2.TransportSocket:
    clients, kinds = tls.clients, (_San.DNS, _San.URI, _San.EMAIL, _San.IP_ADDRESS)
    sans = [_San(san_type=kind, matcher={"exact": name}) for name in clients.names for kind in kinds]
    sans += [_San(san_type=_San.URI, matcher={"prefix": f"spiffe://{domain}/"}) for domain in tls.client_trust_domains]
    verifies_clients = bool(tls.client_ca_bundle)
    common = _common_context(tls.certificates, tls.client_ca_bundle, sans)
    common.tls_params.CopyFrom(_parameters(tls.handshake))
    if verifies_clients:
        validation = common.combined_validation_context.default_validation_context
        validation.verify_certificate_hash.extend(clients.certificate_hashes)
        validation.verify_certificate_spki.extend(clients.key_hashes)
        if clients.accepts_untrusted:
            validation.trust_chain_verification = validation.ACCEPT_UNTRUSTED
    context = tls_pb2.DownstreamTlsContext(common_tls_context=common)
    context.require_client_certificate.value = verifies_clients and not clients.is_optional
    if negotiates_http:
        context.common_tls_context.alpn_protocols.extend(["h2", "http/1.1"])
    # A resumed session skips verification, and would outlive both the client's certificate and its root.
    context.disable_stateless_session_resumption = context.disable_stateful_session_resumption = verifies_clients
    return _socket("tls", context)


def _san_types(name: str) -> tuple[str, ...]:
    return ("URI",) if "://" in name else ("DNS", "IP_ADDRESS", "EMAIL")


def _domain_matchers(domain: str) -> list[_San]:
    """Matchers for names that end in `domain`. A certificate for `*.example.com` covers `-api.example.com` too."""
    if not domain:
        return []
    wider = [] if domain.startswith(".") else [_San(san_type="DNS", matcher={"exact": f"*.{domain.partition('.')[2]}"})]
    return [_San(san_type="DNS", matcher={"suffix": domain, "ignore_case": True}), *wider]


def _client_socket(cluster: Cluster, tls: MeshTls | OriginatedTls) -> base_pb2.TransportSocket:
    sans = [_San(san_type=kind, matcher={"exact": name}) for name in tls.subject_alt_names for kind in _san_types(name)]
    if isinstance(tls, MeshTls):
        common = _common_context([model.WORKLOAD_CERTIFICATE], model.MESH_CA_BUNDLE, sans)
        common.alpn_protocols.append(model.ALPN_MESH_HTTP if cluster.may_be_http else model.ALPN_MESH_TCP)
    else:
        common = _common_context([tls.certificate], tls.ca_bundle, sans + _domain_matchers(tls.domain))
        common.alpn_protocols.extend(["h2"] if cluster.http_version is HttpVersion.HTTP2 else [])
    common.tls_params.tls_maximum_protocol_version = common_pb2.TlsParameters.TLSv1_3
    context = tls_pb2.UpstreamTlsContext(common_tls_context=common, sni=tls.sni)
    if isinstance(tls, OriginatedTls) and tls.follows_request:
        context.auto_sni_san_validation = bool(tls.ca_bundle and not (tls.subject_alt_names or tls.domain))
    server_varies = tls.follows_request if isinstance(tls, OriginatedTls) else tls.only_to_pods
    if server_varies:
        context.max_session_keys.value = 0  # A session is not kept by name, and resuming one skips verification.
    return _socket("tls", context)


def _transport(cluster: Cluster, tls: MeshTls | OriginatedTls | None) -> base_pb2.TransportSocket:
    """A socket with this TLS or with none, behind the cluster's PROXY protocol header if it has one."""
    socket = _client_socket(cluster, tls) if tls else _socket("raw_buffer", raw_buffer_pb2.RawBuffer())
    if cluster.proxy_protocol is None:
        return socket
    config = upstream_proxy_protocol_pb2.ProxyProtocolUpstreamTransport(
        config={"version": cluster.proxy_protocol}, transport_socket=socket
    )
    return _socket("upstream_proxy_protocol", config)


def _choose_by_state(message: cluster_pb2.Cluster, key: str, values: Iterable[str], socket_name: str) -> None:
    tree = message.transport_socket_matcher.matcher_tree
    tree.input.name = "filter-state"
    tree.input.typed_config.CopyFrom(pack(transport_socket_inputs_pb2.FilterStateInput(key=key)))
    for value in values:
        action = tree.exact_match_map.map[value].action
        action.name = socket_name
        action.typed_config.CopyFrom(pack(transport_socket_inputs_pb2.TransportSocketNameAction(name=socket_name)))


def set_transport(message: cluster_pb2.Cluster, cluster: Cluster) -> None:
    """Sets how the cluster's connections are wrapped: in TLS, and behind a PROXY protocol header."""
    tls = cluster.tls
    if isinstance(tls, MeshTls) and tls.is_per_endpoint:
        socket = _transport(cluster, tls)
        message.transport_socket_matches.add(name="mutual-tls", transport_socket=socket).match.update(_MARK)
        tls = None
    elif isinstance(tls, MeshTls) and tls.only_to_pods:
        message.transport_socket_matches.add(name="mutual-tls", transport_socket=_client_socket(cluster, tls))
        _choose_by_state(message, MESHED_POD, ["true"], "mutual-tls")
        tls = None
    elif isinstance(tls, MeshTls) and tls.plaintext_to:
        message.transport_socket_matches.add(name="plaintext", transport_socket=_transport(cluster, None))
        _choose_by_state(message, DESTINATION, tls.plaintext_to, "plaintext")
    if tls or cluster.proxy_protocol:
        message.transport_socket.CopyFrom(_transport(cluster, tls))


def _data_source(content: bytes | str) -> base_pb2.DataSource:
    if isinstance(content, bytes):
        return base_pb2.DataSource(inline_bytes=content)
    return base_pb2.DataSource(filename=content)


def secret_resource(name: str, content: model.SecretContent) -> Resource:
    """A secret. Even files are named in one, so that a missing file costs that secret and not what uses it."""
    secret = secret_pb2.Secret(name=name)
    if isinstance(content, model.Roots):
        secret.validation_context.trusted_ca.CopyFrom(_data_source(content.certificates))
        if content.revoked:
            secret.validation_context.crl.CopyFrom(_data_source(content.revoked))
    else:
        secret.tls_certificate.certificate_chain.CopyFrom(_data_source(content.chain))
        secret.tls_certificate.private_key.CopyFrom(_data_source(content.key))
    return Resource.of(SDS, name, encode(secret))
