"""Compiles the input, one group of kustomizations at a time, and keeps the diagnostics that the user asked about."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from controlplane.config.diagnostics import Code, Diagnostic
from controlplane.config.keys import DOCUMENT, NAMESPACE, POD, ObjectKey
from controlplane.config.kinds import Origin, kind_of
from controlplane.explain import gateway_api
from controlplane.explain.workloads import discovered_issuers
from controlplane.pipeline.compiler import Compiler, Located
from meshctl.errors import CommandError
from meshctl.inputs.alternatives import Group, distinct, groups
from meshctl.inputs.built_lines import patched_at
from meshctl.inputs.files import Manifest
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs, RawInputs, parse_inputs
from meshctl.inputs.mesh import assumed_injected, assumptions
from meshctl.inputs.objects import ParseCache, written_key
from meshctl.inputs.raw import Object
from meshctl.inputs.reading import OTHER_FILES
from meshctl.inputs.synthetic_pods import pod_template
from meshctl.output.terminal import some
from meshctl.tools.analyze.envoy_filters import with_replacement
from meshctl.tools.analyze.findings import Analysis, Finding, findings_among, in_order
from meshctl.tools.analyze.migration import Migration, without_replicas
from meshctl.tools.analyze.placeholders import Placeholders

_Unchecked = defaultdict[str, list[str]]


def analyze(inputs: LoadedInputs, options: InputOptions, unwatched: Mapping[ObjectKey, Object] = {}) -> Analysis:
    """`unwatched` are a cluster's objects of the kinds that only Istio reads."""
    return _of_files(inputs, options) if options.paths else _of_cluster(inputs, options, unwatched)


def _of_cluster(inputs: LoadedInputs, options: InputOptions, unwatched: Mapping[ObjectKey, Object]) -> Analysis:
    namespace = NAMESPACE.key("", options.namespace or "")
    if options.namespace and NAMESPACE not in inputs.cluster.limits and namespace not in inputs.cluster.objects:
        raise CommandError(f"there is no namespace {options.namespace}")

    def is_asked_about(key: ObjectKey) -> bool:
        return options.namespace in (None, key.namespace)

    compiler, held = inputs.compile(), without_replicas({**inputs.cluster.raw, **unwatched})
    migration = Migration(compiler, held)
    lost = [
        Located(diagnostic, None, None)
        for key, raw in sorted(held.items())
        if is_asked_about(key) or key == namespace
        for diagnostic in migration.check(key, raw)
    ]
    diagnostics = [located for located in compiler.diagnostics() if is_asked_about(located.diagnostic.subject)]
    findings, unchecked = findings_among(_joined(diagnostics, lost), inputs, inputs.coverage.why_unknown)
    findings = [with_replacement(finding, held.get(finding.diagnostic.subject)) for finding in findings]
    keys = list(filter(is_asked_about, inputs.cluster.objects))
    _merge(unchecked, migration.unchecked, _left_out(compiler, keys))
    assumed = assumptions(assumed_injected(inputs, compiler.db), discovered_issuers(compiler.db))
    notes = [*inputs.notes, *_notes(unchecked), *assumed]
    return Analysis(findings, notes, len(keys))


def _of_files(inputs: LoadedInputs, options: InputOptions) -> Analysis:
    placeholders, cache = Placeholders(), ParseCache()
    files = dataclasses.replace(inputs.files, manifests=list(map(placeholders.filled, inputs.files.manifests)))
    files.chart_values = list(map(placeholders.filled, files.chart_values))
    # What was wrong in the cluster already is no reason to hold these files back.
    held = inputs.compile(with_files=False).diagnostics() if options.is_live else ()
    before = {located.diagnostic.problem for located in held}
    everything = inputs.cluster.raw | {written_key(manifest.content): manifest.content for manifest in files.manifests}
    findings: dict[object, Finding] = {}
    unchecked, assumed, issuers, every = _Unchecked(list), set[str](), set[str](), groups(files)
    for group in every:
        part = inputs
        if len(every) > 1 or files != inputs.files:
            part_of_files = dataclasses.replace(files, manifests=group.manifests)
            part = parse_inputs(RawInputs(part_of_files, inputs.cluster, inputs.namespace), options, cache)
        compiler = part.compile()
        for finding in _of_group(group, part, compiler, everything, before, placeholders, unchecked):
            diagnostic = finding.diagnostic
            subject = None if diagnostic.subject.is_a(DOCUMENT) else diagnostic.subject
            findings.setdefault((finding.file, finding.line, subject, diagnostic.path, diagnostic.message), finding)
        assumed |= assumed_injected(part, compiler.db)
        issuers |= discovered_issuers(compiler.db)
    notes = [*inputs.notes, *files.counts(OTHER_FILES), *placeholders.notes()]
    if apart := [build or "the files outside kustomizations" for group in every[1:] for build in group.new]:
        notes.append(f"checked apart, as alternatives to other folders: {some(apart)}")
    notes += map(placeholders.restored, (*_notes(unchecked), *assumptions(assumed, issuers)))
    objects = sum(1 for _ in distinct([group.manifests for group in every]))
    return Analysis(in_order(findings.values()), notes, objects)


