"""The temporary folder that holds every file of a running demo."""

from pathlib import Path

_SHIPPED = Path(__file__).with_name("files")


class DemoFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.workloads = root / "workloads.yaml"
        self.rules = root / "rules"
        self.traffic = self.rules / "traffic.yaml"
        self.examples = root / "examples"
        self.bootstraps = root / "bootstraps"
        self.logs = root / "logs"

    def fill(self) -> None:
        for folder in (self.rules, self.examples, self.bootstraps, self.logs):
            folder.mkdir()
        # Contents only: the installed files may be read-only, and these are for editing.
        for shipped in _SHIPPED.rglob("*.yaml"):
            (self.root / shipped.relative_to(_SHIPPED)).write_bytes(shipped.read_bytes())

    def log(self, process: str) -> Path:
        return self.logs / f"{process}.log"

    def apply(self, example: str) -> None:
        """Make an example the traffic rules. The rename keeps the control plane from reading half a file."""
        draft = self.root / "draft"
        draft.write_bytes((self.examples / example).read_bytes())
        draft.replace(self.traffic)
