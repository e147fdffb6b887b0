"""Annotations that an Ingress carries for other controllers, and which of them restrict who is served."""

import re

_CONTROLLER = re.compile(
    r"(.+\.)?(ingress\.kubernetes\.io|haproxy\.(org|com)|haproxy-ingress\.github\.io|nginx\.(org|com)|konghq\.com"
    r"|projectcontour\.io|networking\.gke\.io|ingress\.(cilium\.io|pomerium\.io|citrix\.com|appscode\.com)"
    r"|ingress\.(bluemix\.net|cloud\.ibm\.com)|router\.openshift\.io|apisix\.apache\.org|f5\.com|higress\.io"
    r"|ngrok\.com|getambassador\.io|traefik\.(io|containo\.us))/.*"
    r"|zalando\.org/skipper-.*|kubernetes\.io/ingress\.(?!class$).*"
)
# These go by their words, since every controller spells them in its own way and adds more with each release.
_SOURCE_LISTS = r"(white|black|allow|deny|block)-?list|source-ranges?|src-ranges?"
_AUTHENTICATION = r"o?auth[nz2]?|authentication|authorization|jwt|oidc|sso"
_CLIENT_CERTIFICATES = r"auth-tls|client-(ca|crl|cert|certificate)|mutual|mtls|tls-options|ssl-profile|verify-client"
_FIREWALLS = r"waf(v2)?|modsecurity|owasp|app-protect|acl|csrf|(allow|block)-methods|allowed|conditions"
_NETWORKS = r"inbound-cidrs|security-groups?|scheme|private-ip|internal|entry-?points"
# What these hold or name cannot be judged.
_OPAQUE = (
    r"snippets?|middlewares?|plugins?|polic(y|ies)|modules|skipper-(filter|predicate|routes)"
    r"|(config|cr)-(backend|frontend|global|defaults|proxy|sections)|^config$"
)
_OF_WHOLE_HOST = rf"{_CLIENT_CERTIFICATES}|server-snippets?|frontend|global-config"
# These have one of the words above, and keep no client out.
_HARMLESS = r"limit|cors|(ssl|tls|negotiation|hash|lb|balancer)-policy|(upstream|backend|forwarded)-scheme|cache"
_OFF = {"", "false", "off", "none"}
_OPEN_VALUES = {
    r"scheme": {"internet-facing"},
    r"entry-?points": {"web", "websecure", "http", "https"},
    r"(white|allow)-?list|inbound-cidrs": {"0.0.0.0/0", "::/0"},
}


def _has(words: str, name: str) -> bool:
    return bool(re.search(rf"(^|-)({words})($|-)", re.sub(r"[._]", "-", name.rpartition("/")[2].lower())))


def is_of_another_controller(name: str) -> bool:
    return bool(_CONTROLLER.fullmatch(name))


def restricts_access(name: str, value: object) -> bool:
    """Whether the controller that it is for would keep some clients out, or might."""
    values = {each.strip() for each in str(value).lower().split(",")}
    if values <= _OFF or any(_has(words, name) and values <= allowed for words, allowed in _OPEN_VALUES.items()):
        return False
    if _has(_HARMLESS, name):
        return False
    if not is_of_another_controller(name):  # A controller can be given a prefix of its own.
        return _has(r"source-ranges?|auth-(url|secret|tls|type)|(server|configuration)-snippet", name)
    kinds = (_SOURCE_LISTS, _AUTHENTICATION, _CLIENT_CERTIFICATES, _FIREWALLS, _NETWORKS, _OPAQUE)
    # Pomerium serves nobody whom an annotation does not let in.
    is_pomeriums = name.startswith("ingress.pomerium.io/allow_any")
    return is_pomeriums or any(_has(words, name) for words in kinds)


def covers_whole_host(name: str) -> bool:
    """Whether a restriction holds for the paths that other Ingresses have on the same host too."""
    return _has(_OF_WHOLE_HOST, name)
