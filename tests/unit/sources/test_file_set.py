import asyncio

import yaml

from controlplane.config.keys import SERVICE
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.pipeline.compiler import Compiler
from controlplane.sources import files
from controlplane.sources.file_set import FileSet
from tests.support.objects import service

A = SERVICE.key("book", "a")
RULES = """\
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata: {name: a}
spec:
  hosts: [a.test]
  http:
    - timeout: 5
      route:
        - destination:
            host: nowhere
---
just some text
---
apiVersion: apps/v1
kind: Deployment
"""


def changes(file_set):
    file_set.refresh()
    return file_set.take_changes()


def test_diagnostics_point_at_their_lines(tmp_path):
    (tmp_path / "rules.yaml").write_text(RULES)
    compiler = Compiler(CompilerSettings())
    compiler.stage(changes(FileSet([tmp_path])))
    found = {(each.diagnostic.code, each.line) for each in compiler.commit().appeared}
    assert found == {
        ("NoEffect", 5),
        ("InvalidField", 7),
        ("MissingHost", 10),
        ("InvalidField", 12),
        ("UnrelatedKind", 15),
    }
    assert {each.file for each in compiler.diagnostics()} == {str(tmp_path / "rules.yaml")}


def test_only_manifests_are_read_and_each_once(tmp_path):
    (tmp_path / "a.YAML").write_text(yaml.safe_dump(service("a")))
    for name in (".a.yaml.swp", "a.yaml~", "README.md", ".hidden.yaml"):
        (tmp_path / name).write_text("{broken")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to(tmp_path / "nowhere")
    file_set = FileSet([tmp_path, tmp_path / "a.YAML"])
    assert {key: parsed.diagnostics for key, parsed in changes(file_set).items()} == {A: ()}
    assert changes(file_set) == {}


def test_the_later_of_two_definitions_wins_until_it_goes(tmp_path):
    for name, address in (("1.yaml", "10.96.0.1"), ("2.yaml", "10.96.0.2")):
        (tmp_path / name).write_text(yaml.safe_dump(service("a", address)))
    file_set = FileSet([tmp_path])
    winner = changes(file_set)[A]
    assert winner.value.addresses == ("10.96.0.2",)
    assert [each.message for each in winner.diagnostics] == [f"this replaces the definition at {tmp_path}/1.yaml:1"]
    (tmp_path / "2.yaml").unlink()
    assert changes(file_set)[A].value.addresses == ("10.96.0.1",)


def test_a_file_that_is_briefly_missing_while_it_is_saved_loses_nothing(tmp_path, monkeypatch):
    file, published = tmp_path / "a.yaml", []
    file.write_text(yaml.safe_dump(service("a", "10.96.0.1")))

    async def one_prompt(_):
        file.unlink()
        yield

    async def finish_saving(_):
        file.write_text(yaml.safe_dump(service("a", "10.96.0.2")))

    monkeypatch.setattr(files.FileSource, "_prompts", one_prompt)
    monkeypatch.setattr(files.asyncio, "sleep", finish_saving)
    asyncio.run(files.FileSource([tmp_path]).run(published.append, lambda: None))
    assert [each[A].value.addresses for each in published] == [("10.96.0.1",), ("10.96.0.2",)]


def test_a_slow_save_that_ends_in_an_error_loses_nothing(tmp_path):
    file, file_set = tmp_path / "a.yaml", FileSet([tmp_path])
    for interrupt in (file.unlink, lambda: file.write_text("")):
        file.write_text(yaml.safe_dump(service("a")))
        changes(file_set)
        interrupt()
        file_set.refresh()
        file.write_text("{broken")
        assert [key.kind for key in changes(file_set)] == ["File"]


def test_a_named_file_that_is_deleted_is_reported(tmp_path):
    (tmp_path / "README.md").touch()
    (tmp_path / "a.yaml").write_text(yaml.safe_dump(service("a")))
    file_set = FileSet([tmp_path / "a.yaml"])
    changes(file_set)
    (tmp_path / "a.yaml").unlink()
    found = {key.kind: parsed and parsed.diagnostics[0].code for key, parsed in changes(file_set).items()}
    assert found == {"Service": None, "File": "InvalidFile"}