def _of_group(
    group: Group,
    inputs: LoadedInputs,
    compiler: Compiler,
    everything: dict[ObjectKey, object],
    before: Set[object],
    placeholders: Placeholders,
    unchecked: _Unchecked,
) -> Iterator[Finding]:
    keyed = [(written_key(manifest.content), manifest) for manifest in group.manifests]
    migration = Migration(compiler, everything | {key: manifest.content for key, manifest in keyed})
    manifests: dict[tuple[ObjectKey, str | None], Manifest] = {}
    lost = []
    for key, manifest in keyed:
        manifests[key, manifest.origin.file] = manifests[manifest.unnamed, manifest.origin.file] = manifest
        lost += [_located(diagnostic, manifest.origin) for diagnostic in migration.check(key, manifest.content)]
    for values in inputs.files.chart_values:
        lost += [_located(diagnostic, values.origin) for diagnostic in migration.check(values.unnamed, values.content)]
    replaced = [_located(found, parsed.origin) for parsed in inputs.written.replaced for found in parsed.diagnostics]
    compiled = [
        located for located in compiler.diagnostics() if located.file or located.diagnostic.problem not in before
    ]
    parsed = (*inputs.written.objects.values(), *inputs.written.replaced, *inputs.files.broken)
    # These are about one object alone.
    own = {located.diagnostic for located in lost}.union(*(entry.diagnostics for entry in parsed))
    own.update(found for key in inputs.written.objects for found in gateway_api.problems(compiler.db, key))
    doubts = placeholders.doubts(keyed, own)
    by_build = defaultdict[str, list[Located]](list)
    for located in _joined([*compiled, *replaced], lost):
        diagnostic = located.diagnostic
        found = manifests.get((diagnostic.subject, located.file))
        build = found.build if found else ""
        is_checked_elsewhere = found and build not in group.new and located.file not in inputs.files.named
        if diagnostic.code is Code.UNRELATED_KIND or (is_checked_elsewhere and diagnostic.code is not Code.CONFLICT):
            continue
        if doubts.may_explain(diagnostic, found.content if found else None):
            unchecked["a placeholder's value is unknown"].append(
                str(written_key(found.content) if found else diagnostic.subject)
            )
        else:
            patch = found and patched_at(found, diagnostic.path)
            by_build[build].append(Located(diagnostic, *patch) if patch else located)
    for build, diagnostics in by_build.items():
        why_unknown = functools.partial(_why_unknown, inputs, group.beside.get(build, []))
        findings, unproven = findings_among(diagnostics, inputs, why_unknown)
        _merge(unchecked, unproven)
        for finding in findings:
            found = manifests.get((finding.diagnostic.subject, finding.file))
            advised = with_replacement(finding, found.content if found else None)
            yield advised._replace(
                diagnostic=placeholders.as_written(advised.diagnostic),
                kustomization=build or None,
                replacement=advised.replacement and placeholders.restored(advised.replacement),
            )
    _merge(unchecked, migration.unchecked, _left_out(compiler, list(inputs.written.objects)))


def _located(diagnostic: Diagnostic, origin: Origin | None) -> Located:
    return Located(diagnostic, origin and origin.file, origin and origin.line(diagnostic.path))


def _joined(compiled: list[Located], lost: list[Located]) -> list[Located]:
    """Both, with one diagnostic for a field that each has found."""

    def place(located: Located) -> object:
        return located.file, located.line, located.diagnostic.path, located.file or located.diagnostic.subject

    known = {place(located) for located in compiled if not located.diagnostic.subject.is_a(DOCUMENT)}
    added = [located for located in lost if place(located) not in known]
    told = set(map(place, added))
    return [*(located for located in compiled if place(located) not in told), *added]


def _why_unknown(inputs: LoadedInputs, beside: list[Manifest], absent: ObjectKey) -> str | None:
    if reason := inputs.coverage.why_unknown(absent):
        return reason
    for manifest in beside:
        key = written_key(manifest.content)
        is_of_kind = key.is_a(absent.group_kind) or (absent.is_a(POD) and pod_template(manifest.content))
        if is_of_kind and absent.namespace in ("", key.namespace) and absent.name in ("", key.name):
            return f"{manifest.build or manifest.origin.file} may be applied too"
    return None


def _left_out(compiler: Compiler, keys: list[ObjectKey]) -> _Unchecked:
    unchecked = _Unchecked(list)
    for key in keys:
        if kind_of(key).is_mesh_config and not compiler.discovery_filter.selects(key.namespace):
            unchecked[f"discoverySelectors leave out {key.namespace}"].append(f"{key.kind} {key.name}")
    return unchecked


def _merge(into: _Unchecked, *others: _Unchecked) -> None:
    for other in others:
        for reason, names in other.items():
            into[reason] += names


def _notes(unchecked: _Unchecked) -> list[str]:
    return [f"not checked, because {reason}: {some(names)}" for reason, names in unchecked.items()]
