"""Text that holds a YAML map: an entry of the settings' ConfigMap, or an annotation."""

from typing import Any

from controlplane.config.schema.documents import SyntaxProblem, read_documents
from controlplane.config.schema.spec import Invalid, Scalar


def _read(text: str) -> dict[str, Any]:
    try:
        documents = read_documents(text.encode())
    except SyntaxProblem as problem:
        raise Invalid(f"line {problem.line} of the text: {problem}", "correct the YAML at that line") from None
    if len(documents) > 1 or not all(isinstance(document.content, dict) for document in documents):
        raise Invalid("the text is not one YAML map", "write one setting on each line, as NAME: VALUE")
    return documents[0].content if documents else {}


YAML_MAP = Scalar("string", _read)
