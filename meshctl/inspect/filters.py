from typing import NamedTuple


class Filters(NamedTuple):
    """The command's filter flags. None lets everything through."""

    port: int | None = None
    address: str | None = None
    type: str | None = None
    name: str | None = None
    fqdn: str | None = None
    subset: str | None = None
    direction: str | None = None
    cluster: str | None = None
    status: str | None = None
