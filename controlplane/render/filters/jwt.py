"""The JWT authentication filter, and the clusters by which it fetches each issuer's JWKS."""

import functools
from collections.abc import Iterator
from importlib import resources

from envoy.config.cluster.v3 import cluster_pb2
from envoy.extensions.filters.http.jwt_authn.v3 import config_pb2
from envoy.extensions.filters.http.lua.v3 import lua_pb2
from envoy.extensions.transport_sockets.tls.v3 import common_pb2, tls_pb2

from controlplane.incremental import Database
from controlplane.model.auth_policy import PENDING_KEYS_CLUSTER, AuthPolicy, Issuer, KeyServer, PendingKeys, RemoteKeys
from controlplane.model.names import is_address
from controlplane.model.value import Nanoseconds
from controlplane.render.clusters import set_dns
from controlplane.render.filters import FilterModule
from controlplane.render.parts import Parts, packed_message
from controlplane.render.protobuf import FALSE, address, encode, pack
from controlplane.xds.resources import CDS, Resource

JWT_FILTER = "envoy.filters.http.jwt_authn"
PAYLOAD_KEY = "payload"

# Envoy takes no empty key set. Keys that can never be fetched have the same effect.
_NO_KEYS_CLUSTER = "jwks|none"
_NO_KEYS = RemoteKeys("http://no-keys.invalid/", Nanoseconds(10**9), _NO_KEYS_CLUSTER)
_EMPTY_CLUSTERS = (_NO_KEYS_CLUSTER, PENDING_KEYS_CLUSTER)
_REMOVE_TOKENS = (resources.files(__package__) / "remove_tokens.lua").read_text()
_Requirement = config_pb2.JwtRequirement


def _for_policy(_: Database, policy: AuthPolicy) -> Iterator[tuple[str, Parts]]:
    named = {f"issuer-{position}": issuer for position, issuer in enumerate(policy.issuers)}
    if named:
        yield JWT_FILTER, packed_message(_jwt_config(named))
    if by_script := {name: issuer for name, issuer in named.items() if _is_removed_by_script(issuer)}:
        yield "envoy.filters.http.lua", packed_message(_token_removal(by_script))


def _jwt_config(named: dict[str, Issuer]) -> config_pb2.JwtAuthentication:
    message = config_pb2.JwtAuthentication(
        providers={name: _provider(name, issuer) for name, issuer in named.items()}, bypass_cors_preflight=True
    )
    tokens = [_one_token({name: named[name] for name in group}) for group in _sharing_locations(named)]
    all_tokens = tokens[0] if len(tokens) == 1 else _Requirement(requires_all={"requirements": tokens})
    message.rules.add(requires=all_tokens).match.prefix = ""
    return message


def _in_query(issuer: Issuer) -> list[str]:
    return [location.name for location in issuer.locations if location.kind == "query"]


def _is_removed_by_script(issuer: Issuer) -> bool:
    """Whether Lua removes the token. Envoy's own way decodes and sorts the other query parameters."""
    return not issuer.forwards_token and bool(_in_query(issuer))


def _lua(text: str) -> str:
    """A Lua string in which nothing can end the string."""
    return '"' + "".join(chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03}" for byte in text.encode()) + '"'


def _token_removal(issuers: dict[str, Issuer]) -> lua_pb2.Lua:
    def row(name: str, issuer: Issuer) -> str:
        in_headers = (location for location in issuer.locations if location.kind == "header")
        headers = ", ".join(f"{{name = {_lua(header.name)}, prefix = {_lua(header.prefix)}}}" for header in in_headers)
        parameters = ", ".join(f"[{_lua(parameter)}] = true" for parameter in _in_query(issuer))
        return f"{{name = {_lua(name)}, headers = {{{headers}}}, parameters = {{{parameters}}}}}"

    rows = ", ".join(row(name, issuer) for name, issuer in issuers.items())
    return lua_pb2.Lua(default_source_code={"inline_string": f"local providers = {{{rows}}}\n{_REMOVE_TOKENS}"})


def _sharing_locations(issuers: dict[str, Issuer]) -> list[list[str]]:
    """Groups the issuers that look in the same place, which are alternatives. Each group's token must be valid."""
    groups: list[tuple[set[tuple[str, str]], list[str]]] = []
    for name, issuer in issuers.items():
        places: set[tuple[str, str]] = {(location.kind, location.name) for location in issuer.locations}
        members = [name]
        overlapping = [(their_places, others) for their_places, others in groups if their_places & places]
        for their_places, others in overlapping:
            groups.remove((their_places, others))
            places, members = places | their_places, others + members
        groups.append((places, members))
    return [members for _, members in groups]


