"""Short ways to write authorization policies and the mesh's settings, and to check tables of verdicts."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import yaml

from controlplane.model.proxy import Proxy
from controlplane.render.parts import fragments
from controlplane.translate.proxies.auth_policy import auth_policy_of
from tests.support.components import eventually
from tests.support.objects import manifest, security


def policy(name, *rules, app="ratings", dry_run=None, **spec):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    result = security("AuthorizationPolicy", name, **{**selector, "rules": list(rules), **spec})
    if dry_run is not None:
        result["metadata"]["annotations"] = {"istio.io/dry-run": dry_run}
    return result


def rule(source=None, when=None, **operation):
    """`when` is a key and its values, or a whole condition."""
    condition = {"key": when[0], "values": list(when[1:])} if isinstance(when, tuple) else when
    parts = {"from": source and [{"source": source}], "to": operation and [{"operation": operation}]}
    return {name: part for name, part in (parts | {"when": condition and [condition]}).items() if part}


def authentication(name, *rules, app="ratings", **spec):
    selector = {"matchLabels": {"app": app}}
    return security("RequestAuthentication", name, **{"selector": selector, "jwtRules": list(rules), **spec})


def mesh_settings(namespace="istio-system", files=None, **settings):
    return manifest("v1", "ConfigMap", "meshctl", namespace, data={"mesh": yaml.safe_dump(settings), **(files or {})})


def guard_of(compiled, namespace="book", labels=None):
    return auth_policy_of(
        compiled.compiler.db, Proxy("a", namespace, (), labels=frozenset((labels or {"app": "ratings"}).items()))
    )


def decoded(kind, parts):
    return kind.FromString(b"".join(fragment.content for fragment in fragments(parts)))


def settles(observe, expected):
    """Wait until `observe(case)` gives what the table expects for every case."""

    def check():
        with ThreadPoolExecutor(12) as pool:
            seen = dict(zip(expected, pool.map(observe, expected), strict=True))
        wrong = {case: (seen[case], wanted) for case, wanted in expected.items() if seen[case] != wanted}
        assert not wrong, f"(seen, expected): {wrong}"
        return True

    eventually(check)


def hears_greeting(client, host, port):
    """Whether a server that speaks first is heard by a client that says nothing."""
    try:
        return bool(client.greeting(host, port))
    except ConnectionResetError:
        return False


@contextlib.contextmanager
def listening(workload, handlers, tls=None):
    """Serve more ports in a pod of a mesh that other tests share."""
    before = len(workload.servers)
    try:
        for port, handler in handlers.items():
            workload.listen(port, handler, tls=tls)
        yield
    finally:
        while len(workload.servers) > before:
            workload.servers.pop().stop()
