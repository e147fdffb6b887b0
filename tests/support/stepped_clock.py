"""meshctl with a wall clock of its own. The first argument is a file that holds its seconds ahead of the machine's."""

import datetime
import sys
import time
from pathlib import Path


def plant(file):
    machine = time.time

    class Stepped(datetime.datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.datetime.fromtimestamp(time.time(), tz)

    time.time = lambda: machine() + float(file.read_text())
    for name, module in sys.modules.items():
        if name.startswith("controlplane.") and getattr(module, "datetime", None) is datetime.datetime:
            module.datetime = Stepped


if __name__ == "__main__":
    import os

    os.environ["GRPC_VERBOSITY"] = "NONE"
    import controlplane.app  # noqa: F401
    from meshctl.cli import main

    plant(Path(sys.argv.pop(1)))
    sys.exit(main())
