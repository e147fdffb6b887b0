"""Keeps a world up to date with its files and its cluster."""

import asyncio
import dataclasses
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from controlplane.config.kinds import Parsed
from controlplane.sources.files import FileSource
from meshctl.inputs.files import Files, read_files
from meshctl.inputs.flags import Inputs
from meshctl.inputs.loading import World, read, world_of
from meshctl.inputs.objects import Shared, in_namespace
from meshctl.kube import Cluster
from meshctl.tools.dashboard.cluster_watch import ClusterWatch
from meshctl.tools.dashboard.threads import in_thread


class Following:
    """Making one reads the inputs, so that a mistake in the flags ends the command before there is a page."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self._reading = read(inputs)
        self.cluster = Cluster(inputs.kubeconfig, inputs.context) if inputs.uses_cluster else None
        self._watch = self.cluster and ClusterWatch(self.cluster, inputs, self._reading.cluster)
        paths = [Path(each).absolute() for each in inputs.paths]
        self._is_piped = "-" in inputs.paths or not all(path.is_file() or path.is_dir() for path in paths)
        self._files = FileSource(paths) if paths and not self._is_piped else None
        self._have_files_changed = False

    @property
    def notes(self) -> list[str]:
        return ["the files are not watched, because some come through a pipe"] if self._is_piped else []

    @property
    def problem(self) -> str:
        return self._watch.problem if self._watch else ""

    async def run(self, on_change: Callable[[], None]) -> None:
        def files_changed(_: object) -> None:
            self._have_files_changed = True
            on_change()

        async with asyncio.TaskGroup() as tasks:
            if self._files:
                tasks.create_task(self._files.run(files_changed, lambda: None))
            if self._watch:
                tasks.create_task(self._watch.run(on_change))

    async def world(self) -> World:
        if self._watch:
            self._reading = self._reading._replace(cluster=self._watch.listing())
        if self._have_files_changed:
            self._have_files_changed = False
            try:
                self._reading = self._reading._replace(files=await in_thread(self._read_files))
            except Exception:
                self._have_files_changed = True
                raise
        return await in_thread(lambda: world_of(self._reading, self.inputs, Shared()))

    def _read_files(self) -> Files:
        files = read_files(self.inputs.paths)
        files.manifests = [in_namespace(each, self._reading.namespace) for each in files.manifests]
        return _with_last_content(files, self._reading.files)


def _with_last_content(files: Files, before: Files) -> Files:
    """As in the control plane, a file that no longer parses keeps its previous content."""
    broken = {each.key.name for each in files.broken}
    kept = [each for each in before.manifests if each.origin.file in broken]
    names, order = {each.origin.file for each in kept}, {name: place for place, name in enumerate(files.texts)}
    return dataclasses.replace(
        files,
        manifests=sorted(files.manifests + kept, key=lambda each: order[each.origin.file]),
        broken=[_reworded(each) if each.key.name in names else each for each in files.broken],
    )


def _reworded(broken: Parsed) -> Parsed:
    [said] = broken.diagnostics
    message = f"{said.message.rpartition('; ')[0]}; its previous content stays in force"
    return broken._replace(diagnostics=(replace(said, message=message),))
