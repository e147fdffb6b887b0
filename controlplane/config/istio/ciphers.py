"""Cipher suites and curves. Envoy refuses a name that BoringSSL lacks, so only known names travel on."""

from controlplane.config.diagnostics import Code, FieldPath, Report
from controlplane.config.schema.spec import Invalid

_SUITES = (
    *(
        f"ECDHE-{key}-{cipher}"
        for cipher in ("AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305", "AES128-SHA", "AES256-SHA")
        for key in ("ECDSA", "RSA")
    ),
    *("AES128-GCM-SHA256", "AES256-GCM-SHA384", "AES128-SHA", "AES256-SHA", "DES-CBC3-SHA"),
)
CURVES = ("X25519MLKEM768", "X25519", "P-256", "P-384", "P-521")
_FAMILIES = {
    **{suite: (suite,) for suite in _SUITES},
    **{word: tuple(suite for suite in _SUITES if word in suite) for word in ("ECDHE", "ECDSA", "AES128", "AES256")},
    **dict.fromkeys(("SHA", "SHA1"), tuple(suite for suite in _SUITES if suite.endswith("-SHA"))),
    **dict.fromkeys(("RSA", "kRSA"), tuple(suite for suite in _SUITES if "ECDHE" not in suite)),
    "ALL": _SUITES[:-1],
    "3DES": _SUITES[-1:],
}


def cipher_suites(rules: tuple[str, ...], path: FieldPath, report: Report) -> tuple[str, ...]:
    """As in OpenSSL, `NAME` or `[A|B]` adds, `+NAME` moves last, `-NAME` removes, `!NAME` removes for good."""
    chosen: dict[str, None] = {}
    banned: set[str] = set()
    for rule in filter(None, (part for written in rules for part in written.split(":"))):
        operator = rule[0] if rule[0] in "+-!" else ""
        for name in rule.removeprefix(operator).strip("[]").split("|"):
            if name not in _FAMILIES:
                if operator in ("-", "!"):
                    raise Invalid(
                        f"{rule!r:.80} excludes cipher suites that meshctl cannot tell", "list those to allow"
                    )
                hint = "the suites of TLS 1.3 cannot be chosen" if name.startswith("TLS_") else ""
                report.add(Code.NO_EFFECT, path, f"Envoy has no cipher suite {name!r:.80}; it is ignored", hint)
            for suite in _FAMILIES.get(name, ()):
                was_chosen = suite in chosen
                if operator and was_chosen:
                    del chosen[suite]
                if not operator or (operator == "+" and was_chosen):
                    chosen[suite] = None
                if operator == "!":
                    banned.add(suite)
    allowed = tuple(suite for suite in chosen if suite not in banned)
    if any(rules) and not allowed:
        raise Invalid("this allows no cipher suite that Envoy has", f"use names such as {_SUITES[0]}")
    return allowed


def ecdh_curves(names: tuple[str, ...], path: FieldPath, report: Report) -> tuple[str, ...]:
    written = dict.fromkeys(filter(None, names))
    for name in written:
        if name not in CURVES:
            report.add(Code.NO_EFFECT, path, f"Envoy has no curve {name!r:.80}; it is ignored")
    allowed = tuple(name for name in written if name in CURVES)
    if written and not allowed:
        raise Invalid("this allows no curve that Envoy has", f"use any of {', '.join(CURVES)}")
    return allowed
