"""The compiled inputs: their pods, the proxies that those run, and where each setting is written."""

import difflib
import functools
from collections.abc import Callable

from controlplane.config.diagnostics import Code, Diagnostic, FieldPath, FieldRef, Severity
from controlplane.config.keys import (
    CONFIG_MAP,
    GATEWAY_API,
    KUBERNETES_GATEWAY,
    NAMESPACE,
    POD,
    SERVICE,
    GroupKind,
    ObjectKey,
)
from controlplane.config.kinds import Parsed
from controlplane.config.kubernetes.node import Node
from controlplane.config.kubernetes.pod import Pod
from controlplane.explain import gateway_api
from controlplane.explain.diagnostics import diagnostics_of
from controlplane.explain.gateways import balanced_kind, is_balanced
from controlplane.explain.workloads import discovered_issuers, known_nodes, protecting_policies, proxy_of
from controlplane.incremental import Database
from controlplane.model.proxy import Proxy
from meshctl.arguments import PodArgument
from meshctl.errors import CommandError
from meshctl.inputs.alternatives import groups
from meshctl.inputs.assumed_secrets import assumed_secrets
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs, load
from meshctl.inputs.objects import written_key
from meshctl.inputs.raw import Object, at, map_at
from meshctl.inputs.rendered import Rendered
from meshctl.inputs.source import Source
from meshctl.inputs.synthetic_pods import pod_template
from meshctl.output.terminal import some, tell
from meshctl.workloads import GATEWAY_KINDS, is_owned_by

_MOST_CAVEATS = 5
_FOR_LACK = (Code.MISSING_GATEWAY, Code.MISSING_HOST, Code.REFUSED)
_IGNORED = (Code.UNKNOWN_FIELD, Code.UNSUPPORTED_FIELD, Code.UNSUPPORTED_KIND)


def pod_name(pod: Pod) -> str:
    return f"{pod.key.name}.{pod.key.namespace}"


