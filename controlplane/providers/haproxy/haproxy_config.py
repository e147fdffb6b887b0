"""Routing as HAProxy's files. Hosts and paths are never in the config itself, only in maps and lists that it loads."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from controlplane.model.balancer import one_label_match
from controlplane.providers.haproxy.plan import HaproxyBackend, HaproxyCertificate, HaproxyRoute, Routing

CONFIG = "haproxy.cfg"
SOCKET = "runtime.sock"
JAIL = "empty"
_LONGEST_LINE = 16_000  # It reads a map through the same 16 KiB buffer as a request, so no request has such a path.
_ENDS = {"exact": "$", "segments": "(/|$)", "prefix": ""}
_UNAVAILABLE, _NOT_FOUND = "unavailable", "not_found"  # A Service's backend has a colon in its name.

_TEMPLATE = """\
global
  stats socket unix@{folder}/{socket} mode 600 level admin
  nbthread {threads}
  fd-hard-limit 65536
  hard-stop-after 1h
  ssl-default-bind-options ssl-min-ver TLSv1.2
  expose-experimental-directives
{confinement}
defaults
  mode http
  balance roundrobin
  # Or a reload would close a connection just as its client sends on it.
  option idle-close-on-response
  option redispatch 1
  retries 2
  retry-on conn-failure empty-response
  timeout connect 2s
  timeout http-request 30s
  timeout http-keep-alive 1m
  timeout client 1h
  timeout server 1h

frontend ingress
  # `transparent` lets the standby bind an address that it does not hold.
  bind {address}:80 transparent
{secure_bind}
  # An endpoint may be this very address.
  http-request return status 508 if {{ req.hdr(cdn-loop) -m str meshctl-{address} }}
  http-request add-header cdn-loop meshctl-{address}
  http-request set-var(txn.query) query
  http-request normalize-uri percent-decode-unreserved
  # It may be signed, so it stays as it came.
  http-request set-query %[var(txn.query)] if {{ var(txn.query) -m len gt 0 }}
  http-request normalize-uri path-strip-dot
  http-request normalize-uri path-strip-dotdot full
  http-request set-header x-forwarded-for %[src]
  http-request set-header x-forwarded-proto %[ssl_fc,iif(https,http)]
  http-request del-header x-forwarded-client-cert
  http-request set-var(txn.name) 'req.fhdr(host),lower,regsub("[.]?(:[0-9]*)?$","")'
  http-request set-var(txn.host) var(txn.name),map_str({folder}/hosts.map)
  http-request set-var(txn.host,ifnotset) 'var(txn.name),regsub("^[^.]+[.]","*."),map_str({folder}/hosts.map)'
  http-request set-var(txn.host,ifnotset) str(any)
  http-request set-var(txn.path) path
  use_backend %[var(txn.host),concat(:,txn.path),map_reg({folder}/routes.map,{fallback})]
  default_backend {not_found}

backend {not_found}
  http-request return status 404

backend {unavailable}
  http-request return status 503
"""


class Worker(NamedTuple):
    """How HAProxy's process that faces clients is confined. With a `user`, it drops to that, and sees no files."""

    threads: int
    user: int | None


def server_options(backend: HaproxyBackend) -> str:
    return " proto h2" if backend.is_http2 else ""


def files(routing: Routing, address: str, folder: str, worker: Worker) -> dict[str, bytes]:
    """By name. `folder` is where they will be, seen from HAProxy's working directory."""
    rules = routing.rules
    numbers = {host: str(number) for number, host in enumerate(rules.hosts) if host}
    # HAProxy's complaints name the file, so the file names the Secret.
    identities = {f"{n}-{identity.secret[:64]}.pem": identity for n, identity in enumerate(rules.identities)}
    has_default = any(not identity.hosts for identity in rules.identities)
    secure = f"  bind {address}:443 transparent ssl crt-list {folder}/certificates.list alpn h2,http/1.1"
    config = _TEMPLATE.format(
        folder=folder,
        socket=SOCKET,
        threads=worker.threads,
        confinement=f"  uid {worker.user}\n  gid {worker.user}\n  chroot {JAIL}\n" if worker.user else "",
        address=address,
        secure_bind=secure + ("" if has_default else " strict-sni") if rules.identities else "",
        fallback=_NOT_FOUND if rules.fallback is None else rules.fallback or _UNAVAILABLE,
        not_found=_NOT_FOUND,
        unavailable=_UNAVAILABLE,
    )
    # HAProxy refuses a request whose path is not ASCII.
    routes = (_route(route, numbers.get(route.host, "any")) for route in rules.routes if route.path.text.isascii())
    lines = {
        CONFIG: [config, *_backends(routing)],
        "hosts.map": [f"{host} {number}" for host, number in numbers.items()],
        "routes.map": [line for line in routes if len(line) < _LONGEST_LINE],
        "certificates.list": [f"{folder}/{name}" for name in _certificates(identities)],
    }
    keys = {name: identity.key_pair.chain + identity.key_pair.key for name, identity in identities.items()}
    return keys | {name: "".join(f"{line}\n" for line in content).encode() for name, content in lines.items()}


def _route(route: HaproxyRoute, host: str) -> str:
    literal = re.sub(r"[^A-Za-z0-9/%]", lambda found: f"\\x{ord(found[0]):02x}", route.path.text)
    return f"^{host}:{literal}{_ENDS[route.path.kind]} {route.backend or _UNAVAILABLE}"


def _backends(routing: Routing) -> Iterator[str]:
    for backend in routing.rules.backends:
        yield f"backend {backend.name}"
        yield "  http-request disable-l7-retry unless METH_GET"  # The server may have acted on it.
        servers = (server for name, server in routing.servers if name == backend.name)
        yield from (f"  server {server} {server}{server_options(backend)}" for server in servers)


def _certificates(identities: dict[str, HaproxyCertificate]) -> Iterator[str]:
    """The first line is for names that have no other. The first identity to name a host has it."""
    yield from [f"{name} !*" for name, identity in identities.items() if not identity.hosts][:1]
    owners = {host: name for name, identity in reversed(identities.items()) for host in identity.hosts}
    for host, name in owners.items():
        # Or HAProxy would prefer a wildcard's ECDSA key to the RSA key of the very name.
        others = [
            f"!{other}" for other in owners if host[0] == "*" and other != host and one_label_match(other, [host])
        ]
        yield " ".join((name, host, *others))
