"""What Envoy's JWT filter makes of a request."""

import base64
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from envoy.extensions.filters.http.jwt_authn.v3 import config_pb2

from controlplane.model.auth_policy import PENDING_KEYS_CLUSTER
from meshctl.inputs.raw import at
from meshctl.tools.trace.request import Http

Provider = config_pb2.JwtProvider
_CLOCK_SKEW_SECONDS = 60
_COORDINATE_BYTES = {"P-256": 32, "P-384": 48, "P-521": 66}


class Refused(Exception):
    def __init__(self, reason: str, provider: Provider | None = None, status: int = 401) -> None:
        super().__init__(reason)
        self.provider, self.status = provider, status


class Accepted(NamedTuple):
    provider: Provider
    claims: dict[str, Any]


def authenticate(config: config_pb2.JwtAuthentication, http: Http) -> tuple[Http, list[Accepted]]:
    """The request as it goes on, and its valid tokens. Raises `Refused`."""
    if http.is_preflight:
        return http, []
    top, accepted = config.rules[0].requires, []
    for requirement in top.requires_all.requirements or [top]:
        options = requirement.requires_any.requirements or [requirement]
        providers = [config.providers[option.provider_name] for option in options if option.provider_name]
        refusals = []
        for provider, token in [(issuer, token) for issuer in providers for token in _tokens(issuer, http)]:
            try:
                accepted.append(Accepted(provider, _verified(provider, token)))
            except Refused as refusal:
                refusals.append(refusal)
            else:
                http = _passed_on(accepted[-1], token, http)
                break
        else:
            if refusals:
                raise next((refused for refused in refusals if refused.provider), refusals[0])
            if len(providers) == len(options):
                raise Refused("the request has no token, and one is required", providers[0])
    return http, accepted


def _tokens(provider: Provider, http: Http) -> Iterator[str]:
    for header in provider.from_headers:
        if (value := http.header(header.name)) is not None and header.value_prefix in value:
            yield value.partition(header.value_prefix)[2] if header.value_prefix else value
    yield from (value for name in provider.from_params if (value := http.parameter(name)) is not None)
    for name, _, value in (cookie.strip().partition("=") for cookie in ";".join(http.values("cookie")).split(";")):
        if name in provider.from_cookies:
            yield value.strip('"')


def _verified(provider: Provider, token: str) -> dict[str, Any]:
    try:
        first, second, _ = token.split(".")
        header, claims = dict(json.loads(_from_base64(first))), dict(json.loads(_from_base64(second)))
        expires, starts = float(claims.get("exp", 0)), float(claims.get("nbf", 0))
    except (ValueError, TypeError, RecursionError):
        raise Refused("the token is not a JWT") from None
    if provider.issuer and claims.get("iss") != provider.issuer:
        raise Refused(f'no rule is for the token\'s issuer, "{claims.get("iss", "")}"')
    if starts > time.time() + _CLOCK_SKEW_SECONDS or 0 < expires < time.time() - _CLOCK_SKEW_SECONDS:
        raise Refused("the token has expired, or is not valid yet", provider)
    audiences = claims.get("aud") if isinstance(claims.get("aud"), list) else [claims.get("aud")]
    if provider.audiences and set(map(_audience, provider.audiences)).isdisjoint(map(_audience, audiences or ())):
        raise Refused(f"the token's audience is not {' or '.join(provider.audiences)}", provider, 403)
    if provider.HasField("local_jwks"):
        algorithm, key_id = str(header.get("alg")), header.get("kid")
        keys = (
            key
            for key in json.loads(provider.local_jwks.inline_string)["keys"]
            if key.get("alg", algorithm) == algorithm
        )
        if not any(
            _has_signed(key, algorithm, token) for key in keys if not key_id or key.get("kid", key_id) == key_id
        ):
            raise Refused("none of the issuer's keys has signed the token", provider)
    elif not (
        provider.remote_jwks.HasField("async_fetch") or provider.remote_jwks.http_uri.cluster == PENDING_KEYS_CLUSTER
    ):
        raise Refused("the issuer has no keys that can be used", provider)
    for name in provider.normalize_payload_in_metadata.space_delimited_claims:
        if isinstance(claims.get(name), str):
            claims[name] = claims[name].split()
    return claims


def _has_signed(key: dict[str, str], algorithm: str, token: str) -> bool:
    """PyJWT checks the signature alone: `jwt.decode` refuses headers and claims that Envoy lets through."""
    import jwt
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.padding import MGF1, PSS

    if algorithm == "ES521":  # PyJWT's own second name for ES512.
        return False
    signed, _, signature = token.rpartition(".")
    if size := _COORDINATE_BYTES.get(key.get("crv", "")):  # PyJWT wants each coordinate at its full length.
        points = {axis: int.from_bytes(_from_base64(key[axis])).to_bytes(size) for axis in "xy"}
        key = key | {axis: base64.urlsafe_b64encode(value).decode() for axis, value in points.items()}
    try:
        verifier: Any = jwt.get_algorithm_by_name(algorithm)
        public = verifier.prepare_key(verifier.from_jwk(key))  # Raises unless the algorithm is one for this key.
        if not algorithm.startswith("PS"):
            return bool(verifier.verify(signed.encode(), public, _from_base64(signature)))
        digest = verifier.hash_alg()  # PyJWT allows the salt only one length.
        public.verify(_from_base64(signature), signed.encode(), PSS(MGF1(digest), PSS.AUTO), digest)
    except (jwt.PyJWTError, InvalidSignature, NotImplementedError, ValueError):
        return False
    return True


def _from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _audience(text: object) -> str:
    return str(text).removeprefix("http://").removeprefix("https://").removesuffix("/")


def _passed_on(accepted: Accepted, token: str, http: Http) -> Http:
    provider, claims = accepted
    if not provider.forward or provider.header_in_metadata:  # The second is for the script that follows the filter.
        for header in provider.from_headers:
            http = http.without(header.name) if header.value_prefix in (http.header(header.name) or "") else http
        for name in provider.from_params:
            http = _without_parameter(http, name) if "?" in http.path else http
    if provider.forward_payload_header:
        http = http.adding(provider.forward_payload_header, token.split(".")[1])
    for copied in provider.claim_to_headers:
        if (value := at(claims, *copied.claim_name.split("."))) is not None:
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            http = http.adding(
                copied.header_name, base64.b64encode(text.encode()).decode() if isinstance(value, list | dict) else text
            )
    return http


def _without_parameter(http: Http, name: str) -> Http:
    kept = [pair for pair in http.path.partition("?")[2].split("&") if unquote(pair.partition("=")[0]) != name]
    return http._replace(path=http.bare_path + (f"?{'&'.join(kept)}" if kept else ""))
