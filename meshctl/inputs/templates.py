"""The marks that other tools replace before a manifest reaches a cluster."""

import re

from controlplane.config.schema.documents import SyntaxProblem, read_documents

PLACEHOLDER = re.compile(
    r"""
      \$?\{\{.{1,500}?\}\}                          # Helm, Jinja, Argo CD, GitHub Actions
    | \$\{[A-Za-z_][^{}\n]{0,500}\}                 # Flux, envsubst, Terraform
    | \$\([A-Za-z_][-.\w]*\)                        # Kustomize's vars
    | \$[A-Z_][A-Z0-9_]+\b                          # envsubst
    | \#\{[A-Za-z_][-.\w]*\}\#?                     # Octopus, Azure Pipelines
    | \b__[A-Z][A-Z0-9_]*__ | @@\w+@@ | %%\w+%%     # sed
    | (?<!\?)(?<!\?P)(?<!>)<[A-Za-z][-.:/\#\w ]*>(?!.{0,200}</)  # To fill in by hand; not a regex's group, nor HTML
    """,
    re.VERBOSE | re.ASCII,
)
# These are not YAML at all where they stand.
_EXPRESSION = re.compile(rf"{PLACEHOLDER.pattern} | <%.{{1,500}}?%> | \{{[A-Za-z_][-.\w]*\}}", PLACEHOLDER.flags)
_STATEMENT = re.compile(r"(?m)^[ \t]*(\{\{|\{%|\{#|%\{|<%|\$\{).*")


def is_template(text: str, problem: SyntaxProblem) -> bool:
    """Whether the marks are why a text is not YAML. A manifest that merely holds some fails without them too."""
    bare = _EXPRESSION.sub("x", _STATEMENT.sub("", text))
    if bare == text:
        return False
    try:
        read_documents(bare.encode())
    except SyntaxProblem as other:
        return other.line != problem.line
    return True
