"""The manual's links lead somewhere, and what it generates or repeats is up to date."""

import re
import tomllib
from collections import Counter
from pathlib import Path

import pytest

from meshctl.cli import main
from tests.support import ROOT, cli_reference
from tests.support.transcripts import transcripts

INDEX = ROOT / "docs/README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
SOURCES = ("controlplane", "meshctl", "benchmarks", "examples", "manifests", "proto", "tests")


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """The ids that GitHub gives the headings."""
    headings = re.findall(r"(?m)^#+ (.*)$", prose(page))
    slugs = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{repeat}" if repeat else slug for slug, count in slugs.items() for repeat in range(count)}


def links(page):
    """The file and the anchor of each relative link and image."""
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    targets = [target.partition("#") for target in re.findall(r"\]\((?!\w+:)([^)]*)\)", without_code)]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def broken_links(page):
    return [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


def table_rows(text):
    return [[cell.strip() for cell in row.split("|")] for row in re.findall(r"(?m)^\|(.*\w.*)\|$", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_image_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# Is `it` live?\n```sh\n# Comment\n[code](absent.md)\n```\n"
        "[good](#is-it-live) [`good`](page.md) [remote](https://example.com/absent.md)\n"
        "[bad](#comment) [two\nlines](absent.md) ![bad](absent.png)\n"
    )
    assert [Path(link).name for link in broken_links(page)] == ["page.md#comment", "absent.md#", "absent.png#"]


def test_every_page_is_in_the_index():
    assert set(MANUAL) - {file for file, _ in links(INDEX)} == {INDEX}


def test_the_readme_links_to_at_most_ten_pages():
    assert 0 < len({file for file, _ in links(ROOT / "README.md") if file.suffix == ".md"}) <= 10


def test_every_page_that_is_named_outside_the_manual_exists():
    files = [file for folder in SOURCES for file in (ROOT / folder).rglob("*") if file.is_file()]
    named = {
        (str(file.relative_to(ROOT)), page)
        for file in files
        if file.suffix != ".pyc"
        for page in re.findall(r"\bdocs/[\w/-]+\.md", file.read_text(errors="replace"))
    }
    assert named
    assert [(file, page) for file, page in sorted(named) if not (ROOT / page).exists()] == []


def test_the_figures_in_the_readme_are_those_of_the_performance_page():
    speed = (ROOT / "README.md").read_text().partition("## Speed")[2].partition("\n## ")[0]
    performance = (ROOT / "docs/operations/performance.md").read_text()
    tables = [table_rows(paragraph) for paragraph in speed.split("\n\n") if paragraph.startswith("|")]
    assert tables
    for (scenario, *columns), *rows in tables:
        measured = table_rows(performance.partition(f"### {scenario}\n")[2].partition("\n### ")[0])
        assert rows
        for row in (["", *columns], *rows):
            assert row in [cells[: len(row)] for cells in measured]


def test_the_guide_to_checking_a_change_shows_real_files_and_output(monkeypatch, capsys):
    guide, folder = ROOT / "docs/guides/check-changes.md", ROOT / "examples/bookshop"
    monkeypatch.chdir(folder)
    rule, routing_test = re.findall(r"(?ms)^```yaml\n(.*?)^```$", guide.read_text())
    assert (folder / "by-user.yaml").read_text() == rule
    assert (folder / "by-user.meshtest").read_text().endswith(routing_test)
    shown = transcripts(guide)
    assert [arguments[0] for arguments, _ in shown] == ["analyze", "analyze", "diff", "test"]
    for arguments, output in shown:
        main(arguments)
        assert capsys.readouterr().out == output


def test_the_cli_reference_is_generated_from_the_parsers():
    assert cli_reference.PAGE.read_text() == cli_reference.page(), "run `make generate`"


def test_the_cli_reference_does_not_depend_on_the_machine(monkeypatch):
    before = cli_reference.reference()
    for variable in ("HOME", "KUBECONFIG", "POD_NAME", "POD_NAMESPACE"):
        monkeypatch.setenv(variable, "elsewhere")
    monkeypatch.setenv("COLUMNS", "20")
    assert cli_reference.reference() == before


@pytest.mark.parametrize("package", ["controlplane", "controlplane.translate"])
def test_the_architecture_page_has_the_layers_that_are_enforced(package):
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [layers] = (contract["layers"] for contract in contracts if contract.get("containers") == [package])
    page = (ROOT / "docs/internals/architecture.md").read_text()
    table = page.partition(f"| In `{package.replace('.', '/')}/` | Job |\n|---|---|\n")[2].partition("\n\n")[0]
    assert [re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.splitlines()] == [
        layer.split(" | ") for layer in layers
    ]


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_source_files_that_the_internals_name_exist(page):
    named = re.findall(r"`([\w/]+(?:\.py|\.yaml|/))`", (ROOT / "docs/internals" / page).read_text())
    folders = ("", "controlplane", "controlplane/translate", "meshctl", "meshctl/tools")
    assert named and [path for path in named if not any((ROOT / folder / path).exists() for folder in folders)] == []
