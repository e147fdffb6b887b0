"""What stays in force when files lose their content, and what keeps a server from starting."""

import asyncio
import errno
import shutil
from pathlib import Path

import pytest
import yaml

from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.pipeline.compiler import Compiler
from controlplane.sources import files
from controlplane.sources.file_set import FileSet
from tests.support.objects import manifest, service
from tests.support.policies import mesh_settings, policy

CLOSED = yaml.safe_dump(policy("closed"))
SERVICE = yaml.safe_dump(service("a"))
STRICT_EGRESS = {"mode": "REGISTRY_ONLY"}
SETTINGS = yaml.safe_dump(mesh_settings(outboundTrafficPolicy=STRICT_EGRESS))
UNREADABLE = [" \n\t\n", "{", "\0" * 100]
NO_MANIFEST = ["# Generated.\n", "---\n---\n", "null\n", "404: Not Found", "apiVer"]
BROKEN_ENVELOPES = [
    CLOSED.replace(*slip)
    for slip in (
        ("istio.io/v1", "istio.io/v7"),
        ("security.istio.io", "security.istio.com"),
        ("security.istio.io", "networking.istio.io"),
        ("security.istio.io/v1", "v1"),
        ("apiVersion", "apiversion"),
        ("kind:", "knid:"),
        ("Authorization", "Authorisation"),
        ("metadata", "metdata"),
        ("name: closed", "nmae: closed"),
        ("namespace: book", "namespace: Book!"),
        ("namespace: book", "namepsace: book"),
        ("  namespace: book", "namespace: book"),
    )
]


class Served:
    def __init__(self, *paths):
        self._files, self._compiler, self._names = FileSet(paths), Compiler(CompilerSettings()), {}

    def look(self):
        """Returns the objects in force."""
        self._files.refresh()
        self._compiler.stage(changes := self._files.take_changes())
        self._compiler.commit()
        self._names |= dict.fromkeys(changes)
        return {f"{key.namespace}/{key.name}" for key in self._names if self._compiler.value_of(key)}

    @property
    def file_errors(self):
        return [
            each.diagnostic.message for each in self._compiler.diagnostics() if each.diagnostic.code == "InvalidFile"
        ]

    @property
    def is_ready(self):
        self.look()
        assert bool(self._compiler.unread()) == bool(
            self._compiler.discovery_filter.unread
        )  # There is always a reason.
        return not self._compiler.discovery_filter.unread


@pytest.mark.parametrize("text", ["", *UNREADABLE, *NO_MANIFEST, *BROKEN_ENVELOPES])
def test_a_policy_stays_until_its_file_is_a_manifest_without_it(tmp_path, text):
    file, served = tmp_path / "a.yaml", Served(tmp_path)
    file.write_text(CLOSED)
    served.look()
    file.write_text(text)
    assert "book/closed" in served.look()
    assert ["in force" in message for message in served.file_errors] == [True]
    file.write_text(SERVICE)
    assert (served.look(), served.file_errors) == ({"book/a"}, [])


def test_a_broken_envelope_holds_back_only_the_policies_of_its_file(tmp_path):
    file, served = tmp_path / "a.yaml", Served(tmp_path)
    file.write_text(f"{CLOSED}---\n{SERVICE}")
    served.look()
    file.write_text(f"{BROKEN_ENVELOPES[0]}---\n{yaml.safe_dump(service('b'))}")
    assert served.look() == {"book/closed", "book/b"}


def test_an_empty_list_removes_everything(tmp_path):
    (tmp_path / "a.yaml").write_text(CLOSED)
    (tmp_path / "b.yaml").write_text(SERVICE)
    served = Served(tmp_path)
    served.look()
    (tmp_path / "a.yaml").write_text("{apiVersion: v1, kind: List, items: []}")
    (tmp_path / "b.yaml").unlink()
    assert (served.look(), served.file_errors) == (set(), [])


@pytest.mark.parametrize("watched", ["rules", "rules/a.yaml", "link"])
def test_a_path_that_is_emptied_or_vanishes_keeps_its_content(tmp_path, watched):
    folder, served = tmp_path / "rules", Served(tmp_path / watched)
    folder.mkdir()
    (tmp_path / "link").symlink_to(folder)
    (folder / "a.yaml").write_text(CLOSED)
    served.look()
    for damage in ((folder / "a.yaml").unlink, folder.rmdir, folder.mkdir, (folder / "a.yaml").touch):
        damage()
        assert served.look() == served.look() == {"book/closed"}
        assert ["stays in force" in message for message in served.file_errors] == [True]
    (folder / "a.yaml").write_text(SERVICE)
    assert (served.look(), served.file_errors) == ({"book/a"}, [])


def test_a_folder_that_is_emptied_and_refilled_file_by_file_loses_nothing(tmp_path, monkeypatch):
    published = []
    (tmp_path / "a.yaml").write_text(CLOSED)
    (tmp_path / "b.yaml").write_text(SERVICE)

    async def prompts(_):
        (tmp_path / "a.yaml").unlink()
        yield
        (tmp_path / "b.yaml").write_text(SERVICE)
        yield

    async def sleep(seconds):
        if seconds == files.REFILL_DELAY_SECONDS:
            (tmp_path / "a.yaml").write_text(CLOSED)
        elif len(published) == 1:
            (tmp_path / "b.yaml").unlink(missing_ok=True)

    monkeypatch.setattr(files.FileSource, "_prompts", prompts)
    monkeypatch.setattr(files.asyncio, "sleep", sleep)
    asyncio.run(files.FileSource([tmp_path]).run(published.append, lambda: None))
    assert [key.kind for changes in published for key, parsed in changes.items() if parsed is None] == ["File"]


