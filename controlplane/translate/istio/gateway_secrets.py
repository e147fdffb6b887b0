"""The certificates that a gateway serves. It gets only Secrets of its own namespace."""

from controlplane.config.diagnostics import Code, ObjectKey, Report
from controlplane.config.gateway import Credential, Gateway
from controlplane.incremental import Database, Index, query
from controlplane.model.secret import SecretContent
from controlplane.model.tls import ServerTls
from controlplane.translate.tables import PODS, SECRETS

_GATEWAY_PODS = Index(PODS, lambda pod: [(None, (pod.key.namespace, pod.labels))] if pod.is_gateway else [])


def server_tls(credential: Credential) -> ServerTls:
    name = f"kubernetes://{credential.secret}"
    roots = f"{name}/ca" if credential.is_mutual else ""
    return ServerTls(name, roots, credential.client_names, credential.min_version, credential.max_version)


def secrets_for(db: Database, namespace: str, credential: Credential) -> dict[str, SecretContent] | str:
    """What `server_tls` names, or why that cannot be had."""
    tls, key = server_tls(credential), ObjectKey("Secret", namespace, credential.secret)
    secret = db.get(SECRETS, key)
    if secret is None:
        return f"there is no {key}"
    if isinstance(secret.key_pair, str):
        return f"{key} cannot be used: {secret.key_pair}"
    if not credential.is_mutual:
        return {tls.certificate: secret.key_pair}
    separate = db.get(SECRETS, key._replace(name=f"{key.name}-cacert"))
    roots = separate.roots if separate and isinstance(secret.roots, str) else secret.roots
    if isinstance(roots, str):
        return f"{key} cannot verify clients: {roots}"
    return {tls.certificate: secret.key_pair, tls.client_roots: roots}


@query
def is_usable(db: Database, namespace: str, credential: Credential) -> bool:
    return not isinstance(secrets_for(db, namespace, credential), str)


def check_secrets(db: Database, gateway: Gateway, report: Report) -> None:
    secured = [(server.position, server.credential) for server in gateway.servers if server.credential]
    pods = db.find(_GATEWAY_PODS, None) if secured else []
    for namespace in sorted({namespace for namespace, labels in pods if gateway.selector <= labels}):
        for position, credential in secured:
            if isinstance(problem := secrets_for(db, namespace, credential), str):
                path = ("spec", "servers", position, "tls", "credentialName")
                hint = "the Secret belongs in the namespace of the gateway's pods"
                report.add(Code.MISSING_SECRET, path, f"{problem}; the server is left out", hint)
