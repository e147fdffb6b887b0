"""With a bug in the compiler, the output is that of a sound compiler given fallbacks for the objects to blame."""

import pytest

from controlplane.config.keys import DOCUMENT, VIRTUAL_SERVICE
from controlplane.config.mesh.mesh_config import CompilerSettings
from controlplane.pipeline import sidecar
from controlplane.pipeline.compiler import Compiler
from controlplane.sources.parsing import parse
from controlplane.translate import checks
from controlplane.translate.security import policies
from controlplane.translate.tables import VIRTUAL_SERVICES
from tests.faults import bugs
from tests.faults.bugs import IN_COMPILER, IN_PARSER
from tests.support.compiled import GATEWAY, SIDECAR, Compiled, contents
from tests.support.objects import destination_rule, gateway, pod, route, security, service, virtual_service

NAMES = [f"s{number}" for number in range(11)]
WORLD = [
    pod("client", "10.244.0.11", {"app": "s0"}),
    gateway("front"),
    *(service(name, f"10.96.0.{number + 1}") for number, name in enumerate(NAMES)),
    *(destination_rule(name, "v1") for name in NAMES),
]


class Buggy(Compiled):
    def __init__(self, *manifests):
        self.compiler, self._watches = Compiler(CompilerSettings(True), lambda *_: None), {}
        self.apply(*manifests)

    def apply(self, *manifests):
        self.compiler.stage({each.key: each for each in (parse(raw, DOCUMENT.key("", "")) for raw in manifests)})
        self.compiler.commit()

    def served(self):
        for proxy in (SIDECAR, GATEWAY):
            if proxy not in self._watches:
                self._watches[proxy] = self.compiler.watch(proxy)
                self.compiler.commit()
        return served(self)

    def blamed(self):
        return {each.subject.name: each.message for each in self.diagnostics() if each.code == "InternalError"}


def served(compiled):
    return [contents(compiled.snapshot(proxy)) for proxy in (SIDECAR, GATEWAY)]


def sound(*manifests):
    return served(Compiled(*WORLD, *manifests))


def rules(name, mark):
    rule = route(name, "v1", headers={"request": {"set": {"x-mark": mark}}})
    return virtual_service(name, rule, gateways=["mesh", "front"])


def policy(name, path, app="s0"):
    allowed = [{"to": [{"operation": {"paths": [f"/{path}"]}}]}]
    return security("AuthorizationPolicy", name, selector={"matchLabels": {"app": app}}, rules=allowed)


def denial(name, app="s0"):
    selector = {"selector": {"matchLabels": {"app": app}}} if app else {}
    return security("AuthorizationPolicy", name, action="DENY", rules=[{}], **selector)


@pytest.fixture(autouse=True)
def _bugs(monkeypatch):
    bugs.plant(monkeypatch.setattr)


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize("word", [IN_PARSER, IN_COMPILER])
def test_edited_objects_keep_their_output_new_ones_have_none_and_the_rest_moves_on(word, is_connected):
    first = [rules(name, "first") for name in NAMES[:9]]
    compiled = Buggy(*WORLD, *first)
    if is_connected:
        compiled.served()
    broken = ["s2", "s7", "s10"]
    compiled.apply(*(rules(name, word if name in broken else "second") for name in NAMES))
    others = [rules(name, "second") for name in NAMES if name not in broken]
    assert compiled.served() == sound(*first, *others)
    assert compiled.blamed().keys() == set(broken)

    compiled.apply(rules("s2", f"{word}-again"), rules("s3", "third"))
    compiled.disconnect(SIDECAR)
    compiled.disconnect(GATEWAY)
    compiled.apply(rules("s4", "third"))
    assert compiled.served() == sound(*first, *others, rules("s3", "third"), rules("s4", "third"))
    assert compiled.blamed().keys() == set(broken)

    compiled.apply(*(mended := [rules(name, "mended") for name in NAMES]))
    assert (compiled.served(), compiled.blamed()) == (sound(*mended), {})


@pytest.mark.parametrize("is_connected", [True, False])
@pytest.mark.parametrize("word", [IN_PARSER, IN_COMPILER])
def test_a_policy_denies_everything_to_the_workloads_that_it_selects(word, is_connected):
    others = [policy(name, name) for name in "abcxyz"]
    compiled = Buggy(*WORLD, *others, policy("m", "open"))
    if is_connected:
        compiled.served()
    compiled.apply(policy("m", word))
    assert compiled.served() == sound(*others, denial("m"))
    assert compiled.blamed().keys() == {"m"}
    compiled.apply(policy("m", word, app="another"))
    assert compiled.served() == sound(*others)


def test_a_policy_whose_selector_raises_closes_its_namespace(monkeypatch):
    index = policies._POLICIES
    monkeypatch.setattr(index, "entries", bugs.raising(index.entries, "odd-label"))
    compiled = Buggy(*WORLD, policy("m", "open", app="odd-label"))
    assert compiled.served() == sound(denial("m", app=None))
    assert compiled.blamed().keys() == {"m"}


def test_a_bug_in_an_index_loses_no_other_write(monkeypatch):
    index = VIRTUAL_SERVICES.indexes[-1]
    monkeypatch.setattr(index, "entries", bugs.raising(index.entries, "odd"))
    compiled = Buggy(*WORLD, rules("s1", "first"))
    compiled.served()
    compiled.apply(rules("s1", "odd"), rules("s2", "second"))
    assert compiled.served() == sound(rules("s1", "first"), rules("s2", "second"))
    assert compiled.blamed().keys() == {"s1"}


def test_an_object_that_only_uncovered_a_bug_is_released_once_the_other_is_mended():
    compiled = Buggy(*WORLD, virtual_service("late", route("late", headers={"request": {"set": {"a": IN_COMPILER}}})))
    compiled.served()
    compiled.apply(late := service("late", "10.96.1.1"))
    assert compiled.blamed().keys() == {"late"}
    compiled.apply(mended := virtual_service("late", route("late")))
    assert (compiled.served(), compiled.blamed()) == (sound(late, mended), {})


def test_a_bug_in_a_check_withholds_nothing(monkeypatch):
    expected = sound(rules("s1", "odd"), rules("s2", "even"))
    monkeypatch.setitem(checks._CHECKS, VIRTUAL_SERVICE, (bugs.raising(lambda *_: None, "odd"),))
    compiled = Buggy(*WORLD, rules("s1", "odd"), rules("s2", "even"))
    assert compiled.served() == expected
    assert {name: "in force" in message for name, message in compiled.blamed().items()} == {"s1": True}


def test_a_bug_that_no_object_explains_withholds_nothing_and_is_reported(monkeypatch):
    compiled = Buggy(*WORLD, policy("m", "first"))
    before = compiled.served()
    with monkeypatch.context() as patch:
        patch.setattr(sidecar, "inbound_layers", bugs.raising(None, ""))
        compiled.apply(policy("m", "second"))
        changed = {
            key for old, new in zip(before, compiled.served(), strict=True) for key in old | new if old[key] != new[key]
        }
        assert {kind for kind, _ in changed} == {"ECDS"}
        assert "may not have reached" in compiled.blamed()["m"]
    compiled.disconnect(SIDECAR)
    compiled.apply()
    assert (compiled.served(), compiled.blamed()) == (sound(policy("m", "second")), {})
