"""The Kubernetes API's conventions, for both clients: paths, media types, paging and errors. It does no I/O."""

import contextlib
import re
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]

JSON = "application/json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
MERGE = "application/merge-patch+json"  # Custom resources take no strategic merge.
APPLY = "application/apply-patch+yaml"
PAGE_BYTES = 16 * 2**20
MOST_RETRY_SECONDS = 60
OWNER_LABELS = {"app.kubernetes.io/part-of": "meshctl"}


def api_path(group: str, plural: str, namespace: str = "", name: str = "", version: str = "v1") -> str:
    """The path of an object or, without a name, of its collection. The core group is ""."""
    scope = ("namespaces", namespace) if namespace else ()
    parts = ("apis" if group else "api", group, version, *scope, plural, name)
    return "".join(f"/{quote(part, safe='')}" for part in parts if part)


class ApiError(Exception):
    """An answer of the API server that is not a success. `body` is its Status object, if it sent one.

    `retry_after` is set if the server asks for the same request again, after that many seconds.
    """

    def __init__(self, status: int, message: str, retry_after: int | None = None, body: Object | None = None) -> None:
        super().__init__(f"{status} {message}")
        self.status, self.retry_after, self.body = status, retry_after, body or {}

    @classmethod
    def of(cls, status: int, phrase: str | None, content: bytes | None, retry_after: str = "") -> "ApiError":
        body = json_object(content)
        # As in client-go, the header counts only with these statuses, and only as a number.
        asks_again = (status == 429 or status >= 500) and re.fullmatch("[0-9]{1,18}", retry_after)
        return cls(status, body.get("message", phrase or ""), int(retry_after) if asks_again else None, body)


def status_of(error: Exception) -> int:
    """The HTTP status behind a failed request, or 0 if there was no answer."""
    return error.status if isinstance(error, ApiError) else 0


def reason_of(error: Exception) -> str:
    """Why a request failed, for a log. A timeout has no text of its own."""
    return str(error) or type(error).__name__


def json_object(content: bytes | None) -> Object:
    """The body of a response, or an empty object if it is not one."""
    from controlplane.config.schema.limits import decode_json  # Not every command that imports this needs msgspec.

    with contextlib.suppress(ValueError):
        if isinstance(parsed := decode_json(content or b""), dict):
            return parsed
    return {}


class Pager:
    """The place in a list that is read page by page. `query` asks for the next page, and is empty after the last.

    The server limits a page only by its number of objects, and one object can have over a MiB. So a page that turns
    out to be too large is dropped, and asked for again with fewer.
    """

    def __init__(self, most_items: int, field_selector: str) -> None:
        self._most_items = most_items
        self.query = {"limit": str(most_items), "fieldSelector": field_selector}

    def drops(self, size: int) -> bool:
        """Whether to give up on a page of which this many bytes have come. If so, `query` asks for a smaller one."""
        limit = int(self.query["limit"])
        if is_too_large := size > PAGE_BYTES and limit > 1:
            self.query = self.query | {"limit": str(max(limit // 16, 1))}
        return is_too_large

    def take(self, page: Object, size: int) -> list[Object]:
        """Moves past this page of `size` bytes, and returns its items."""
        limit, token = int(self.query["limit"]), page["metadata"].get("continue")
        if size < PAGE_BYTES // 3:
            limit = min(2 * limit, self._most_items)
        self.query = self.query | {"continue": token, "limit": str(limit)} if token else {}
        return page.get("items") or []