class CompiledMesh:
    """A mesh that compiles only what is asked for. `compiler.diagnostics()` needs one that `checks_objects`.

    Certificates that the Gateway API's objects name are `assumed` to be valid if they `may_exist` outside the input.
    """

    def __init__(
        self,
        inputs: LoadedInputs,
        with_files: bool = True,
        checks_objects: bool = False,
        may_exist: Callable[[ObjectKey], object] | None = None,
    ) -> None:
        self.compiler = inputs.compile(with_files, checks_objects)
        self.db = self.compiler.db
        self.assumed: set[ObjectKey] = set()
        self._may_exist = may_exist or inputs.coverage.why_unknown
        self._look_at(inputs, with_files)

    def _look_at(self, inputs: LoadedInputs, with_files: bool) -> None:
        self.inputs = inputs
        self._parsed: dict[ObjectKey, Parsed] = inputs.cluster.objects | (inputs.written.objects if with_files else {})
        self._raw = inputs.cluster.raw | (inputs.written.raw if with_files else {})
        self._rendered: dict[Proxy, Rendered] = {}
        if assumed := assumed_secrets(self.db, self._parsed, self._may_exist):
            self.assumed.update(assumed)
            self.compiler.stage(assumed)
            self.compiler.commit()

    def caveats(self) -> list[str]:
        """What an answer may be wrong for: input that could not be read, or not whole."""
        notes, written = list(self.inputs.notes), self.inputs.written
        balanced = {key: parsed.value for key, parsed in written.objects.items() if parsed.value and is_balanced(key)}
        problems = {key: balanced_kind(key).problems(self.db, row) for key, row in balanced.items()}
        problems |= {key: gateway_api.problems(self.db, key) for key in written.objects if key not in problems}
        found = [
            (diagnostic, parsed.origin)
            for parsed in (*self.inputs.files.broken, *written.objects.values())
            for diagnostic in (*parsed.diagnostics, *problems.get(parsed.key, ()))
            if diagnostic.code.severity is Severity.ERROR or diagnostic.code in _IGNORED
        ]
        for problem, origin in sorted(found, key=lambda pair: pair[0].code in _IGNORED):
            place = f"{origin.file}:{origin.line(problem.path) or 1}" if origin else str(problem.subject)
            notes.append(": ".join(filter(None, (place, problem.field, problem.message))))
        if apart := [build for group in groups(self.inputs.files)[1:] for build in group.new if build]:
            notes.append(f"these are alternatives to other folders, and are mixed with them; name one: {some(apart)}")
        repeated = dict.fromkeys(replaced.key for replaced in written.replaced if not replaced.key.is_a(NAMESPACE))
        notes += [f"{key} is defined more than once; the last definition is used" for key in repeated]
        missing = {key: balanced_kind(key).missing_class(self.db, row) for key, row in balanced.items()}
        notes += [f"{key} is left out: the input has no {name}" for key, name in missing.items() if name]
        notes += assumptions(assumed_injected(self.inputs, self.db), discovered_issuers(self.db))
        notes += self.gateway_api_notes()
        more = len(notes) - _MOST_CAVEATS
        return notes if more <= 0 else [*notes[:_MOST_CAVEATS], f"and {more} more; meshctl analyze lists them"]

    def gateway_api_notes(self) -> list[str]:
        """What is made of the objects that the Gateway API's name, and that may exist outside the input."""
        missing = ((key, gateway_api.missing_class(self.db, key)) for key in self.keys(KUBERNETES_GATEWAY))
        notes = [f"{key} is left out: the input has no {name}" for key, name in missing if name]
        written = (key for key in self.inputs.written.objects if key.group == GATEWAY_API)
        faults = (fault for key in written for fault in self.diagnostics(key) if fault.code in _FOR_LACK)
        lacking = {key for fault in faults for key in fault.absent if self._may_exist(key)}
        for keys, taken in ((self.assumed, "to hold valid certificates"), (lacking, "not to exist")):
            if names := [str(key) if key.name else f"{key.kind}s in {key.namespace}" for key in sorted(keys)]:
                notes.append(f"these are not in the input, and are taken {taken}: {some(names)}")
        return notes

    def become(self, inputs: LoadedInputs) -> None:
        """Recompiles only what differs. What has been rendered so far stays as it was."""
        before, after = self.inputs.objects(), inputs.objects()
        self.compiler.stage({key: after.get(key) for key in before | after if before.get(key) != after.get(key)})
        self.compiler.commit()
        self._look_at(inputs, with_files=True)
        for cached in ("pods", "pods_by_address"):
            vars(self).pop(cached, None)

    def keys(self, kind: GroupKind) -> list[ObjectKey]:
        """Those that are in force."""
        return sorted(key for key in self._parsed if key.is_a(kind) and self.compiler.value_of(key) is not None)

    def raw(self, key: ObjectKey) -> Object:
        return self._raw.get(key, {})

    def source(self, key: ObjectKey, *path: str | int) -> Source:
        if gateway := self.inputs.written.made_for.get(key):
            return self.source(gateway)
        origin = parsed.origin if (parsed := self._parsed.get(key)) else None
        return Source(key, path, origin and origin.file, origin and origin.line(path))

    def locate(self, field: FieldRef | None) -> Source | None:
        return field and self.source(field.key, *field.path)

    def sources(self, *fields: FieldRef | None) -> tuple[Source, ...]:
        return tuple(filter(None, map(self.locate, fields)))

    def pod_source(self, pod: Pod, *path: str) -> Source:
        """Where a pod's field is written: for a synthetic pod, in its workload's template."""
        owner = self.inputs.written.owners.get(pod.key)
        for manifest in reversed(self.inputs.files.manifests):
            if owner and owner == written_key(manifest.content) and (template := pod_template(manifest.content)):
                within = (*template.path, *path)
                return Source(owner, within, manifest.origin.file, manifest.origin.line(within))
        return self.source(pod.key, *path)

    def setting_source(self, field: FieldRef) -> Source | None:
        """Like `locate`, but None for a key of the mesh's settings that is not written."""
        key, path = field
        is_unset = key.is_a(CONFIG_MAP) and str(path[-1]) not in str(at(self.raw(key), "data", "mesh"))
        return None if is_unset else self.locate(field)

    def written(self, key: ObjectKey, *path: str | int) -> tuple[Source, ...]:
        """The field's source, if the object has that field."""
        return () if at(self.raw(key), *path) is None else (self.source(key, *path),)

    def diagnostics(self, key: ObjectKey, within: FieldPath = ()) -> list[Diagnostic]:
        found = self._parsed[key].diagnostics if key in self._parsed else ()
        if self.compiler.value_of(key) is not None:
            found += diagnostics_of(self.db, key)
        return [diagnostic for diagnostic in found if diagnostic.path[: len(within)] == within]

    @functools.cached_property
    def pods(self) -> list[Pod]:
        """Those that run and have an address."""
        pods = (self.compiler.value_of(key) for key in self.keys(POD))
        return [pod for pod in pods if isinstance(pod, Pod) and pod.addresses and not pod.has_finished]

    @functools.cached_property
    def pods_by_address(self) -> dict[str, Pod]:
        """The running pods, without those on their node's network, which have no address of their own."""
        own = (pod for pod in self.pods if not at(self.raw(pod.key), "spec", "hostNetwork"))
        return {
            address: pod for pod in sorted(own, key=lambda pod: not pod.is_terminating) for address in pod.addresses
        }

    def pods_named(self, text: str, namespace: str | None = None) -> list[Pod]:
        """POD[.NAMESPACE] or KIND/NAME. A workload's bare name is taken too, where no pod has that name."""
        target = PodArgument.parse(text, namespace)
        if target.kind == "node":
            raise CommandError(f"{text} is no pod; here a pod, a workload or a Service is needed")
        if target.kind in GATEWAY_KINDS:
            return [pod for key in self._gateways_named(target) for pod in self.pods_of_gateway(key)]
        pods = [pod for pod in self.pods if target.namespace in (None, pod.key.namespace)]
        found = [pod for pod in pods if target.kind == "pod" and pod.key.name == target.name]
        return found or [pod for pod in pods if self._belongs_to(pod, target.kind, target.name)]

    def _gateways_named(self, target: PodArgument) -> list[ObjectKey]:
        """Those of the first group that has one, and the one in the default namespace if that is among them."""
        for kind in GATEWAY_KINDS[target.kind]:
            keys = [key for key in self.keys(kind) if key.name == target.name]
            if keys := [key for key in keys if target.namespace in (None, key.namespace)]:
                return [key for key in keys if key.namespace == self.inputs.namespace] or keys
        return []

    def pods_of_gateway(self, key: ObjectKey) -> list[Pod]:
        """Those that serve a Gateway of either API."""
        proxies = ((pod, self.proxy_of(pod)) for pod in self.pods)
        return [pod for pod, proxy in proxies if proxy and proxy.is_gateway and gateway_api.serves(self.db, proxy, key)]

    def _no_pod_of_gateway(self, target: PodArgument) -> str:
        for key in self._gateways_named(target):
            why = gateway_api.why_not_ours(self.db, key) or next(
                (found.message for found in self.diagnostics(key) if found.code.severity is Severity.ERROR), ""
            )
            usual = "" if self.inputs.cluster.objects else "add the gateway's pods to the input, or use --live"
            return "; ".join(filter(None, (f"no running pod serves {key}", why or usual)))
        known = sorted(f"{key.name}.{key.namespace}" for kind in GATEWAY_KINDS[target.kind] for key in self.keys(kind))
        return f"there is no Gateway {target.name}" + (f"; there are {some(known)}" if known else "")

    def find_pod(self, text: str, namespace: str | None = None) -> Pod:
        """One of `pods_named`, which must all be in one namespace unless some are in the default one."""
        target, found = PodArgument.parse(text, namespace), self.pods_named(text, namespace)
        found = [pod for pod in found if pod.key.namespace == self.inputs.namespace] or found
        if len(namespaces := sorted({pod.key.namespace for pod in found})) > 1:
            raise CommandError(f"{text} is in several namespaces; write {target.name}.{namespaces[0]} for example")
        if found:
            return min(found, key=lambda pod: (pod.is_terminating, not pod.is_ready))
        if target.kind in GATEWAY_KINDS:
            raise CommandError(self._no_pod_of_gateway(target))
        if named := self._gateways_named(target._replace(kind="gateway")):
            raise CommandError(f"{text} is no pod; for {named[0]}, write gateway/{text.rpartition('/')[2]}")
        alike = difflib.get_close_matches(text, list(map(pod_name, self.pods)), 3, 0.4)
        hint = f"; did you mean {' or '.join(alike)}?" if alike else "" if self.pods else "; the input has no workloads"
        what = "pod" if target.kind == "pod" else f"pod of {target.kind}"
        raise CommandError(f"there is no running {what} {text.rpartition('/')[2]}{hint}")

    def _belongs_to(self, pod: Pod, kind: str, name: str) -> bool:
        raw = self.raw(pod.key)
        if kind == "service":
            selector = map_at(self.raw(SERVICE.key(pod.key.namespace, name)), "spec", "selector")
            return bool(selector) and selector.items() <= map_at(raw, "metadata", "labels").items()
        # In files these two stand for any workload: Argo's Rollout, or a Pod that is written out.
        is_any = kind in ("pod", "deployment")
        if owner := self.inputs.written.owners.get(pod.key):
            return owner.name == name and (is_any or owner.kind.lower() == kind)
        if is_any and pod.key in self.inputs.written.objects and pod.key.name == name:
            return True
        kinds = ("deployment", "statefulset", "daemonset") if kind == "pod" else (kind,)
        return any(is_owned_by(raw, owner_kind, name) for owner_kind in kinds)

    def proxy_of(self, pod: Pod) -> Proxy | None:
        return proxy_of(self.db, pod)

    def find_node(self, name: str) -> Node:
        known = known_nodes(self.db)
        if name not in known:
            hint = f"there are {some(sorted(known))}" if known else "add the Nodes to the input, or use --live"
            raise CommandError(f"there is no node {name!r:.80} with an address; {hint}")
        return known[name]

    def rendered(self, proxy: Proxy) -> Rendered:
        if proxy not in self._rendered:
            self._rendered[proxy] = Rendered(self.compiler.watch(proxy).value)
        return self._rendered[proxy]


def load_mesh(options: InputOptions) -> CompiledMesh:
    """Reads and compiles the mesh, and prints its caveats on standard error."""
    mesh = CompiledMesh(load(options))
    for note in mesh.caveats():
        tell("note", note)
    return mesh


def assumed_injected(inputs: LoadedInputs, db: Database) -> set[str]:
    """The namespaces in which policies hold only because pods are taken to be injected."""
    namespaces = set[str]()
    for key in inputs.written.assumed_injected:
        pod = parsed.value if (parsed := inputs.written.objects.get(key)) else None
        if key.namespace not in namespaces and isinstance(pod, Pod) and protecting_policies(db, pod):
            namespaces.add(key.namespace)
    return namespaces


def assumptions(namespaces: set[str], issuers: set[str]) -> list[str]:
    assumed = {
        "policies hold only if pods get sidecars, which is assumed where the input has no Namespace": namespaces,
        "tokens are valid only if the control plane can discover their keys, which is assumed": issuers,
    }
    return [f"{text}: {some(sorted(names))}" for text, names in assumed.items() if names]
