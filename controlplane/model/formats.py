"""Envoy's format strings, such as `%REQ(x-user)%`, which access logs and header values are written in.

Envoy refuses a whole listener or route table for one operator that it cannot read, so only those listed are passed on.
"""

import re


def _names(prefix: str, text: str) -> list[str]:
    return [prefix + name for name in text.split()]


_OF_BOTH_SIDES = """
    DECOMPRESSED_HEADER_BYTES_RECEIVED DECOMPRESSED_HEADER_BYTES_SENT DETECTED_CLOSE_TYPE HEADER_BYTES_RECEIVED
    HEADER_BYTES_SENT LOCAL_ADDRESS LOCAL_ADDRESS_WITHOUT_PORT LOCAL_CLOSE_REASON LOCAL_DNS_SAN LOCAL_IP_SAN LOCAL_PORT
    LOCAL_URI_SAN PEER_CERT PEER_DNS_SAN PEER_IP_SAN PEER_ISSUER PEER_SUBJECT PEER_URI_SAN REMOTE_ADDRESS
    REMOTE_ADDRESS_WITHOUT_PORT REMOTE_PORT TLS_CIPHER TLS_GROUP TLS_SESSION_ID TLS_VERSION TRANSPORT_FAILURE_REASON
    WIRE_BYTES_RECEIVED WIRE_BYTES_SENT
"""
_OF_DOWNSTREAM = """
    CX_RTT DIRECT_LOCAL_ADDRESS DIRECT_LOCAL_ADDRESS_ENDPOINT_ID DIRECT_LOCAL_ADDRESS_WITHOUT_PORT DIRECT_LOCAL_PORT
    DIRECT_REMOTE_ADDRESS DIRECT_REMOTE_ADDRESS_WITHOUT_PORT DIRECT_REMOTE_PORT HANDSHAKE_DURATION
    LOCAL_ADDRESS_ENDPOINT_ID LOCAL_EMAIL_SAN LOCAL_OTHERNAME_SAN LOCAL_SUBJECT PEER_CHAIN_FINGERPRINTS_1
    PEER_CHAIN_FINGERPRINTS_256 PEER_CHAIN_SERIALS PEER_EMAIL_SAN PEER_FINGERPRINT_1 PEER_FINGERPRINT_256
    PEER_ISSUER_FINGERPRINT_256 PEER_ISSUER_SERIAL PEER_OTHERNAME_SAN PEER_SERIAL
"""
_OF_UPSTREAM = """
    CLUSTER CLUSTER_RAW CONNECTION_ID CONNECTION_IDS_ATTEMPTED CONNECTION_POOL_READY_DURATION HOST HOSTS_ATTEMPTED
    HOSTS_ATTEMPTED_WITHOUT_PORT HOST_NAME HOST_NAMES_ATTEMPTED HOST_NAMES_ATTEMPTED_WITHOUT_PORT HOST_NAME_WITHOUT_PORT
    PROTOCOL REMOTE_ADDRESS_ENDPOINT_ID REQUEST_ATTEMPT_COUNT SERVER_NAME
"""
_OTHERS = """
    ACCESS_LOG_TYPE BYTES_RECEIVED BYTES_RETRANSMITTED BYTES_SENT CONNECTION_ID CONNECTION_TERMINATION_DETAILS
    CUSTOM_FLAGS DURATION FILTER_CHAIN_NAME GRPC_STATUS GRPC_STATUS_NUMBER HOSTNAME LISTENER_NAME LOCAL_REPLY_BODY PATH
    PROTOCOL QUERY_PARAMS REQUESTED_SERVER_NAME REQUEST_DURATION REQUEST_HEADERS_BYTES REQUEST_TX_DURATION RESPONSE_CODE
    RESPONSE_CODE_DETAILS RESPONSE_DURATION RESPONSE_FLAGS RESPONSE_FLAGS_LONG RESPONSE_HEADERS_BYTES
    RESPONSE_TRAILERS_BYTES RESPONSE_TX_DURATION ROUNDTRIP_DURATION ROUTE_NAME ROUTE_RESOLUTION_COUNT
    ROUTE_RESOLUTION_TIME_US SPAN_ID STREAM_ID TLS_JA3_FINGERPRINT TLS_JA4_FINGERPRINT TRACE_ID UNIQUE_ID
    VIRTUAL_CLUSTER_NAME
"""
_TIMES = """
    START_TIME START_TIME_LOCAL EMIT_TIME EMIT_TIME_LOCAL DOWNSTREAM_PEER_CERT_V_START DOWNSTREAM_PEER_CERT_V_END
    UPSTREAM_PEER_CERT_V_START UPSTREAM_PEER_CERT_V_END
""".split()
PLAIN_OPERATORS = (
    *_names("DOWNSTREAM_", _OF_BOTH_SIDES + _OF_DOWNSTREAM),
    *_names("UPSTREAM_", _OF_BOTH_SIDES + _OF_UPSTREAM),
    *_OTHERS.split(),
    *_TIMES,
)