def test_a_linked_folder_whose_target_is_gone_keeps_its_content(tmp_path):
    for name in ("rules", "mounted"):
        (tmp_path / name).mkdir()
    (tmp_path / "rules/a.yaml").write_text(SERVICE)
    (tmp_path / "mounted/a.yaml").write_text(CLOSED)
    (tmp_path / "rules/policies").symlink_to(tmp_path / "mounted")
    served = Served(tmp_path / "rules")
    served.look()
    shutil.rmtree(tmp_path / "mounted")
    assert served.look() == served.look() == {"book/a", "book/closed"}
    (tmp_path / "rules/policies").unlink()
    assert (served.look(), served.file_errors) == ({"book/a"}, [])


def settings_with(**fields):
    return yaml.safe_dump(manifest("v1", "ConfigMap", "meshctl", "istio-system") | fields)


BROKEN_SETTINGS = [
    *(
        yaml.safe_dump(mesh_settings(**settings))
        for settings in (
            {"trustDomain": "Bad!"},
            {"rootNamespace": 5},
            {"outboundTrafficPolicy": {"mode": "REGISTRY-ONLY"}},
            {"outboundTrafficPolicy": {"mdoe": "REGISTRY_ONLY"}},
            {"outboundTraficPolicy": STRICT_EGRESS},
            {"outbound_traffic_policy": STRICT_EGRESS},
            {"outboundTrafficPolicy": None, **STRICT_EGRESS},
            {"meshConfig": {"outboundTrafficPolicy": STRICT_EGRESS}},
            {"defaultConfig": {"gatewayTopology": {"numTrustedProxies": "one"}}},
        )
    ),
    settings_with(data={"mesh": "a: [b"}),
    settings_with(data={"mesh": {"outboundTrafficPolicy": STRICT_EGRESS}}),
    settings_with(data={"mesh": "", "trustDomain": "corp.test"}),
    settings_with(data={"mesh.yaml": "trustDomain: corp.test"}),
    settings_with(data=["mesh"]),
    settings_with(data=None, mesh="trustDomain: corp.test"),
    settings_with(spec={"mesh": "trustDomain: corp.test"}),
    SETTINGS.replace("\ndata:", "\ndate:"),
    SETTINGS.replace("apiVersion: v1", "apiVersion: v2"),
    SETTINGS.replace("ConfigMap", "Configmap"),
    SETTINGS.replace("metadata", "metdata"),
]


@pytest.mark.parametrize("text", UNREADABLE + BROKEN_ENVELOPES + BROKEN_SETTINGS)
@pytest.mark.parametrize("mend", [Path.unlink, lambda file: file.write_text(SETTINGS)], ids=["deleted", "mended"])
def test_a_server_does_not_start_on_it(tmp_path, text, mend):
    (tmp_path / "a.yaml").write_text(SERVICE)
    (file := tmp_path / "b.yaml").write_text(text)
    served = Served(tmp_path)
    assert not served.is_ready
    file.write_text("")  # The first half of a save.
    assert not served.is_ready
    mend(file)
    assert served.is_ready


@pytest.mark.parametrize(
    "text",
    [
        *NO_MANIFEST,
        "{apiVersion: v1, kind: List, items: []}",
        CLOSED.replace("security.istio.io", "policy.linkerd.io"),
        CLOSED.replace("  namespace: book\n", ""),
        SERVICE.replace("name: a", "name: A!"),
        yaml.safe_dump(manifest("apps/v1", "Deployment", "meshctl")),
        yaml.safe_dump(manifest("v1", "ConfigMap", "other", "Bad!")),
        yaml.safe_dump(mesh_settings(accessLogEncoding="XML", inboundTrafficPolicy={"mode": "LOCALHOST"})),
    ],
)
def test_a_server_starts_on_it(tmp_path, text):
    (tmp_path / "a.yaml").write_text(text)
    assert Served(tmp_path).is_ready


def test_a_file_that_cannot_be_opened_is_tried_until_it_can(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.EIO, "Input/output error")

    (tmp_path / "a.yaml").write_text(CLOSED)
    (tmp_path / "b.yaml").symlink_to("b.txt")
    served = Served(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", fail)
        assert not served.is_ready
    assert (served.look(), served.is_ready) == ({"book/closed"}, False)
    (tmp_path / "b.txt").write_text(SERVICE)
    assert served.is_ready


def test_a_folder_below_that_is_emptied_at_once_keeps_its_policies_until_it_is_removed(tmp_path):
    (folder := tmp_path / "policies").mkdir()
    (tmp_path / "a.yaml").write_text(SERVICE)
    files, served = [folder / "b.yaml", folder / "c.yaml"], Served(tmp_path)
    for file in files:
        file.write_text(CLOSED.replace("closed", file.stem))
    served.look()
    for file in files:
        file.unlink()
    assert served.look() == served.look() == {"book/a", "book/b", "book/c"} and len(served.file_errors) == 1
    folder.rmdir()
    assert (served.look(), served.file_errors) == ({"book/a"}, [])


def test_a_file_that_is_empty_from_the_start_is_reported_and_keeps_no_server_unready(tmp_path):
    (tmp_path / "a.yaml").touch()
    served = Served(tmp_path)
    assert served.is_ready and served.file_errors == ["the file is empty"]
