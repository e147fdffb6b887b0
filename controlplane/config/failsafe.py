"""The fallbacks for input that cannot be read, and for an object that a bug keeps meshctl from compiling."""

import contextlib
import enum
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from controlplane.config import keys
from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.istio.authorization_policy import AuthorizationPolicy, denying_all
from controlplane.config.istio.peer_authentication import PeerAuthentication
from controlplane.config.istio.policy_target import PolicyTarget
from controlplane.config.istio.request_authentication import DEFAULT_LOCATIONS, JwtRule, RequestAuthentication
from controlplane.config.kinds import KINDS, Kind, Parsed, kind_of
from controlplane.config.mesh import mesh_config
from controlplane.config.meta import Meta
from controlplane.config.parsing import parse_as
from controlplane.config.schema.spec import SLIP, likely_field
from controlplane.model.auth_policy import Issuer
from controlplane.model.names import Naming

Policy = AuthorizationPolicy | PeerAuthentication | RequestAuthentication

FAILS_CLOSED = "the policy fails closed"
KEEPS_LAST = "its last working version, if it had one, stays in force"
_TARGET_FIELDS = ("selector", "targetRef", "targetRefs")
_ENVELOPE = {"apiVersion", "kind", "metadata", "spec"}


def bug_report(key: keys.ObjectKey, doing: str, consequence: str) -> Diagnostic:
    message = f"a bug in meshctl raised while {doing} this object; {consequence}"
    return Diagnostic(Code.INTERNAL_ERROR, key, (), message, "please report it, with the traceback in the log")


def closed(policy: Policy) -> Policy:
    """The strictest policy of its kind for the same workloads."""
    if isinstance(policy, PeerAuthentication):
        return PeerAuthentication(policy.meta, policy.selector, "STRICT", is_unclear=True)
    if isinstance(policy, AuthorizationPolicy):
        return denying_all(policy.meta, policy.target, policy.is_dry_run or policy.action == "AUDIT")
    refusing = JwtRule(0, Issuer("", DEFAULT_LOCATIONS, is_required=True))
    return RequestAuthentication(policy.meta, policy.target, (refusing,))


def closed_widely(meta: Meta) -> Policy:
    """The strictest policy of its kind for every workload that a policy in its namespace can select."""
    everyone = PolicyTarget((frozenset(),), is_mesh_wide=meta.is_in_root, is_exact=False)
    if meta.key.is_a(keys.PEER_AUTHENTICATION):
        return closed(PeerAuthentication(meta, frozenset(), "STRICT"))
    if meta.key.is_a(keys.AUTHORIZATION_POLICY):
        return denying_all(meta, everyone, False)
    return closed(RequestAuthentication(meta, everyone, ()))


def unparsed(kind: Kind | None, raw: Any, unnamed: keys.ObjectKey) -> Parsed:
    """The fallback for an object whose parser has raised.

    A policy fails closed. Anything else has no value, and `DiscoveryFilter` keeps its last.
    """
    metadata = raw.get("metadata") if kind else None
    if kind is None or not isinstance(metadata, dict) or not metadata.get("name"):
        return Parsed(unnamed, None, (bug_report(unnamed, "parsing", KEEPS_LAST),))
    namespace = (metadata.get("namespace") or "default") if kind.is_namespaced else ""
    key = kind.group_kind.key(str(namespace), str(metadata["name"]))
    if not kind.is_security_policy:
        return Parsed(key, None, (bug_report(key, "parsing", KEEPS_LAST),))

    def fallback(naming: Naming) -> Policy:
        with contextlib.suppress(Exception):  # The bug may be in reading whom the policy is for.
            spec = {name: raw["spec"][name] for name in _TARGET_FIELDS if name in raw["spec"]}
            bare = parse_as(kind, {"metadata": metadata, "spec": spec})
            if bare.renamed and isinstance(policy := bare.renamed(naming), Policy):
                return closed(policy)
        return closed_widely(Meta("", key, naming))

    return Parsed(key, fallback(Naming()), (bug_report(key, "parsing", FAILS_CLOSED),), renamed=fallback)


def unrenamed(parsed: Parsed, naming: Naming) -> Parsed:
    """The fallback for an object whose parser has raised only under the mesh's own names."""
    if isinstance(parsed.value, Policy):
        value, consequence = closed_widely(replace(parsed.value.meta, naming=naming)), FAILS_CLOSED
    else:
        value, consequence = None, "it is left out"
    return parsed._replace(value=value, diagnostics=(bug_report(parsed.key, "parsing", consequence),))


class Unread(enum.Enum):
    """The value of a file's own `Parsed` while some of the file has never been read."""

    UNREAD = enum.auto()


def is_manifest(raw: object) -> bool:
    """Whether it looks like a Kubernetes object. Two fields are enough, so one that has lost a field still counts."""
    return isinstance(raw, dict) and len(raw.keys() & _ENVELOPE) > 1


def may_be_lost_policy(raw: object, parsed: Parsed) -> bool:
    """Whether it looks like an object of a restricting kind, but a mistake outside its spec hides which."""
    if not (isinstance(raw, dict) and is_manifest(raw)):
        return False
    metadata = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
    if not parsed.key.is_a(keys.DOCUMENT):
        is_misplaced = "namespace" not in metadata and _has_like("namespace", [*metadata, *raw])
        return kind_of(parsed.key).may_restrict and is_misplaced
    kind, group = raw.get("kind"), str(raw.get("apiVersion") or "").partition("/")[0]
    if _has_like(keys.SECURITY, [group]) or not (kind and isinstance(kind, str)):
        return _has_like(keys.SECURITY, [group]) or _may_be_settings(metadata, raw)
    if _has_like("ConfigMap", [kind]):
        return _may_be_settings(metadata, raw)
    restricting = [known.name for known in KINDS if known.may_restrict]
    # Other projects have kinds of these names too.
    return bool(likely_field(kind, restricting, SLIP)) and ("istio" in group or "." not in group)


def _may_be_settings(metadata: dict[str, object], raw: dict[str, object]) -> bool:
    data = raw.get("data")
    name = metadata.get("name")
    return name == mesh_config.NAME or (not name and isinstance(data, dict) and "mesh" in data)


def _has_like(name: str, written: Iterable[str]) -> bool:
    return likely_field(name, written, 0.8) is not None
