"""Has kustomize build kustomizations, and finds where each object that it prints is written.

It is given a copy of the kustomizations, with links to their files. The copy lacks what must not be downloaded or run,
and asks for the annotation that names each object's file.
"""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from controlplane.config.keys import GATEWAY_API
from controlplane.config.kinds import KINDS, Parsed
from controlplane.config.schema.documents import Document, SyntaxProblem
from controlplane.sources.file_set import document_key, invalid_file
from meshctl.errors import CommandError
from meshctl.inputs.built_lines import built_origin
from meshctl.inputs.kustomizations import Kustomization, Kustomizations
from meshctl.inputs.raw import Object, at, group_and_kind, list_at, map_at, text_at, with_fields
from meshctl.inputs.reading import Manifest, Reader

_ORIGIN = "config.kubernetes.io/origin"
_LONGEST_BUILD = 300
# In case a later kustomize takes URLs in more fields: git may use no protocol, and the proxy's port cannot be dialled.
_OFFLINE = {"GIT_ALLOW_PROTOCOL": "none", "NO_PROXY": "", "no_proxy": ""} | dict.fromkeys(
    ("HTTP_PROXY", "HTTPS_PROXY"), "http://127.0.0.1:65536"
)
_CRD = "CustomResourceDefinition"
_RULE_KINDS = {"Service", *(kind.name for kind in KINDS if kind.is_mesh_config or kind.group == GATEWAY_API)}
_CALLS = re.compile(r"(?s).*(recursed accumulation of path '[^']*': |accumulating (resources|components): )")


def program() -> list[str] | None:
    if path := shutil.which("kustomize"):
        return [path, "build"]
    return [path, "kustomize"] if (path := shutil.which("kubectl")) else None


class Built(NamedTuple):
    """`unbuilt` are the kustomizations whose own files were read as they are written, each with the reason."""

    manifests: list[Manifest]
    problems: list[Parsed]
    unbuilt: dict[Kustomization, str]


