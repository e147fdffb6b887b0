"""Where proxies send their spans."""

from controlplane.model.value import Nanoseconds, Value


class Tracing(Value, frozen=True):
    """OpenTelemetry over gRPC, or with a `path` over HTTP. `cluster` is the one by which proxies reach the host."""

    host: str
    port: int
    path: str
    timeout: Nanoseconds
    headers: tuple[tuple[str, str], ...]
    max_tag_length: int | None
    percent: float = 1.0
    cluster: str = ""
