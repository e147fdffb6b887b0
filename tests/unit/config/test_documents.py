import pytest

from controlplane.config.schema import limits
from controlplane.config.schema.documents import SyntaxProblem, read_documents

TEXT = "kind: Service\nmetadata:\n  name: café\n"
CONTENT = {"kind": "Service", "metadata": {"name": "café"}}


def contents(text):
    return [document.content for document in read_documents(text.encode())]


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"\ufeff{TEXT}".replace("\n", "\r\n").encode("utf-16-be"),
        TEXT.replace("\n", "\r\n").encode(),
        f"---\n# nothing\n---\n{TEXT}---\n...\n".encode(),
        b'{\n\t"kind": "Service",\n\t"metadata": {"name": "caf\\u00e9"}\n}',
    ],
)
def test_files_as_people_save_them(saved):
    assert [document.content for document in read_documents(saved)] == [CONTENT]


def test_files_joined_with_their_byte_order_marks():
    assert contents(f"\ufeff{TEXT}---\n\ufeff{TEXT}") == [CONTENT, CONTENT]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_only_kubectl_accepts_is_read_in_every_encoding(encoding):
    [document] = read_documents(r'{"a": [fd00::], "b": "\ud83d\ude00"}'.encode(encoding))
    assert document.content == {"a": ["fd00::"], "b": "\U0001f600"}


def test_json_with_an_escaped_emoji():
    assert contents(r'{"a": "\ud83d\ude00", "b": "\\ud83d\\ude00"}') == [{"a": "\U0001f600", "b": r"\ud83d\ude00"}]


def test_lists_are_opened_and_keep_their_lines():
    first, second = read_documents(b"kind: List\nitems:\n- kind: A\n- kind: List\n  items:\n  - a: 1\n    kind: B\n")
    assert (first.content, second.content) == ({"kind": "A"}, {"a": 1, "kind": "B"})
    assert (first.lines[()], second.lines["kind",]) == (3, 7)
    assert contents("{apiVersion: v1, kind: PodList, items: [{}]}") == [{"apiVersion": "v1", "kind": "Pod"}]
    assert contents("{kind: List, items: null}") == []
    assert contents("{kind: AllowList, spec: {}}") == [{"kind": "AllowList", "spec": {}}]


def test_anchors_and_merges():
    [content] = contents("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 3, <<: [*a, *b]}\nd: *b\n")
    assert (content["c"], content["d"]) == ({"x": 1, "z": 3, "w": 2}, {"x": 2, "w": 2})


def test_scalars_are_read_as_kubectl_reads_them():
    texts = "2024-01-02, 12:30, 1.2.3, 10s, '1', !!str 2, 010, 0x10, 1_000, 1e3, .5, on, No, ~, v1"
    expected = ["2024-01-02", "12:30", "1.2.3", "10s", "1", "2", 8, 16, 1000, 1000.0, 0.5, True, False, None, "v1"]
    assert contents(f"a: [{texts}]") == [{"a": expected}]


def test_an_address_that_ends_in_a_colon_needs_no_quotes_in_brackets():
    expected = {"a": ["fd00::", "1::"], "b": {"c": "2::"}, "d": "[::]:80"}
    assert contents("a: [fd00::, 1::]\nb: {c: 2::}\nd: '[::]:80'") == [expected]
    assert contents(r'a: "[::]\uFDD0"') == [{"a": "[::]\ufdd0"}]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
SMALL_BOMB = "".join(BOMB.splitlines(keepends=True)[:15]).encode() + b"---\n"


@pytest.mark.parametrize(
    ("content", "line", "reason"),
    [
        (b"a: 1\n b: 2\n", 2, "mapping values are not allowed"),
        (b"a: 1\nb: [1\nc: 2\n", 3, "on line 2"),
        (b"a: 1\nb: 2\na: 3\n", 3, "appears twice"),
        (b"a: 1\nb: *c\n", 2, "no anchor &c"),
        (b"a: &a [*a]\n", 1, "no anchor &a"),
        (b"a: 1\nb: {{ .Values.b }}\n", 2, "template"),
        (b"a: 1\nb: !important\n", 2, "in quotes"),
        (b"a: 1\nb: caf\xe9\n", 2, "not UTF-8"),
        (b"a: [::]\n" + b"#" * 100_000 + b"\nb: caf\xe9\n", 3, "not UTF-8"),
        (TEXT.encode("utf-32"), 1, "is the file UTF-32"),
        (TEXT.encode("utf-16-le"), 1, "UTF-16 with no byte order mark"),
        (b"a: 1\nb: \x01\n", 2, "control characters"),
        (b"[" * 200 + b"]" * 200, 1, "nested more than 100 deep"),
        (b"[" * 100_000, 1, "nest"),
        (BOMB.encode(), 16, "object holds more than 250,000 values"),
        (b"a: &a " + b"x" * 10**5 + b"\nb: [" + b"*a," * 50 + b"]", 2, "more than 4,194,304 characters"),
        (b"a: &a {" + b"x" * 1000 + b": 1}\nb: [" + b"*a," * 5000 + b"]", 2, "more than 4,194,304 characters"),
        (b"a: &a " + b"[" * 60 + b"]" * 60 + b"\nb: " + b"[" * 60 + b"*a" + b"]" * 60, 2, "nested more than 100"),
        (SMALL_BOMB * 9, 63, "aliases stand for more than 500,000 values"),
        ((b"a: &a " + b"x" * 10**5 + b"\nb: [" + b"*a," * 39 + b"]\n---\n") * 20, 50, "file holds more than 67,"),
        (b"---\n" * 100_001, 100_001, "more than 100,000 documents"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_problem_names_its_line(content, line, reason):
    with pytest.raises(SyntaxProblem, match=reason) as raised:
        read_documents(content)
    assert raised.value.line == line


def test_each_item_of_a_list_is_an_object_and_the_file_has_a_limit_of_its_own(monkeypatch):
    item = "- {kind: A, data: " + "x" * 2**20 + "}\n"
    assert len(contents("items:\n" + item * 5 + "kind: List")) == 5
    monkeypatch.setattr(limits, "MAX_FILE_VALUES", 10)
    with pytest.raises(SyntaxProblem, match="the file holds more than 10 values"):
        contents("a: 1\n---\n" * 6)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a:\n  b:\n    c: # note\n      d: 1", 5),
        ('{"a":{"b": [[], {}]}, c, d: }', 7),
        ("? a\n: b: {}\n? c\n: - []", 5),
        ("[a: b, c: [], ? d]", 7),
        ("a: &a {}\nb: !!map {}\nc: *a\nd:\t[]", 5),
        ("a: |\n  b: [c]\n  - d", 2),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_limit_on_a_files_values_is_exact_however_they_are_written(text, values, encoding, monkeypatch):
    content = (f"---\n{text}\n" * 10).encode(encoding)
    monkeypatch.setattr(limits, "MAX_FILE_VALUES", 10 * values)
    assert len(read_documents(content)) == 10
    monkeypatch.setattr(limits, "MAX_FILE_VALUES", 10 * values - 1)
    with pytest.raises(SyntaxProblem, match="the file holds more than"):
        read_documents(content)
