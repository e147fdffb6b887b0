"""A check of the application that the proxy makes for the kubelet."""

from typing import Annotated, Literal

import msgspec

_HeaderName = Annotated[str, msgspec.Meta(pattern=r"\A[-!#$%&'*+.^_`|~0-9A-Za-z]+\Z")]
_HeaderValue = Annotated[str, msgspec.Meta(pattern=r"\A[^\x00-\x08\x0a-\x1f\x7f]*\Z")]


class AppProbe(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One check of the application. As JSON, it is the value of `meshctl proxy init --probe`."""

    at: Annotated[str, msgspec.Meta(pattern=r"\A/app-(health|lifecycle)(/[-a-z0-9]+)+\Z")]  # Its path on port 15021.
    kind: Literal["http", "https", "tcp", "grpc"]
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    path: Annotated[str, msgspec.Meta(pattern=r"\A/[!-~]*\Z")] = "/"
    headers: tuple[tuple[_HeaderName, _HeaderValue], ...] = ()
    service: str = ""
    timeout: Annotated[int, msgspec.Meta(ge=1, lt=2**31)] = 1  # For TCP and gRPC, in seconds.
