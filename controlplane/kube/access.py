"""Where the API server is, and how to prove who we are to it: a pod's service account, or a kubeconfig.

The `kubernetes` library reads kubeconfigs. It is large and slow to import, so a pod does without it.
"""

import contextlib
import logging
import logging.handlers
import os
import re
import ssl
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

from controlplane.errors import UserError
from controlplane.kube.proxy import ProxyUrl

if TYPE_CHECKING:
    from kubernetes.client import Configuration

Headers = list[tuple[str, str]]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Access(NamedTuple):
    """An API server and our credentials for it. Call `headers` for each request: it may read a file or run a plugin."""

    server: str
    tls: ssl.SSLContext
    headers: Callable[[], Headers]
    server_name: str | None = None
    proxy: ProxyUrl | None = None
    namespace: str = "default"  # That of a kubeconfig's context.


def load_access(kubeconfig: str | None, context: str | None) -> Access:
    """The pod's service account, unless this is no pod or a kubeconfig is named."""
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not (kubeconfig or context or os.environ.get("KUBECONFIG"))
    return _load_service_account() if is_in_pod else load_kubeconfig(kubeconfig, context)


@contextlib.contextmanager
def _reading_credentials() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot load the credentials for Kubernetes: {error}") from None


@_reading_credentials()
def _load_service_account() -> Access:
    from controlplane.model.names import is_loopback, url_host  # It imports msgspec, which some commands do not need.

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server, proxy = f"https://{url_host(host)}:{port}", None

    def headers() -> Headers:
        token = (SERVICE_ACCOUNT / "token").read_text()  # The kubelet replaces it before it expires.
        return [("authorization", f"Bearer {token.strip()}")]

    headers()
    has_proxy = any(value for name, value in os.environ.items() if name.lower() in ("https_proxy", "http_proxy"))
    if has_proxy and not is_loopback(host):  # The standard library does not know NO_PROXY's address ranges.
        from kubernetes.client import Configuration

        proxy = _proxy(Configuration(host=server))
    return Access(server, _tls_context(SERVICE_ACCOUNT / "ca.crt"), headers, proxy=proxy)


def kubeconfig_files(explicit: str | None) -> list[Path]:
    """The files that kubectl would read, without those that are missing or empty."""
    files = [Path(name).expanduser() for name in _kubeconfig_names(explicit)]
    return [file for file in files if file.exists() and not (file.is_file() and file.stat().st_size == 0)]


def _kubeconfig_names(explicit: str | None) -> list[str]:
    if explicit:
        return [explicit]
    return [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name] or ["~/.kube/config"]


@_reading_credentials()
def load_kubeconfig(kubeconfig: str | None, context: str | None) -> Access:
    """A context of the kubeconfig, read as kubectl reads it."""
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
        names = [entry["name"] for entry in merged.config.value["contexts"]]
        if context not in names:
            problem = f"no context {context!r}" if context else "no current context"
            raise UserError(f"kubeconfig {files} has {problem}; its contexts are: {', '.join(names) or 'none'}")
        loader = library.KubeConfigLoader(
            merged.config, context, config_base_path=None, config_persister=merged.save_changes
        )
        with _plugin_errors():
            loader.load_and_set(configuration)
        user = loader.current_context["context"].get("user")
        users = merged.config.value.get("users") or ()
        entries = (entry.value.get("user") for entry in users if entry["name"] == user)
        impersonation = _impersonation(next(filter(None, entries), {}))
    except (ConfigException, yaml.YAMLError, OSError, ValueError) as error:
        # The library quotes the whole entry at fault, which may hold a token or a key.
        reason = re.sub(r"/\{.*\}", "", " ".join(str(error).split()))
        raise UserError(f"cannot use kubeconfig {files}: {reason}") from None
    except (AttributeError, LookupError, TypeError):
        raise UserError(f"{files} is not a kubeconfig") from None
    if not hasattr(loader, "host"):
        raise UserError(f"context {context!r} of kubeconfig {files} names no server")
    # As for kubectl, NO_PROXY does not apply to a proxy-url, nor HTTPS_PROXY to a cluster on this machine.
    host = urlsplit(configuration.host).hostname or ""
    if getattr(loader, "proxy", None):
        configuration.no_proxy = ""
    elif host in ("localhost", "::1") or host.startswith("127."):
        configuration.no_proxy = host
    tls = _tls_context(configuration.ssl_ca_cert)
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    def headers() -> Headers:
        with _plugin_errors():  # The library renews a token that has expired.
            token = configuration.get_api_key_with_prefix("BearerToken")
        return [("authorization", token.strip()), *impersonation] if token else impersonation

    server, namespace = configuration.host.rstrip("/"), loader.current_context["context"].get("namespace") or "default"
    return Access(server, tls, headers, configuration.tls_server_name, _proxy(configuration), namespace)


def _proxy(configuration: "Configuration") -> ProxyUrl | None:
    from kubernetes.client.rest import should_bypass_proxies

    if not configuration.proxy or should_bypass_proxies(configuration.host, configuration.no_proxy or ""):
        return None
    return ProxyUrl.parse(str(configuration.proxy))


def _impersonation(user: dict[str, Any]) -> Headers:
    """The library ignores these fields, and would act with the user's own, wider rights."""
    fields = {"as": "Impersonate-User", "as-uid": "Impersonate-Uid"}
    headers = [(header, user[name]) for name, header in fields.items() if user.get(name)]
    lists = {"Impersonate-Group": user.get("as-groups")}
    for key, names in (user.get("as-user-extra") or {}).items():
        lists[f"Impersonate-Extra-{quote(key, safe='')}"] = names
    if not all(isinstance(names or [], list) for names in lists.values()):
        raise ValueError("as-groups and each entry of as-user-extra must be lists")
    headers += [(header, value) for header, values in lists.items() for value in values or ()]
    if not all(isinstance(value, str) and value.isprintable() and value.strip() for _, value in headers):
        raise ValueError("as, as-uid, as-groups and as-user-extra must hold names")
    return headers


def _tls_context(ca_bundle: str | Path | None) -> ssl.SSLContext:
    """Verifies as kubectl does, whatever this Python's defaults are."""
    tls = ssl.create_default_context(cafile=ca_bundle)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # It refuses a CA with no key identifiers, as older clusters have.
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The bundle may hold an intermediate, and not its root.
    tls.hostname_checks_common_name = False  # Only a certificate's SANs count.
    return tls


@contextlib.contextmanager
def _plugin_errors() -> Iterator[None]:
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
