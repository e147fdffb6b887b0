"""Policies that no pod with the proxy's label enforces. A proxy that was started by hand may still do so."""

from collections import defaultdict
from collections.abc import Iterable

from controlplane.config.keys import POD, ObjectKey
from controlplane.config.kubernetes.pod import Pod
from controlplane.model.proxy import Proxy
from controlplane.model.value import Labels
from controlplane.pipeline.compiler import CommitResult, Compiler
from controlplane.status.record import tag
from controlplane.translate.checks.no_proxy import SecurityPolicy, is_about_whole_policy, selection_of


class Enforcement:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._unenforced: set[ObjectKey] = set()

    def committed(self, result: CommitResult) -> None:
        self._unenforced -= {located.diagnostic.subject for located in result.cleared}
        for key in {located.diagnostic.subject for located in (*result.appeared, *result.cleared)}:
            if any(map(is_about_whole_policy, self._compiler.diagnostics_of(key))):
                self._unenforced.add(key)

    def by_unlabelled(self, proxies: Iterable[Proxy]) -> frozenset[str]:
        """The tags of those that select the pod of one of these connected proxies."""
        if not self._unenforced:
            return frozenset()
        connected = defaultdict[str, set[Labels]](set)
        for proxy in proxies:
            pod = self._compiler.value_of(POD.key(proxy.namespace, proxy.name))
            if isinstance(pod, Pod) and pod.no_proxy and proxy.node is None:
                connected[proxy.namespace].add(pod.labels)

        def is_enforced(key: ObjectKey) -> bool:
            if not (connected and isinstance(policy := self._compiler.value_of(key), SecurityPolicy)):
                return False
            selection = selection_of(self._compiler.db, policy)
            namespaces = [selection.namespace] if selection.namespace else connected
            return any(
                selection.selects(namespace, labels)
                for namespace in namespaces
                for labels in connected.get(namespace, ())
            )

        return frozenset(map(tag, filter(is_enforced, self._unenforced)))