class Builder:
    def __init__(self, known: Kustomizations, reader: Reader, scratch: Path, fetches_remote: bool) -> None:
        self._known, self._reader, self._scratch = known, reader, scratch.resolve()
        self._environment = {**os.environ, **({} if fetches_remote else _OFFLINE)}
        self._program = program()
        self._outputs: dict[Kustomization, bytes | str] = {}  # Text is why there is none.

    def build(self, roots: list[Kustomization]) -> Built:
        """Builds these. In place of one that fails, it builds the bases, and reads the files as they are written."""
        self._copy()
        waiting = roots
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            while waiting:
                self._outputs |= zip(waiting, pool.map(self._run, waiting), strict=True)
                bases = (base for failed in waiting if self._has_failed(failed) for base in _whole_bases(failed))
                waiting = [base for base in dict.fromkeys(bases) if base not in self._outputs]
        built = Built([], [], {})
        for root in roots:
            built.manifests.extend(
                manifest._replace(build=root.name, unnamed=document_key(root.name, number))
                for number, manifest in enumerate(self._manifests(root, built, set()), 1)
            )
        return built

    def _copied(self, path: Path) -> Path:
        return self._scratch / path.relative_to(path.anchor)

    def _copy(self) -> None:
        for kustomization in self._known.by_folder.values():
            (folder := self._copied(kustomization.folder)).mkdir(parents=True, exist_ok=True)
            text = json.dumps(self._as_copied(kustomization), ensure_ascii=False)
            (folder / "kustomization.yaml").write_text(text, "utf-8")
        # Only now, so that nothing is ever written through a link.
        resources = {file.name: file.documents for part in self._known.by_folder.values() for file in part.resources}
        for path in {path for kustomization in self._known.by_folder.values() for path in kustomization.files}:
            if not (link := self._copied(path)).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                documents = resources.get(self._known.name_of(path), [])
                if any(at(document.content, "kind") == _CRD for document in documents):
                    texts = (json.dumps(_without_schema(content), ensure_ascii=False) for content, _ in documents)
                    link.write_text("---\n" + "\n---\n".join(texts), "utf-8")
                else:
                    link.symlink_to(path)

    def _documents(self, kustomization: Kustomization, patch: object) -> list[Document]:
        path = kustomization.folder / text_at(patch, "path")
        if Path(os.path.normpath(path)) in kustomization.files:
            return self._reader.read(self._known.name_of(path)).documents
        return self._known.inline(at(patch, "patch"))

    def _edits_schema(self, kustomization: Kustomization, patch: object) -> bool:
        operations = (step for content, _ in self._documents(kustomization, patch) for step in list_at(content))
        return any("/openAPIV3Schema" in text_at(operation, "path") for operation in operations)

    def _as_copied(self, kustomization: Kustomization) -> Object:
        content = kustomization.content | {"buildmetadata": ["originAnnotations"]}
        if kustomization.is_component or _lacks_parts(kustomization):
            content["patches"] = list(self._optional_patches(kustomization))
            content.pop("patchesstrategicmerge", None)
        for section in ("patches", "patchesjson6902"):
            if entries := list_at(content, section):
                content[section] = [entry for entry in entries if not self._edits_schema(kustomization, entry)]
        spellings = {"buildmetadata": "buildMetadata"} | kustomization.spellings
        return {spellings.get(name, name): value for name, value in content.items()}

    def _optional_patches(self, kustomization: Kustomization) -> Iterator[object]:
        """Its patches, each with a target. Without one, a patch for an object that is absent fails the build."""
        older = list_at(kustomization.content, "patchesstrategicmerge")
        entries = ({"patch" if self._known.inline(entry) else "path": entry} for entry in older)
        for entry in (*entries, *list_at(kustomization.content, "patches")):
            documents = [] if at(entry, "target") else self._documents(kustomization, entry)
            yield from (_with_target(document.content) for document in documents) if documents else [entry]

    def _run(self, kustomization: Kustomization) -> bytes | str:
        if not self._program:
            return "neither kustomize nor kubectl is installed"
        # Flux and most other tools let a kustomization use files outside its folder.
        command = [
            *self._program,
            "--load-restrictor=LoadRestrictionsNone",
            os.fspath(self._copied(kustomization.folder)),
        ]
        try:
            done = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                env=self._environment,
                timeout=_LONGEST_BUILD,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return f"it took more than {_LONGEST_BUILD} s"
        except OSError as error:
            raise CommandError(f"cannot run {self._program[0]}: {error.strerror}") from None
        return _cause(done.stderr.decode(errors="replace"), self._scratch) if done.returncode else done.stdout

    def _has_failed(self, kustomization: Kustomization) -> bool:
        return isinstance(self._outputs[kustomization], str)

    def _manifests(self, kustomization: Kustomization, built: Built, seen: set[Kustomization]) -> Iterator[Manifest]:
        if kustomization in seen:
            return
        seen.add(kustomization)
        output, bases = self._outputs[kustomization], _whole_bases(kustomization)
        if isinstance(output, bytes):
            yield from self._located(kustomization, output)
            return
        # A part that is left out may fail a build, but cannot make a field of the kustomization invalid.
        is_excused = kustomization.is_component or _lacks_parts(kustomization)
        own = [kustomization, *_components(kustomization)]
        if not self._program and any(map(_patches_rules, own)):
            message = f"{output} to apply its patches to Istio's objects and Services; they are left out"
            built.problems.append(invalid_file(kustomization.file.name, message, None, "install kustomize or kubectl"))
        elif not self._program or (is_excused and not output.startswith("invalid Kustomization")):
            built.unbuilt[kustomization] = output
        elif not any(map(self._has_failed, bases)):
            hint = f"kubectl kustomize {kustomization.name} prints the whole error"
            message = f"kustomize cannot build this: {output}; its files are read as they are written"
            built.problems.append(invalid_file(kustomization.file.name, message, None, hint))
        written = (manifest for part in dict.fromkeys(own) for file in part.resources for manifest in file.manifests())
        for manifest in (*(found for base in bases for found in self._manifests(base, built, seen)), *written):
            yield manifest._replace(gap=f"{kustomization.name} is not built")

    def _located(self, root: Kustomization, output: bytes) -> Iterator[Manifest]:
        tree, gaps = root.tree(), _gaps(root)
        files = {file.name: file for part in tree for file in part.resources}
        patches = tuple(patch for part in tree for patch in part.patches)
        for text in output.split(b"\n---\n"):
            try:
                documents = self._reader.parse(text + b"\n")
            except SyntaxProblem as problem:
                raise CommandError(f"cannot read what kustomize builds of {root.name}: {problem}") from None
            for printed, _ in documents:
                named = self._known.inline(at(printed, "metadata", "annotations", _ORIGIN))
                place = named[0].content if named and not at(named[0].content, "repo") else {}
                path = text_at(place, "path") or text_at(place, "configuredIn")
                name = self._known.name_of(root.folder / path) if path else root.file.name
                name = name if name in self._reader.texts else root.file.name
                content = _without_origin(printed) if named else printed
                origin = built_origin(name, files[name].documents if name in files else [], content)
                yield Manifest(content, document_key(name, 0), origin, gap=gaps.get(name, ""), patches=patches)


