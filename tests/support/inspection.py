"""Running the commands that inspect a mesh, and comparing what they print with a real Envoy."""

import contextlib
import io
import subprocess

from meshctl.cli import main
from meshctl.inspect.dump import ConfigDump
from tests.support.control_plane import MESHCTL
from tests.support.installation import Outcome

DUMP = "/config_dump?include_eds"


def meshctl(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(list(map(str, arguments)))
    return Outcome(status, out.getvalue(), err.getvalue())


def meshctl_in(namespace, *arguments, stdin=None):
    """As a process, since gRPC connects from threads of its own."""
    argv = [*MESHCTL, *map(str, arguments)]
    done = namespace.call(lambda: subprocess.run(argv, input=stdin, capture_output=True, text=True, check=False))
    return Outcome(done.returncode, done.stdout, done.stderr)


def in_force(text):
    """What a config dump holds from xDS, with endpoints cut down to addresses and secrets to names."""
    dump = ConfigDump(text.encode(), "the dump")
    found = {
        kind: {name: each.active for name, each in dump.resource_states(kind).items() if each.active}
        for kind in ("cluster", "listener", "route", "endpoint", "secret")
    }
    found["endpoint"] = {
        name: sorted(
            str(each["endpoint"]["address"]) for group in held.get("endpoints", ()) for each in group["lbEndpoints"]
        )
        for name, held in found["endpoint"].items()
        if found["cluster"].get(name, {}).get("type") == "EDS"
    }
    return found | {"secret": {name for name in found["secret"] if not name.startswith("xds")}}