_HEADER = r":?[-.\w]+"
_KEY = r"[-./\w]+"
_KEYS = rf"{_KEY}(?::{_KEY})*"
_LENGTH = r"(?::[1-9][0-9]{0,5})?"
_TIME_FORMAT = r"(?![^)]*%[-_0^#]*[1-9]*[EO]?n)[ -(*-~]*"  # Envoy refuses `%n`, which is a new line.
_POINT_IN_TIME = r"(?:DS|US)_(?:RX|TX)_(?:BEG|END)"
# CEL is a language of its own. The attributes by themselves always parse.
_ATTRIBUTE = (
    r"(?:request|response|connection|upstream|source|destination|xds|metadata|filter_state)"
    r"(?:\.(?!(?:in|true|false|null)\b)[a-z_]+|\['[-./:\w]+'\]){0,8}"
)
_WITH_ARGUMENTS = (
    rf"(?:REQ|RESP|TRAILER|REQUEST_HEADER|RESPONSE_HEADER|RESPONSE_TRAILER)\({_HEADER}(?:\?{_HEADER})?\){_LENGTH}",
    rf"PATH(?:\((?:WQ|NQ)(?::(?:ORIG|PATH|ORIG_OR_PATH))?\))?{_LENGTH}",
    rf"(?:QUERY_PARAM\([-.\w]+\)|QUERY_PARAMS\((?:ORIG|DECODED)\)){_LENGTH}",
    rf"(?:DYNAMIC_METADATA\(|METADATA\((?:DYNAMIC|CLUSTER|ROUTE|UPSTREAM_HOST|LISTENER|VIRTUAL_HOST):){_KEYS}\){_LENGTH}",
    rf"(?:UPSTREAM|CLUSTER)_METADATA\({_KEYS}\)",
    rf"(?:UPSTREAM_)?FILTER_STATE\({_KEY}(?::(?:PLAIN|TYPED|FIELD:\w+))?\){_LENGTH}",
    rf"CEL\({_ATTRIBUTE}\){_LENGTH}",
    r"GRPC_STATUS\((?:CAMEL_STRING|SNAKE_STRING|NUMBER)\)",
    r"RESPONSE_CODE_DETAILS\(ALLOW_WHITESPACES\)",
    r"REQUESTED_SERVER_NAME\((?:SNI_ONLY|SNI_FIRST|HOST_FIRST)\)",
    r"DOWNSTREAM_(?:DIRECT_)?REMOTE_ADDRESS_WITHOUT_PORT\((?:[1-9]|[12][0-9]|3[0-2])\)",
    rf"COMMON_DURATION\({_POINT_IN_TIME}:{_POINT_IN_TIME}(?::[mun]s)?\)",
    rf"(?:{'|'.join(_TIMES)})\({_TIME_FORMAT}\)",
)
_IN_LOGS = (rf"ENVIRONMENT\(\w+\){_LENGTH}",)
_IN_HEADERS = (
    # Any team writes header values, and a gateway that they share may have secrets in its environment.
    rf"ENVIRONMENT\((?:HOSTNAME|POD_NAMESPACE)\){_LENGTH}",
    # Older spellings, which Envoy takes nowhere else.
    rf'(?:UPSTREAM|DYNAMIC)_METADATA\(\["{_KEY}"(?:, ?"{_KEY}")+\]\)',
    rf"PER_REQUEST_STATE\({_KEY}\)",
)


def _percent_signs(*operators: str) -> str:
    """Matches each use of `%`. The group has it if Envoy reads it: an operator, or `%%` for the sign itself."""
    return rf"(?a)(%%|%(?:{'|'.join(operators)})%)|%"


# `re` compiles these when they are first needed, which in most meshes is never.
_LOG_FORMAT = _percent_signs(*PLAIN_OPERATORS, *_WITH_ARGUMENTS, *_IN_LOGS)
_HEADER_FORMAT = _percent_signs(*PLAIN_OPERATORS, *_WITH_ARGUMENTS, *_IN_HEADERS)


def unreadable(text: str, is_header: bool) -> str:
    """The text from the first `%` that starts no listed operator. It is empty if there is none."""
    signs = re.finditer(_HEADER_FORMAT if is_header else _LOG_FORMAT, text) if "%" in text else ()
    return next((text[sign.start() :] for sign in signs if not sign[1]), "")


def header_format(value: str) -> str:
    """A header's value, in which each `%` that starts no listed operator stands for itself."""
    return re.sub(_HEADER_FORMAT, lambda sign: sign[1] or "%%", value) if "%" in value else value