def _one_token(issuers: dict[str, Issuer]) -> _Requirement:
    required = [name for name, issuer in issuers.items() if issuer.is_required]
    options = [_Requirement(provider_name=name) for name in required or issuers]
    if not required:
        options.append(_Requirement(allow_missing={}))
    return options[0] if len(options) == 1 else _Requirement(requires_any={"requirements": options})


def _provider(name: str, issuer: Issuer) -> config_pb2.JwtProvider:
    provider = config_pb2.JwtProvider(
        issuer=issuer.name,
        audiences=issuer.audiences,
        forward=issuer.forwards_token or _is_removed_by_script(issuer),
        # This tells the script whose token was valid.
        header_in_metadata=name if _is_removed_by_script(issuer) else "",
        forward_payload_header=issuer.payload_header,
        payload_in_metadata=PAYLOAD_KEY,
        from_params=_in_query(issuer),
        from_cookies=[location.name for location in issuer.locations if location.kind == "cookie"],
        # A route may depend on a claim or on a claim's header, so it is chosen again once the token is verified.
        clear_route_cache=True,
    )
    provider.normalize_payload_in_metadata.space_delimited_claims.extend(issuer.space_delimited_claims)
    for location in issuer.locations:
        if location.kind == "header":
            provider.from_headers.add(name=location.name, value_prefix=location.prefix)
    for claim, header in issuer.claim_headers:
        provider.claim_to_headers.add(claim_name=claim, header_name=header)
    if isinstance(issuer.keys, str):
        provider.local_jwks.inline_string = issuer.keys
    else:
        provider.remote_jwks.CopyFrom(_remote(_keys_to_fetch(issuer.keys)))
    return provider


def _keys_to_fetch(keys: RemoteKeys | PendingKeys | None) -> RemoteKeys:
    if isinstance(keys, PendingKeys):
        return RemoteKeys(keys.uri, _NO_KEYS.timeout, PENDING_KEYS_CLUSTER)
    return keys or _NO_KEYS


def _remote(keys: RemoteKeys) -> config_pb2.RemoteJwks:
    remote = config_pb2.RemoteJwks(cache_duration={"seconds": 300})
    remote.http_uri.uri = keys.uri
    remote.http_uri.cluster = keys.via if isinstance(keys.via, str) else keys.via.cluster
    remote.http_uri.timeout.FromNanoseconds(keys.timeout)
    if keys.via not in _EMPTY_CLUSTERS:
        # Fetching in the background keeps the last keys through an outage, and holds up no listener.
        remote.async_fetch.fast_listener = True
        remote.async_fetch.failed_refetch_duration.FromSeconds(10)
    return remote


def jwks_clusters(policy: AuthPolicy) -> list[Resource]:
    """The clusters for the JWKS servers that no outbound cluster reaches."""
    remote = (_keys_to_fetch(issuer.keys) for issuer in policy.issuers if not isinstance(issuer.keys, str))
    servers = dict.fromkeys(keys.via for keys in remote)
    empty = [
        Resource.of(CDS, name, encode(cluster_pb2.Cluster(name=name))) for name in _EMPTY_CLUSTERS if name in servers
    ]
    return [*(_key_server_cluster(server) for server in servers if isinstance(server, KeyServer)), *empty]


@functools.lru_cache(maxsize=64)  # The CA bundle is some 200 kB, which every proxy's snapshot would otherwise copy.
def _key_server_cluster(server: KeyServer) -> Resource:
    message = cluster_pb2.Cluster(name=server.cluster, wait_for_warm_on_init=FALSE)
    if not is_address(server.host):
        set_dns(message, server.prefers_ipv6)
    message.load_assignment.cluster_name = server.cluster
    endpoint = message.load_assignment.endpoints.add().lb_endpoints.add().endpoint
    endpoint.address.CopyFrom(address(server.host, server.port))
    if server.ca_bundle:
        message.transport_socket.name = "envoy.transport_sockets.tls"
        message.transport_socket.typed_config.CopyFrom(pack(_verifying_tls(server)))
    return Resource.of(CDS, server.cluster, encode(message))


def _verifying_tls(server: KeyServer) -> tls_pb2.UpstreamTlsContext:
    is_ip = is_address(server.host)
    tls = tls_pb2.UpstreamTlsContext(sni="" if is_ip else server.host)
    tls.common_tls_context.tls_params.tls_maximum_protocol_version = common_pb2.TlsParameters.TLSv1_3
    validation = tls.common_tls_context.validation_context
    validation.trusted_ca.inline_bytes = server.ca_bundle
    kind = common_pb2.SubjectAltNameMatcher.IP_ADDRESS if is_ip else common_pb2.SubjectAltNameMatcher.DNS
    validation.match_typed_subject_alt_names.add(san_type=kind).matcher.exact = server.host
    return tls


FILTER = FilterModule(for_policy=_for_policy)
