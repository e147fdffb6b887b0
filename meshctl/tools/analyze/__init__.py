"""`meshctl analyze`: the diagnostics that the input proves, and what a move from Istio would lose."""

from meshctl.tools.analyze.analysis import analyze
from meshctl.tools.analyze.findings import (
    Finding,
    as_document,
    finding_document,
    finding_lines,
    findings_among,
    text_lines,
)

__all__ = ["Finding", "analyze", "as_document", "finding_document", "finding_lines", "findings_among", "text_lines"]
