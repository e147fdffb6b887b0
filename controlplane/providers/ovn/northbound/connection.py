"""A replica of the northbound tables that concern load balancers, kept by the `ovs` library."""

import contextlib
import errno
import functools
import os
import socket
import time
from typing import TYPE_CHECKING, Any

from ovs import jsonrpc, poller
from ovs.db import idl
from ovs.db.idl import Idl, SchemaHelper, Transaction
from ovs.stream import Stream

from controlplane.model.names import url_host
from controlplane.model.ovn import OvnCredentials, OvnSettings, Problem
from controlplane.pem_file import PemFile

CONNECT_SECONDS = 3
GRACE_SECONDS = 5  # Long enough for an election.
COMMIT_SECONDS = 60
_NO_CONNECTION = (errno.ECONNREFUSED, errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)
_DATABASE = "OVN_Northbound"
_HOLDER = ["name", "load_balancer", "load_balancer_group"]
_COLUMNS = {
    "Load_Balancer": "name protocol vips selection_fields options external_ids health_check".split(),
    "Load_Balancer_Health_Check": ["vip"],
    "Load_Balancer_Group": ["name", "load_balancer"],
    "Logical_Switch": _HOLDER,
    "Logical_Router": [*_HOLDER, "options"],
}
_pem_file = functools.cache(PemFile)  # The library reads its files again for each connection.


class NorthboundError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.problem = Problem(reason, message)


def _resolved(remote: str) -> list[str]:
    """The library looks up no names."""
    method, _, place = remote.partition(":")
    if method == "unix":
        return [remote]
    host, _, port = place.rpartition(":")
    found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    return [f"{method}:{url_host(str(address[0]))}:{port}" for *_, address in found]


def _schema_at(remote: str) -> Any:
    deadline = time.monotonic() + CONNECT_SECONDS
    error, stream = Stream.open_block(Stream.open(remote), CONNECT_SECONDS * 1000)
    reply = None
    if not error:
        with contextlib.closing(jsonrpc.Connection(stream)) as rpc:
            error = rpc.send(jsonrpc.Message.create_request("get_schema", [_DATABASE]))
            while error in (0, errno.EAGAIN) and not reply:
                time.sleep(0.01)
                rpc.run()
                error, reply = rpc.recv() if time.monotonic() < deadline else (errno.ETIMEDOUT, None)
    if not reply:
        # TLS errors come as numbers of their own, which would read as unrelated errors of the system's.
        is_tls = remote.startswith("ssl:") and error not in _NO_CONNECTION
        raise OSError(0, "TLS failed" if is_tls else os.strerror(error) if error > 0 else "it hung up")
    if not reply.result:
        raise OSError(0, f"it does not serve {_DATABASE}")
    return reply.result


def _find_servers(northbound: tuple[str, ...]) -> tuple[list[str], Any]:
    """Every server's address, and the schema of the first that answers."""
    remotes, schema, faults = [], None, []
    for written in northbound:
        try:
            found = _resolved(written)
        except OSError as error:
            found = []
            faults.append(f"{written}: {error.strerror}")
        remotes += found
        for remote in found:
            try:
                schema = schema or _schema_at(remote)
            except OSError as error:
                faults.append(f"{written}: {error.strerror}")
    if schema is None:
        raise NorthboundError("Unreachable", f"no northbound database answers ({', '.join(dict.fromkeys(faults))})")
    return remotes, schema


class CachedRow:
    """A row as plain values. The library converts a column at every read, which would be most of a pass.

    An attribute for each column, with a reference as the `key` of its row. Changes are made to `row`.
    """

    def __init__(self, row: Any, columns: list[str]) -> None:
        self.row, self.key = row, row.uuid.int
        for name in columns:
            value = getattr(row, name)
            is_references = isinstance(value, list) and value and isinstance(value[0], idl.Row)
            setattr(self, name, [reference.uuid.int for reference in value] if is_references else value)

    if TYPE_CHECKING:

        def __getattr__(self, column: str) -> Any: ...


