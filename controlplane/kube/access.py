"""Where the API server is, and how to prove who we are to it.

A pod's service account, or a kubeconfig with a plain token, is read here. All else is left to the `kubernetes`
library, which takes 18 MiB and a fifth of a second to import.
"""

import functools
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from controlplane.errors import UserError
from controlplane.kube.kubeconfig import kubeconfig_files, load_context, request_headers, tls_context, trusting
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
