"""Reading a kubeconfig as kubectl does. The client library is slow to import, so that waits until it is needed."""

import contextlib
import logging
import logging.handlers
import os
import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from controlplane.errors import UserError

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
