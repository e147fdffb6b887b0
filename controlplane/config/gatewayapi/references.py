"""How one object of the Gateway API names another, and what can be wrong with that."""

from typing import Annotated, NamedTuple

from controlplane.config.diagnostics import Diagnostic, FieldPath
from controlplane.config.keys import GATEWAY_API, GroupKind, ObjectKey
from controlplane.config.schema.scalars import DnsLabel, Port, host_pattern, matching
from controlplane.config.schema.spec import NARROWS, REQUIRED, Invalid, Scalar, Spec
from controlplane.model.names import is_address, is_valid_sni
from controlplane.model.value import Value

Group = Annotated[str, matching(r"[-.a-z0-9]{0,253}", "an API group")]
KindName = Annotated[str, matching(r"[A-Za-z][-A-Za-z0-9]{0,62}", "a kind")]
Name = Annotated[str, matching(r"[!-~]{1,253}", "an object's name")]
SectionName = Annotated[str, matching(r"[a-z0-9][-.a-z0-9]{0,252}", "a name of lower-case letters, digits and hyphens")]


def _hostname(text: str) -> str:
    host = host_pattern(text)
    if host == "*" or not is_valid_sni(host) or is_address(host):
        hint = "write a name such as shop.example.com or *.example.com, or leave it out for every host"
        raise Invalid(f"{text!r:.80} is not a host name of the Gateway API", hint)
    return host


Hostname = Annotated[str, Scalar("string", _hostname, "a name such as shop.example.com or *.example.com")]


class Fault(NamedTuple):
    """A problem, with the reason that the specification gives it in a condition."""

    reason: str
    diagnostic: Diagnostic


class Reference(NamedTuple):
    """An object that is named at `path`."""

    path: FieldPath
    key: ObjectKey


class ReferenceSpec(Spec, frozen=True):
    group: Group = ""
    kind: KindName = ""
    name: Annotated[Name, REQUIRED] = ""
    namespace: Annotated[DnsLabel, NARROWS] = ""

    def reference(self, kind: str, namespace: str) -> Reference:
        """With the kind and the namespace that apply where none is written. A broken one names nothing that exists."""
        group = "" if self.group == "core" else self.group
        name = "" if self.broken else self.name
        return Reference(self.where, GroupKind(group, self.kind or kind).key(self.namespace or namespace, name))


class ParentReferenceSpec(Spec, frozen=True):
    group: Group = GATEWAY_API
    kind: KindName = "Gateway"
    name: Annotated[Name, REQUIRED] = ""
    namespace: Annotated[DnsLabel, NARROWS] = ""
    section_name: Annotated[SectionName, NARROWS] = ""
    port: Annotated[Port, NARROWS] = 0


class ParentReference(Value, frozen=True):
    """A parent as it is written, which is how a status must name it."""

    group: str
    kind: str
    name: str
    namespace: str = ""
    section_name: str = ""
    port: int = 0

    @classmethod
    def of(cls, spec: ParentReferenceSpec) -> "ParentReference":
        return cls(spec.group, spec.kind, spec.name, spec.namespace, spec.section_name, spec.port)

    def key(self, own_namespace: str) -> ObjectKey:
        group = "" if self.group == "core" else self.group
        return GroupKind(group, self.kind).key(self.namespace or own_namespace, self.name)

    def as_json(self) -> dict[str, object]:
        optional = {"namespace": self.namespace, "sectionName": self.section_name, "port": self.port}
        written = {name: value for name, value in optional.items() if value}
        return {"group": self.group, "kind": self.kind, "name": self.name, **written}
