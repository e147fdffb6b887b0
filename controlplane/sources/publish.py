from collections.abc import Callable

from controlplane.config.kinds import Changes

Publish = Callable[[Changes], None]
