"""Transport sockets that accept TLS. They fetch their secrets over ADS."""

import functools

from envoy.config.core.v3 import base_pb2
from envoy.extensions.transport_sockets.tls.v3 import common_pb2, secret_pb2, tls_pb2
from google.protobuf.message import Message

from controlplane.model.tls import Handshake, ServerTls
from controlplane.render.protobuf import ADS, pack

_San = common_pb2.SubjectAltNameMatcher


def common_context(
    certificate: str, roots: str, peers: list[common_pb2.SubjectAltNameMatcher]
) -> tls_pb2.CommonTlsContext:
    context = tls_pb2.CommonTlsContext()
    if certificate:
        context.tls_certificate_sds_secret_configs.add(name=certificate, sds_config=ADS)
    if roots:
        validation = context.combined_validation_context
        validation.validation_context_sds_secret_config.CopyFrom(secret_pb2.SdsSecretConfig(name=roots, sds_config=ADS))
        validation.default_validation_context.SetInParent()
        validation.default_validation_context.match_typed_subject_alt_names.extend(peers)
    return context


def tls_socket(context: Message) -> base_pb2.TransportSocket:
    return base_pb2.TransportSocket(name="envoy.transport_sockets.tls", typed_config=pack(context))


def _parameters(handshake: Handshake) -> common_pb2.TlsParameters:
    return common_pb2.TlsParameters(
        tls_minimum_protocol_version=handshake.min_version.replace("TLSV", "TLSv"),
        tls_maximum_protocol_version=handshake.max_version.replace("TLSV", "TLSv"),
        cipher_suites=handshake.ciphers,
        ecdh_curves=handshake.curves,
    )


@functools.lru_cache(maxsize=16)  # Every sidecar has the same one.
def server_socket(tls: ServerTls, is_edge: bool) -> base_pb2.TransportSocket:
    clients, kinds = tls.clients, (_San.DNS, _San.URI, _San.EMAIL, _San.IP_ADDRESS)
    peers = [_San(san_type=kind, matcher={"exact": name}) for name in clients.names for kind in kinds]
    peers += [_San(san_type=_San.URI, matcher={"prefix": f"spiffe://{each}/"}) for each in tls.client_trust_domains]
    common = common_context(tls.certificates[0], tls.client_ca_bundle, peers)
    for name in tls.certificates[1:]:
        common.tls_certificate_sds_secret_configs.add(name=name, sds_config=ADS)
    common.tls_params.CopyFrom(_parameters(tls.handshake))
    if tls.client_ca_bundle:
        validation = common.combined_validation_context.default_validation_context
        validation.verify_certificate_hash.extend(clients.certificate_hashes)
        validation.verify_certificate_spki.extend(clients.key_hashes)
        if clients.accepts_untrusted:
            validation.trust_chain_verification = validation.ACCEPT_UNTRUSTED
    context = tls_pb2.DownstreamTlsContext(common_tls_context=common)
    context.require_client_certificate.value = bool(tls.client_ca_bundle) and not clients.is_optional
    if is_edge:
        context.common_tls_context.alpn_protocols.extend(["h2", "http/1.1"])
    # A resumed session skips verification, and would outlive both the client's certificate and its root.
    context.disable_stateless_session_resumption = context.disable_stateful_session_resumption = bool(
        tls.client_ca_bundle
    )
    return tls_socket(context)