def _without_schema(content: object) -> object:
    """The schemas of CRDs are most of what a large repository holds, and would take most of kustomize's time."""
    if not (isinstance(content, dict) and content.get("kind") == _CRD and list_at(content, "spec", "versions")):
        return content
    versions: list[Object] = [map_at(version) | {"schema": {}} for version in list_at(content, "spec", "versions")]
    return with_fields(content, "spec", versions=versions)


def _without_origin(printed: Object) -> Object:
    metadata = dict(printed["metadata"])
    annotations = {name: value for name, value in metadata.pop("annotations").items() if name != _ORIGIN}
    return printed | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def _components(kustomization: Kustomization) -> list[Kustomization]:
    direct = [base for base in kustomization.bases if base.is_component]
    return [*direct, *(inner for component in direct for inner in _components(component))]


def _whole_bases(kustomization: Kustomization) -> list[Kustomization]:
    """Those of its bases, and of its components' bases, that can be built by themselves."""
    parts = (kustomization, *_components(kustomization))
    return [base for part in parts for base in part.bases if not base.is_component]


def _patches_rules(kustomization: Kustomization) -> bool:
    """Whether any answer about routes or policies may be wrong without its patches."""
    entries = (entry for name in ("patches", "patchesjson6902") for entry in list_at(kustomization.content, name))
    targets = (*(at(entry, "target") for entry in entries), *(patch.content for _, patch in kustomization.patches))
    return any(text_at(target, "kind") in _RULE_KINDS for target in targets)


def _lacks_parts(kustomization: Kustomization) -> bool:
    return any(part.omitted or part.problems for part in kustomization.tree())


def _gaps(root: Kustomization) -> dict[str, str]:
    """For each file, what is missing beside it. That is told of the nearest kustomization that has files."""
    gaps: dict[str, str] = {}
    pending: dict[Kustomization, str] = {}

    def visit(kustomization: Kustomization) -> str:
        if kustomization not in pending:
            inherited = [gap for base in kustomization.bases if (gap := visit(base))]
            is_partial = kustomization.omitted or kustomization.problems
            gap = f"{kustomization.name} is built only in part" if is_partial else next(iter(inherited), "")
            names = [file.name for part in kustomization.tree() for file in part.resources] if gap else []
            gaps.update(dict.fromkeys(names, gap))
            pending[kustomization] = "" if names else gap
        return pending[kustomization]

    visit(root)
    return gaps


def _with_target(patch: object) -> Object:
    group, kind = group_and_kind(patch)
    name, namespace = (text_at(patch, "metadata", field) for field in ("name", "namespace"))
    # Each is a regular expression, and an empty one matches all.
    target = {"group": f"({re.escape(group)})", "kind": kind, "name": re.escape(name)}
    target["namespace"] = "" if namespace == "default" else re.escape(namespace)
    return {"patch": json.dumps(patch, ensure_ascii=False), "target": target}


def _cause(errors: str, scratch: Path) -> str:
    """The end of kustomize's chain of errors, up to where it prints values, which may be a Secret's."""
    text = "\n".join(line for line in errors.splitlines() if not line.startswith("#"))
    text = _CALLS.sub("", re.sub(r"(?i)^error: ", "", text)).replace(os.fspath(scratch), "")
    cause = re.split(r" \[|\{|map\[|\n|`|': must build at", text.removeprefix("accumulation err='"))[0].strip(" :")
    return (cause.strip(' :"') if cause.count('"') % 2 else cause)[:300]
