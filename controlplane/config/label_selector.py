"""Kubernetes' label selector, with its expressions."""

from typing import Annotated, Literal

from controlplane.config.diagnostics import Code, Report
from controlplane.config.schema.spec import REQUIRED, Spec
from controlplane.model.value import Labels, Value

NAME_LABEL = "kubernetes.io/metadata.name"  # Every namespace has it.


class _Expression(Spec, frozen=True):
    key: Annotated[str, REQUIRED] = ""
    operator: Annotated[Literal["In", "NotIn", "Exists", "DoesNotExist"], REQUIRED] = "Exists"
    values: tuple[str, ...] = ()


class SelectorSpec(Spec, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()


class _Requirement(Value, frozen=True):
    """A condition on one label. With no `values`, it is about the label having any."""

    key: str
    values: tuple[str, ...]
    is_negated: bool = False

    def holds(self, labels: dict[str, str]) -> bool:
        return (self.key in labels and (not self.values or labels[self.key] in self.values)) != self.is_negated


class LabelSelector(Value, frozen=True):
    requirements: tuple[_Requirement, ...] = ()

    @classmethod
    def of(cls, labels: dict[str, str]) -> "LabelSelector":
        return cls(tuple(_Requirement(key, (value,)) for key, value in labels.items()))

    @property
    def required_labels(self) -> Labels:
        """Those that everything it selects has."""
        exact = (each for each in self.requirements if len(each.values) == 1 and not each.is_negated)
        return frozenset((each.key, each.values[0]) for each in exact)

    @property
    def is_by_name(self) -> bool:
        """Whether a namespace's name is all that it looks at."""
        return all(requirement.key == NAME_LABEL for requirement in self.requirements)

    def selects(self, labels: Labels) -> bool:
        known = dict(labels)
        return all(requirement.holds(known) for requirement in self.requirements)


def label_selector(spec: SelectorSpec, report: Report, consequence: str) -> LabelSelector | None:
    if spec.ignored:
        message = f"the selector has a field that is not known; {consequence}"
        report.add(Code.INVALID_FIELD, spec.where, message, "a selector takes only matchLabels and matchExpressions")
        return None
    requirements = list(LabelSelector.of(spec.match_labels).requirements)
    for expression in spec.match_expressions:
        if bool(expression.values) != expression.operator.endswith("In"):
            message = f"In and NotIn need values, and the other operators take none; {consequence}"
            hint = "remove the values, or use In" if expression.values else "list some values, or use Exists"
            report.add(Code.INVALID_FIELD, expression.at("values"), message, hint)
            return None
        is_negated = expression.operator in ("NotIn", "DoesNotExist")
        requirements.append(_Requirement(expression.key, expression.values, is_negated))
    return LabelSelector(tuple(requirements))
