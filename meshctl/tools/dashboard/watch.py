"""Keeps the inputs up to date with their files and their cluster, through the control plane's own watches."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from controlplane.config.keys import ObjectKey
from controlplane.config.kinds import KINDS, Changes, kind_of
from controlplane.errors import UserError
from controlplane.kube.api import Object
from controlplane.kube.client import KubeClient
from controlplane.sources import kubernetes
from meshctl.inputs.cluster import Listing, read_cluster
from meshctl.inputs.flags import InputOptions
from meshctl.inputs.loading import LoadedInputs, parse_inputs, read
from meshctl.inputs.objects import ParseCache
from meshctl.kube import KubeCluster
from meshctl.tools.dashboard.files import FileWatch
from meshctl.tools.dashboard.live import in_thread

# A watch covers every namespace. Kinds that the user may list only in some are listed again this often.
RELIST_SECONDS = 10.0
# A watch that breaks is most often back within this time.
_PATIENCE_SECONDS = 2.0


class _LastError(logging.Handler):
    """The source logs why it cannot read. That belongs on the page, and not once for each kind in the terminal."""

    reason = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.reason = getattr(record, "error", "")


class ClusterWatch:
    def __init__(self, cluster: KubeCluster, options: InputOptions, first: Listing) -> None:
        self._cluster, self._options = cluster, options
        self._listed, self._watched = first, Listing()
        self._is_watching = self._has_failed = False
        self._relist_problem = ""
        self._last_error = _LastError()
        self._client = KubeClient(options.kubeconfig, options.context)
        self._source = kubernetes.KubernetesSource(
            self._client,
            [kind for kind in KINDS if kind.group_kind not in first.limits],
            first.mesh_namespace,
            on_failure=self._failed,
            on_read=self._keep,
        )

    @property
    def problem(self) -> str:
        if self._source.staleness > _PATIENCE_SECONDS or (self._has_failed and not self._is_watching):
            return f"cannot watch the cluster: {self._last_error.reason}"
        return self._relist_problem

    def listing(self) -> Listing:
        """A copy, which a thread may read."""
        listed = self._listed
        if not self._is_watching:
            return listed
        limited = [key for key in listed.objects if key.group_kind in listed.limits]
        objects = self._watched.objects | {key: listed.objects[key] for key in limited}
        raw = {key: self._watched.raw.get(key) or listed.raw.get(key, {}) for key in objects}
        return dataclasses.replace(listed, objects=objects, raw=raw)

    async def run(self, on_change: Callable[[], None]) -> None:
        def publish(changes: Changes) -> None:
            if self._take(changes):
                on_change()

        def loaded() -> None:
            self._is_watching = True
            on_change()

        kubernetes.log.addHandler(self._last_error)
        async with self._client, asyncio.TaskGroup() as tasks:
            tasks.create_task(self._source.run(publish, loaded))
            if any(self._listed.limits.values()):
                tasks.create_task(self._relist(on_change))

    def _keep(self, key: ObjectKey, raw: Object) -> None:
        self._watched.raw[key] = kind_of(key).trim(raw)

    def _failed(self, _kind: str) -> None:
        self._has_failed = True

    def _take(self, changes: Changes) -> bool:
        """Returns whether anything differs. Most updates to a pod change nothing that is compiled."""
        objects, differs = self._watched.objects, False
        for key, parsed in changes.items():
            before = objects.pop(key, None)
            if parsed:
                objects[key] = parsed
            else:
                self._watched.raw.pop(key, None)
            differs |= (before and (before.value, before.diagnostics)) != (
                parsed and (parsed.value, parsed.diagnostics)
            )
        return differs

    async def _relist(self, on_change: Callable[[], None]) -> None:
        limits = self._listed.limits
        kinds = [kind for kind in KINDS if limits.get(kind.group_kind)]
        namespaces = frozenset[str]().union(*limits.values())
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            if not self._is_watching:
                continue
            known = self.listing().raw.items()
            try:
                now = await in_thread(
                    partial(read_cluster, self._cluster, kinds, namespaces, self._listed.mesh_namespace, known)
                )
            except UserError as error:
                self._relist_problem = str(error)
                continue
            self._relist_problem = ""
            if now.raw != self._listed.raw:
                self._listed = dataclasses.replace(self._listed, objects=now.objects, raw=now.raw)
                on_change()


class InputWatch:
    """Follows the inputs. It reads them at once, so a mistake in the flags ends the command before there is a page."""

    def __init__(self, options: InputOptions) -> None:
        self.options = options
        self._reading = read(options)
        self.cluster = KubeCluster(options.kubeconfig, options.context) if options.uses_cluster else None
        self._watch = ClusterWatch(self.cluster, options, self._reading.cluster) if self.cluster else None
        paths = [Path(path) for path in options.paths]
        self._is_piped = "-" in options.paths or not all(path.is_file() or path.is_dir() for path in paths)
        self._files = (
            FileWatch(options, self._reading.files, self._reading.namespace) if paths and not self._is_piped else None
        )

    @property
    def notes(self) -> list[str]:
        return ["the files are not watched, because some come through a pipe"] if self._is_piped else []

    @property
    def problems(self) -> list[str]:
        return [watch.problem for watch in (self._files, self._watch) if watch and watch.problem]

    @property
    def never_read(self) -> list[str]:
        return self._files.never_read if self._files else []

    async def run(self, on_change: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in (self._files, self._watch):
                if watch:
                    tasks.create_task(watch.run(on_change))

    async def inputs(self) -> LoadedInputs:
        if self._watch:
            self._reading = self._reading._replace(cluster=self._watch.listing())
        if self._files:
            self._reading = self._reading._replace(files=self._files.files)
        return await in_thread(lambda: parse_inputs(self._reading, self.options, ParseCache()))
