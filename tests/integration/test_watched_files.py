"""`meshctl serve --config`, with files changed the way editors and Kubernetes change them."""

import shutil

import yaml

from tests.support.components import eventually
from tests.support.objects import service
from tests.support.xds_stream import served_services


def text(*names):
    return yaml.safe_dump_all(service(name) for name in names)


def await_services(control_plane, *names):
    eventually(lambda: served_services(control_plane) == set(names))


def test_files_are_added_edited_and_removed_at_any_depth(serve, config):
    (config / "a.yaml").write_text(text("a"))
    control_plane = serve("--config", config)
    assert served_services(control_plane) == {"a"}
    (config / "team").mkdir()
    (config / "team" / "b.yml").write_text(text("b"))
    (config / "a.yaml").write_text(text("c", "d"))
    await_services(control_plane, "b", "c", "d")
    shutil.rmtree(config / "team")
    await_services(control_plane, "c", "d")


def test_a_yaml_error_names_file_and_line_and_loses_nothing(serve, config):
    file = config / "a.yaml"
    file.write_text(text("a"))
    control_plane = serve("--config", config)
    file.write_text("kind: Service\nmetadata:\n  name: a\n\tnamespace: book\n")
    [event] = eventually(lambda: control_plane.events(code="InvalidFile"))
    assert (event["level"], event["file"], event["line"]) == ("error", str(file), 4)
    assert "previous content stays in force" in event["message"]
    (config / "b.yaml").write_text(text("b"))
    await_services(control_plane, "a", "b")
    assert control_plane.metric('meshctl_diagnostics{severity="error"}') == 1
    file.write_text(text("c"))
    await_services(control_plane, "b", "c")
    assert control_plane.metric('meshctl_diagnostics{severity="error"}') == 0


def test_a_named_file_is_followed_through_saves_by_rename(serve, config):
    file = config / "rules.txt"
    file.write_text(text("a"))
    (config / "other.yaml").write_text(text("never"))
    control_plane = serve("--config", file)
    for name in ("b", "c"):
        (config / "rules.tmp").write_text(text(name))
        (config / "rules.tmp").replace(file)
        await_services(control_plane, name)


def test_a_config_map_is_followed_through_its_link_swap(serve, config):
    def publish(generation, name):
        (config / generation).mkdir()
        (config / generation / "rules.yaml").write_text(text(name))
        (config / "..data_tmp").symlink_to(generation)
        (config / "..data_tmp").replace(config / "..data")

    publish("..first", "a")
    (config / "rules.yaml").symlink_to("..data/rules.yaml")
    control_plane = serve("--config", config)
    assert served_services(control_plane) == {"a"}
    publish("..second", "b")
    await_services(control_plane, "b")
    assert not control_plane.events(code="Conflict")


def test_a_folder_that_is_replaced_whole_is_still_followed(serve, config, tmp_path):
    (config / "a.yaml").write_text(text("a"))
    control_plane = serve("--config", config)
    config.rename(tmp_path / "old")
    config.mkdir()
    for name in ("b", "c"):
        (config / "a.yaml").write_text(text(name))
        await_services(control_plane, name)


def test_a_file_name_that_is_not_text_stops_nothing(serve, config):
    control_plane = serve("--config", config)
    for name in ("a", "b"):
        (config / f"caf\udce9-{name}.yaml").write_text(text(name))
        eventually(lambda name=name: name in served_services(control_plane))
