"""Where the API server is, and how to prove who we are to it.

A pod's service account, or a kubeconfig with a plain token, is read here. All else is left to the `kubernetes`
library, which takes 18 MiB and a fifth of a second to import.
"""

import contextlib
import functools
import logging
import logging.handlers
import os
import re
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

import yaml

from controlplane.errors import UserError
from controlplane.model.names import is_loopback, url_host

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Access(NamedTuple):
    """`headers` may read a file or run a program."""

    server: str
    tls: ssl.SSLContext
    headers: Callable[[], list[tuple[str, str]]]
    server_name: str | None = None
    proxy: str | None = None


def _bearer(token: str) -> list[tuple[str, str]]:
    return [("authorization", f"Bearer {token.strip()}")]


def _of_service_account() -> Access:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")

    def headers() -> list[tuple[str, str]]:
        return _bearer((SERVICE_ACCOUNT / "token").read_text())  # The kubelet replaces it before it expires.

    headers()
    return Access(f"https://{url_host(host)}:{port}", trusting(SERVICE_ACCOUNT / "ca.crt"), headers)


def _of_plain_kubeconfig(kubeconfig: str | None, context: str | None) -> Access | None:
    """None unless there is nothing to it but a server, the file of its roots, and a token."""
    try:
        [file] = kubeconfig_files(kubeconfig)
        if not file.is_file():  # A pipe can be read only once.
            return None
        content = yaml.safe_load(file.read_bytes())

        def entry(kind: str, name: str) -> dict[str, str]:
            [found] = (each[kind] for each in content[f"{kind}s"] if each["name"] == name)
            return dict(found)

        chosen = entry("context", context or content["current-context"])
        cluster, user = entry("cluster", chosen["cluster"]), entry("user", chosen["user"])
        if cluster.keys() != {"server", "certificate-authority"} or user.keys() != {"token"}:
            return None
        tls, headers = trusting(file.parent / cluster["certificate-authority"]), _bearer(user["token"])
        return Access(cluster["server"].rstrip("/"), tls, headers.copy)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        return None  # The library then says what is wrong.


def _by_library(kubeconfig: str | None, context: str | None, is_in_pod: bool) -> Access:
    from kubernetes import config
    from kubernetes.client.configuration import Configuration
    from kubernetes.client.rest import should_bypass_proxies

    if is_in_pod:
        try:
            config.load_incluster_config(configuration := Configuration())
        except config.ConfigException as error:
            raise OSError(error) from None
    else:
        configuration, _ = load_context(kubeconfig, context)
    server, tls = str(configuration.host).rstrip("/"), tls_context(configuration)
    proxy = None if should_bypass_proxies(server, configuration.no_proxy or "") else configuration.proxy
    return Access(server, tls, functools.partial(request_headers, configuration), configuration.tls_server_name, proxy)


def _may_need_proxy(server: str) -> bool:
    has_proxy = any(value for name, value in os.environ.items() if name.lower() in ("https_proxy", "http_proxy"))
    return has_proxy and not is_loopback(urlsplit(server).hostname or "")


def load_access(kubeconfig: str | None, context: str | None) -> Access:
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context or os.environ.get("KUBECONFIG"))
    try:
        plain = _of_service_account() if is_in_pod else _of_plain_kubeconfig(kubeconfig, context)
        return plain if plain and not _may_need_proxy(plain.server) else _by_library(kubeconfig, context, is_in_pod)
    except OSError as error:
        raise UserError(f"cannot load the credentials for Kubernetes: {error}") from None


if TYPE_CHECKING:
    from kubernetes.client import Configuration

_IMPERSONATION = "impersonation_headers"


def kubeconfig_files(explicit: str | None) -> list[Path]:
    """The files that kubectl would read, without those that are missing or empty."""
    files = [Path(name).expanduser() for name in _kubeconfig_names(explicit)]
    return [file for file in files if file.exists() and not (file.is_file() and file.stat().st_size == 0)]


def _kubeconfig_names(explicit: str | None) -> list[str]:
    if explicit:
        return [explicit]
    return [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name] or ["~/.kube/config"]


