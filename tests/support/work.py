"""Counts the work that the compiler does, so that a test of its cost does not depend on the machine's speed."""

import gc
import sys
import tracemalloc

from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.model.proxy import Proxy
from controlplane.pipeline.compiler import Compiler
from controlplane.pipeline.hold import Hold
from tests.support.compiled import parsed


def steps(action):
    """How many lines of Python the action runs. Unlike a count of queries, this also sees a loop inside one."""
    count = 0

    def on_line(*_):
        nonlocal count
        count += 1
        return on_line

    earlier = sys.gettrace()
    sys.settrace(on_line)
    try:
        action()
    finally:
        sys.settrace(earlier)
    return count


def retained_bytes(action):
    """The memory that Python allocates for the action and still holds after it."""
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


class Served:
    """A shape as the server holds it: every change passes the hold, and each connected pod has a snapshot."""

    def __init__(self, shape):
        settings = CompilerSettings(derives_endpoints=False)
        self.shape, self.watches = shape, []
        self.compiler, self._hold = Compiler(settings), Hold(settings)
        self._objects, self._edits = _changes(shape.objects), 0

    def start(self):
        self._publish(self._objects)
        self._hold.open()
        self.watches = [self.compiler.watch(self.proxy(pod)) for pod in self.shape.proxies]
        return self

    def change(self, name):
        """The next change of this name, parsed and ready to be called."""
        changes = _changes(self.shape.changes[name](self._edits))
        self._edits += 1
        return lambda: self._publish(changes)

    def _publish(self, changes):
        self.compiler.stage_taken(self._hold.admit(self.compiler.discovery_filter.take(changes), 0))
        self.compiler.commit()

    def proxy(self, pod):
        is_gateway = pod.labels.get("meshctl.io/proxy") == "gateway"
        return Proxy(pod.name, pod.namespace, (pod.address,), is_gateway, is_authenticated=self.shape.tls)


def _changes(manifests):
    return {found.key: found for found in map(parsed, manifests)}
