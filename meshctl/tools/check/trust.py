"""The root certificate, and those who must have it."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cryptography import x509

from meshctl import defaults
from meshctl.install.objects import WEBHOOK_KINDS, Ref, list_all
from meshctl.kube import Cluster
from meshctl.output.words import some
from meshctl.tools.check.findings import CheckResult, failure, ok, warning

_NOTICE = timedelta(days=30)


def root_certificate(cluster: Cluster, namespace: str) -> Iterator[CheckResult]:
    published = {
        each["metadata"]["namespace"]: _certificates(each.get("data", {}).get(defaults.ROOT_KEY, "").encode())
        for each in list_all(cluster, "ConfigMap", fieldSelector=f"metadata.name={defaults.ROOT_CONFIG_MAP}")
    }
    hint = f"the control plane's leader writes it: see `kubectl -n {namespace} logs -l app.kubernetes.io/name=meshctl`"
    if not (roots := published.get(namespace)):
        yield failure(f"ConfigMap {namespace}/{defaults.ROOT_CONFIG_MAP} holds no root certificate", hint)
        return
    yield _expiry(roots)

    if different := [name for name, each in published.items() if each != roots]:
        yield failure(f"ConfigMap {defaults.ROOT_CONFIG_MAP} holds other roots in {some(different)}", hint)
    configurations = filter(None, (Ref(kind, defaults.NAME).find(cluster) for kind in WEBHOOK_KINDS))
    webhooks = (each for configuration in configurations for each in configuration.get("webhooks", ()))
    if any(_certificates(base64.b64decode(each["clientConfig"].get("caBundle", ""))) != roots for each in webhooks):
        yield failure("the webhook's caBundle is not the root certificate", hint)


def _expiry(roots: set[x509.Certificate]) -> CheckResult:
    """While a root is being replaced, the bundle holds both. The old one's end is the one that can surprise."""
    expiry, now = min(root.not_valid_after_utc for root in roots), datetime.now(UTC)
    hint = "replace the root, as docs/operations/security.md describes"
    if max(root.not_valid_after_utc for root in roots) <= now:
        return failure(f"the root certificate expired on {expiry:%Y-%m-%d}", hint)
    if expiry - now < _NOTICE:
        return warning(f"a root certificate is valid only until {expiry:%Y-%m-%d}", hint)
    return ok(f"the root certificate is valid until {expiry:%Y-%m-%d}")


def _certificates(pem: bytes) -> set[x509.Certificate]:
    try:
        return set(x509.load_pem_x509_certificates(pem))
    except ValueError:
        return set()
