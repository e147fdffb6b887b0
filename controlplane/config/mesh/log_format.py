"""Access log formats. Envoy refuses a whole listener for one operator that it does not know, so these are listed."""

import json
import re

from controlplane.config.schema.spec import Invalid

_PLAIN = """
    BYTES_RECEIVED BYTES_SENT CONNECTION_ID CONNECTION_TERMINATION_DETAILS DOWNSTREAM_DIRECT_REMOTE_ADDRESS
    DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT DOWNSTREAM_LOCAL_ADDRESS DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT
    DOWNSTREAM_LOCAL_PORT DOWNSTREAM_LOCAL_SUBJECT DOWNSTREAM_LOCAL_URI_SAN DOWNSTREAM_PEER_FINGERPRINT_256
    DOWNSTREAM_PEER_ISSUER DOWNSTREAM_PEER_SERIAL DOWNSTREAM_PEER_SUBJECT DOWNSTREAM_PEER_URI_SAN
    DOWNSTREAM_REMOTE_ADDRESS DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT DOWNSTREAM_REMOTE_PORT DOWNSTREAM_TLS_CIPHER
    DOWNSTREAM_TLS_SESSION_ID DOWNSTREAM_TLS_VERSION DOWNSTREAM_TRANSPORT_FAILURE_REASON DOWNSTREAM_WIRE_BYTES_RECEIVED
    DOWNSTREAM_WIRE_BYTES_SENT DURATION FILTER_CHAIN_NAME GRPC_STATUS GRPC_STATUS_NUMBER HOSTNAME LOCAL_REPLY_BODY
    PROTOCOL REQUESTED_SERVER_NAME REQUEST_DURATION REQUEST_HEADERS_BYTES REQUEST_TX_DURATION RESPONSE_CODE
    RESPONSE_CODE_DETAILS RESPONSE_DURATION RESPONSE_FLAGS RESPONSE_FLAGS_LONG RESPONSE_HEADERS_BYTES
    RESPONSE_TX_DURATION ROUTE_NAME START_TIME STREAM_ID TRACE_ID UPSTREAM_CLUSTER UPSTREAM_CLUSTER_RAW
    UPSTREAM_CONNECTION_ID UPSTREAM_HOST UPSTREAM_HOST_NAME UPSTREAM_LOCAL_ADDRESS UPSTREAM_PEER_ISSUER
    UPSTREAM_PEER_SUBJECT UPSTREAM_PEER_URI_SAN UPSTREAM_PROTOCOL UPSTREAM_REMOTE_ADDRESS
    UPSTREAM_REMOTE_ADDRESS_WITHOUT_PORT UPSTREAM_REQUEST_ATTEMPT_COUNT UPSTREAM_TLS_CIPHER UPSTREAM_TLS_VERSION
    UPSTREAM_TRANSPORT_FAILURE_REASON UPSTREAM_WIRE_BYTES_RECEIVED UPSTREAM_WIRE_BYTES_SENT VIRTUAL_CLUSTER_NAME
""".split()
_HEADER = r":?[-.\w]+"
_LENGTH = r"(?::[1-9][0-9]{0,5})?"
_OPERATORS = (
    *_PLAIN,
    rf"(?:REQ|RESP|TRAILER)\({_HEADER}(?:\?{_HEADER})?\){_LENGTH}",
    rf"PATH(?:\((?:WQ|NQ)(?::(?:ORIG|PATH|ORIG_OR_PATH))?\){_LENGTH})?",
    rf"DYNAMIC_METADATA\([-.\w]+(?::[-.\w]+)*\){_LENGTH}",
    rf"FILTER_STATE\([-.\w]+(?::(?:PLAIN|TYPED))?\){_LENGTH}",
    rf"ENVIRONMENT\(\w+\){_LENGTH}",
    r"GRPC_STATUS\((?:CAMEL_STRING|SNAKE_STRING|NUMBER)\)",
    r"START_TIME\((?:[-+:./, \w]|%(?:[1-9]?f|E[1-9*]S|Ez|[aAbBdeFHIjmMpsSTyYzZ]))+\)",
)
_PART = re.compile(rf"[^%]+|%%|%(?:{'|'.join(_OPERATORS)})%", re.ASCII)
_MAX_DEPTH = 8


def check_text(text: str) -> None:
    if len(text) > 16384 or not text.replace("\n", "").replace("\t", "").isprintable():
        raise Invalid("a format holds at most 16384 printable characters")
    position = 0
    while position < len(text):
        part = _PART.match(text, position)
        if part is None:
            hint = "write a percent sign as %%; the manual lists the operators"
            raise Invalid(f"meshctl does not know the operator at {text[position:]!r:.40}", hint)
        position = part.end()


def _check_entries(entries: object, depth: int) -> None:
    if not isinstance(entries, dict) or not entries or depth > _MAX_DEPTH:
        raise Invalid(f"a JSON format is an object of texts and of such objects, at most {_MAX_DEPTH} deep")
    for name, entry in entries.items():
        if not name.isprintable():
            raise Invalid(f"{name!r:.80} is not printable")
        if isinstance(entry, str):
            check_text(entry)
        else:
            _check_entries(entry, depth + 1)


def check_json(text: str) -> None:
    try:
        entries = json.loads(text)
    except (ValueError, RecursionError):
        raise Invalid("the format is not JSON") from None
    _check_entries(entries, 1)
