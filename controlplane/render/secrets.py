"""Secrets. Even files are named in one, so that a missing file costs that secret and not what uses it."""

from envoy.config.core.v3 import base_pb2
from envoy.extensions.transport_sockets.tls.v3 import secret_pb2

from controlplane.model.secret import Roots, SecretContent
from controlplane.render.protobuf import encode
from controlplane.xds.resources import SDS, Resource


def _source(content: bytes | str) -> base_pb2.DataSource:
    return (
        base_pb2.DataSource(inline_bytes=content)
        if isinstance(content, bytes)
        else base_pb2.DataSource(filename=content)
    )


def secret_resource(name: str, content: SecretContent) -> Resource:
    secret = secret_pb2.Secret(name=name)
    if isinstance(content, Roots):
        secret.validation_context.trusted_ca.CopyFrom(_source(content.certificates))
        if content.revoked:
            secret.validation_context.crl.CopyFrom(_source(content.revoked))
    else:
        secret.tls_certificate.certificate_chain.CopyFrom(_source(content.chain))
        secret.tls_certificate.private_key.CopyFrom(_source(content.key))
    return Resource.of(SDS, name, encode(secret))
