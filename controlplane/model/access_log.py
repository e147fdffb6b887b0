"""Where proxies record requests and connections, and in what form."""

from controlplane.model.value import Value


class AccessLog(Value, frozen=True):
    """`format` is one line of text, or with `is_json` a JSON object whose strings are formats."""

    format: str
    is_json: bool = False
    to_stderr: bool = False
