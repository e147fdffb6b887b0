"""What to try once the demo stays up."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from meshctl.demo.folder import Folder


def meshctl_command() -> str:
    """How to run this meshctl from another terminal."""
    script = Path(sys.argv[0]).absolute()
    if os.environ.get("SUDO_USER") and os.geteuid() == 0:
        sudo = ["sudo"]  # A demo is visible to its own user only.
    else:
        sudo = []
        # make puts .venv on a PATH of its own, which the user's shell does not have.
        if shutil.which("meshctl") == str(script) and "MAKELEVEL" not in os.environ:
            return "meshctl"
    return shlex.join([*sudo, *([str(script)] if script.name == "meshctl" else [sys.executable, "-m", "meshctl"])])


def invitation(url: str, dashboard: str, folder: Folder, meshctl: str) -> str:
    return f"""
The mesh stays up. Open {url} and reload a few times: reviews is split between v1 and v3.
The dashboard at {dashboard} shows those requests as they flow, and follows your edits.

Edit a rule file, and traffic follows when you save. Mistakes are reported here.
  Rules:     {folder.traffic}, and any other YAML file in that folder
  Examples:  {folder.examples}, each ready to copy over traffic.yaml
  Logs:      {folder.logs}

In another terminal, ask where a request will go, and look at what the proxies were told:
  {meshctl} trace --from productpage-v1.book http://reviews:9080/
  {meshctl} ps
  {meshctl} pc listener productpage-v1.book --port 9080
  {meshctl} pc route productpage-v1.book --name 9080 -o json
  {meshctl} pc cluster productpage-v1.book --fqdn reviews
  {meshctl} pc endpoint productpage-v1.book

Ctrl-C stops the demo and removes its files, your edits included."""