class NorthboundIdl(idl.Idl):  # type: ignore[misc]
    def __init__(self, remotes: list[str], schema: Any) -> None:
        super().__init__(",".join(remotes), schema)
        self._stored: dict[int, CachedRow] = {}

    def notify(self, event: str, row: Any, updates: Any = None) -> None:
        self._stored.pop(row.uuid.int, None)

    def rows(self, name: str) -> list[CachedRow]:
        """In an order that a restart does not change. Call it before a transaction has changed any."""
        table = self.tables[name]
        rows = {uuid.int: row for uuid, row in table.rows.items()}
        for key in rows.keys() - self._stored.keys():
            self._stored[key] = CachedRow(rows[key], list(table.columns))
        return [self._stored[key] for key in sorted(rows)]


class NorthboundConnection:
    """A connection to OVN's northbound database.

    The library follows a cluster's leader by itself. Where that takes too long, `NorthboundError` is raised.
    """

    def __init__(self, settings: OvnSettings, credentials: OvnCredentials | None) -> None:
        if credentials:
            Stream.ssl_set_private_key_file(_pem_file(credentials.key_pair.key))
            Stream.ssl_set_certificate_file(_pem_file(credentials.key_pair.chain))
            Stream.ssl_set_ca_cert_file(_pem_file(credentials.roots))
        remotes, schema = _find_servers(settings.northbound)
        helper = SchemaHelper(schema_json=schema)
        for table, columns in _COLUMNS.items():
            if not schema["tables"].get(table, {}).get("columns", {}).keys() >= set(columns):
                message = f"this OVN is too old: its table {table} lacks columns that are needed"
                raise NorthboundError("Unsupported", message)
            helper.register_columns(table, columns)
        self.idl = NorthboundIdl(remotes, helper)
        # Two writers with one owner would each remove the other's rows.
        self.idl.set_lock(f"meshctl_{settings.owner.replace('-', '_')}")
        self._owner, self._last_good = settings.owner, time.monotonic()
        self.is_outdated = False

    @property
    def _is_connected(self) -> bool:
        return bool(self.idl._session.is_connected())

    @property
    def is_current(self) -> bool:
        return self._is_connected and self.idl.state == Idl.IDL_S_MONITORING and bool(self.idl.has_lock)

    def receive(self) -> None:
        was_loaded = self.idl.state == Idl.IDL_S_MONITORING
        self.idl.run()
        # It is starting over, perhaps after an upgrade of OVN, and would keep the schema that it began with.
        self.is_outdated |= was_loaded and self.idl.state != Idl.IDL_S_MONITORING
        is_loading = self._is_connected and self.idl.state == Idl.IDL_S_DATA_MONITOR_COND_SINCE_REQUESTED
        if self.is_current or is_loading:
            self._last_good = time.monotonic()
        elif time.monotonic() > self._last_good + GRACE_SECONDS:
            if self._is_connected and self.idl.is_lock_contended:
                message = f"another control plane writes to the database as owner {self._owner}"
                raise NorthboundError("OwnerInUse", message)
            raise NorthboundError("Unreachable", "no northbound server answers as the database's leader")

    def wait(self, *descriptors: int) -> None:
        waiting = poller.Poller()
        self.idl.wait(waiting)
        for descriptor in descriptors:
            waiting.fd_wait(descriptor, poller.POLLIN)
        waiting.timer_wait(1000)
        waiting.block()

    def commit(self, transaction: Any) -> bool:
        """False if the database has changed meanwhile."""
        deadline = time.monotonic() + COMMIT_SECONDS
        while (status := transaction.commit()) == Transaction.INCOMPLETE:
            if time.monotonic() > deadline:
                raise NorthboundError("Unreachable", "the northbound database does not answer a transaction")
            self.wait()
            self.receive()
        if status == Transaction.ERROR:
            raise NorthboundError("Rejected", f"the northbound database refuses the rows: {transaction.get_error()}")
        return status in (Transaction.SUCCESS, Transaction.UNCHANGED)

    def close(self) -> None:
        self.idl.close()