def load_context(kubeconfig: str | None, context: str | None) -> tuple["Configuration", str]:
    """The client's settings and the context's namespace."""
    import yaml
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, kube_config

    files = os.pathsep.join(map(str, kubeconfig_files(kubeconfig)))
    if not files:
        looked_at = " or ".join(_kubeconfig_names(kubeconfig))
        raise UserError(f"no kubeconfig at {looked_at}: name one with --kubeconfig or $KUBECONFIG")
    library: Any = kube_config
    configuration = Configuration()
    try:
        merged = library.KubeConfigMerger(files)
        # The library would take the last file's current context. kubectl takes the first.
        current = (content.get("current-context") for content in merged.config_files.values())
        context = context or next(filter(None, current), None)
        names = [each["name"] for each in merged.config.value["contexts"]]
        if context not in names:
            problem = f"no context {context!r}" if context else "no current context"
            raise UserError(f"kubeconfig {files} has {problem}; its contexts are: {', '.join(names) or 'none'}")
        loader = library.KubeConfigLoader(
            merged.config, context, config_base_path=None, config_persister=merged.save_changes
        )
        with _credential_errors():
            loader.load_and_set(configuration)
        user = loader.current_context["context"].get("user")
        entries = (each.value.get("user") for each in merged.config.value.get("users") or () if each["name"] == user)
        vars(configuration)[_IMPERSONATION] = _impersonation(next(filter(None, entries), {}))
    except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
        # The library quotes the whole entry at fault, which may hold a token or a key.
        reason = re.sub(r"/\{.*\}", "", " ".join(str(error).split()))
        raise UserError(f"cannot use kubeconfig {files}: {reason}") from None
    except (AttributeError, LookupError, TypeError):
        raise UserError(f"{files} is not a kubeconfig") from None
    if not hasattr(loader, "host"):
        raise UserError(f"context {context!r} of kubeconfig {files} names no server")
    # As for kubectl, HTTPS_PROXY does not apply to a cluster on this machine.
    host = urlsplit(configuration.host).hostname or ""
    if not hasattr(loader, "proxy") and (host in ("localhost", "::1") or host.startswith("127.")):
        configuration.no_proxy = host
    return configuration, loader.current_context["context"].get("namespace") or "default"


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    """The library ignores these fields, and would act with the user's own, wider rights."""
    fields = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
    headers = [(header, user[name]) for name, header in fields.items() if user.get(name)]
    lists = {"Impersonate-Group": user.get("as-groups")}
    lists |= {
        f"Impersonate-Extra-{quote(key, safe='')}": each for key, each in (user.get("as-user-extra") or {}).items()
    }
    if not all(isinstance(each or [], list) for each in lists.values()):
        raise ValueError("as-groups and each entry of as-user-extra must be lists")
    headers += [(header, value) for header, values in lists.items() for value in values or ()]
    if not all(isinstance(value, str) and value.isprintable() and value.strip() for _, value in headers):
        raise ValueError("as, as-uid, as-groups and as-user-extra must hold names")
    return headers


def trusting(roots: str | Path | None) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=roots)
    # Python 3.13 turns this on, and many clusters' own CAs do not pass it.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return tls


def tls_context(configuration: "Configuration") -> ssl.SSLContext:
    tls = trusting(configuration.ssl_ca_cert)
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls


def request_headers(configuration: "Configuration") -> list[tuple[str, str]]:
    """Who one request is from. This renews an expired token, which can mean running a program."""
    with _credential_errors():
        token = configuration.get_api_key_with_prefix("BearerToken")
    return [*([("authorization", token.strip())] if token else []), *vars(configuration).get(_IMPERSONATION, ())]


@contextlib.contextmanager
def _credential_errors() -> Iterator[None]:
    """When a credential plugin fails, the library logs that and carries on without credentials."""
    handler = logging.handlers.BufferingHandler(capacity=100)
    handler.addFilter(lambda record: record.name == "root" and record.levelno >= logging.ERROR)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
    if handler.buffer:
        raise UserError(f"the kubeconfig's credential plugin failed: {handler.buffer[0].getMessage()}")
