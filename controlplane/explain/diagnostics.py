"""What the checks find in one object, without running them on all."""

from controlplane.config.diagnostics import Diagnostic
from controlplane.config.keys import ObjectKey
from controlplane.incremental import Database
from controlplane.translate.checks import findings, has_checks
from controlplane.translate.checks.no_proxy import is_about_whole_policy, only_on_istios_gateways


def diagnostics_of(db: Database, key: ObjectKey) -> tuple[Diagnostic, ...]:
    """Those that depend on other objects too. The parser's own are not among them."""
    return findings(db, key) if has_checks(key) else ()


def voids_policy(db: Database, diagnostic: Diagnostic) -> bool:
    """Whether a `NoProxy` diagnostic means that nothing enforces its policy, or that a gateway is left open."""
    opens_gateway = (diagnostic.message, diagnostic.hint) in only_on_istios_gateways(db).get(diagnostic.subject, ())
    return opens_gateway or is_about_whole_policy(diagnostic)
