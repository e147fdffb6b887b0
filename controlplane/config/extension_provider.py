"""The ext_authz servers among the mesh's extensionProviders."""

from typing import Annotated

from controlplane.config import log_format, policy_values
from controlplane.config.diagnostics import Code, Report
from controlplane.config.scalars import MAX_INT32, DnsLabel, Duration, between, host_name, matching
from controlplane.config.schema import REQUIRED, Invalid, Scalar, Spec, Unsupported
from controlplane.model.guard import Authorizer, RequestBody
from controlplane.model.value import Nanoseconds

LEFT_OUT = "the provider is left out, and policies that name it deny what they match"
# Those of Envoy's list that a client takes for a failure.
_STATUSES = {*range(400, 418), 421, 422, 423, 424, 426, 428, 429, 431, *range(500, 509), 510, 511}
_TOKEN = r"[-!#$%&'+.^_`|~0-9A-Za-z]{1,255}"


def _service(text: str) -> str:
    """`NAMESPACE/HOST` only tells apart ServiceEntries. A Service's host names its namespace already."""
    return host_name(text.rpartition("/")[2])


def _port(value: int | str) -> int:
    """Protobuf's JSON allows a number in quotes."""
    return int(policy_values.PORT.convert(str(value)))


def _header_format(text: str) -> str:
    """Envoy expands the operators of access logs in these values."""
    if len(text) > 2000 or not text.isprintable():
        raise Invalid("a header value holds at most 2000 printable characters")
    log_format.check_text(text)
    return text


def _status(value: int | str) -> int:
    if str(value) not in map(str, _STATUSES):
        raise Invalid(f"{value!r:.80} is not a standard HTTP status from 400 to 511")
    return int(value)


_Headers = tuple[Annotated[str, matching(rf"\*?:?{_TOKEN}|{_TOKEN}\*", "a header's name, prefix* or *suffix")], ...]
_AddedHeader = Annotated[str, matching(rf"(?![Hh][Oo][Ss][Tt]$){_TOKEN}", "the name of an ordinary header", True)]


class _Body(Spec, frozen=True):
    max_request_bytes: Annotated[int, between(1, MAX_INT32), REQUIRED] = 0
    allow_partial_message: bool = False
    pack_as_bytes: bool = False


class _Grpc(Spec, frozen=True):
    service: Annotated[str, Scalar("string", _service), REQUIRED] = ""
    port: Annotated[int, Scalar("int-or-string", _port), REQUIRED] = 0
    timeout: Duration = Nanoseconds(600 * 10**9)
    fail_open: bool = False
    clear_route_cache: bool = False
    status_on_error: Annotated[int, Scalar("int-or-string", _status)] = 403
    include_request_body_in_check: _Body | None = None


class _Http(_Grpc, frozen=True):
    path_prefix: Annotated[str, matching(r"(?:/[!$-~]{0,1024})?", "a path that starts with a slash")] = ""
    include_headers_in_check: _Headers = ()
    include_request_headers_in_check: _Headers = ()
    include_additional_headers_in_check: dict[_AddedHeader, Annotated[str, Scalar("string", _header_format)]] = {}
    headers_to_upstream_on_allow: _Headers = ()
    headers_to_downstream_on_allow: _Headers = ()
    headers_to_downstream_on_deny: _Headers = ()


class ProviderSpec(Spec, frozen=True):
    name: Annotated[DnsLabel, REQUIRED] = ""
    envoy_ext_authz_http: _Http | None = None
    envoy_ext_authz_grpc: _Grpc | None = None
    datadog: Unsupported = None
    envoy_file_access_log: Unsupported = None
    envoy_http_als: Unsupported = None
    envoy_otel_als: Unsupported = None
    envoy_tcp_als: Unsupported = None
    lightstep: Unsupported = None
    opencensus: Unsupported = None
    opentelemetry: Unsupported = None
    prometheus: Unsupported = None
    sds: Unsupported = None
    skywalking: Unsupported = None
    stackdriver: Unsupported = None
    zipkin: Unsupported = None


def authorizer(spec: ProviderSpec, report: Report) -> Authorizer | None:
    server = spec.envoy_ext_authz_http or spec.envoy_ext_authz_grpc
    if spec.broken or (server is None and spec.ignored):
        return None
    if server is None or spec.ignored or (spec.envoy_ext_authz_http and spec.envoy_ext_authz_grpc):
        message = f"a provider is one envoyExtAuthzHttp or envoyExtAuthzGrpc, with known fields only; {LEFT_OUT}"
        report.add(Code.INVALID_FIELD, spec.where, message)
        return None
    body, http = server.include_request_body_in_check, spec.envoy_ext_authz_http or _Http()
    return Authorizer(
        name=spec.name,
        host=server.service,
        port=server.port,
        is_grpc=spec.envoy_ext_authz_grpc is not None,
        timeout=server.timeout,
        fails_open=server.fail_open,
        status_on_error=server.status_on_error,
        clears_route_cache=server.clear_route_cache,
        body=RequestBody(body.max_request_bytes, body.allow_partial_message, body.pack_as_bytes) if body else None,
        path_prefix=http.path_prefix,
        request_headers=http.include_request_headers_in_check or http.include_headers_in_check,
        added_headers=tuple(http.include_additional_headers_in_check.items()),
        to_upstream_on_allow=http.headers_to_upstream_on_allow,
        to_client_on_allow=http.headers_to_downstream_on_allow,
        to_client_on_deny=http.headers_to_downstream_on_deny,
    )
