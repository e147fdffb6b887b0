import pytest
from envoy.service.discovery.v3.discovery_pb2 import DeltaDiscoveryResponse
from google.protobuf.wrappers_pb2 import BytesValue

from controlplane.xds.resources import RDS, Fragment, Layer, Resource, View, after_header, field
from tests.support.model_client import resource


def layer(**serials):
    return Layer(resource(RDS, name, serial) for name, serial in serials.items())


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384, 2**21])
def test_a_field_is_framed_as_protobuf_frames_it(size):
    content = b"\xff" * size
    assert field(1, content) == BytesValue(value=content).SerializeToString()
    assert after_header(field(1, content)) == content


def test_a_resource_of_fragments_is_their_concatenation_and_shares_their_bytes():
    first, second = Fragment.of(b"first" * 100), Fragment.of(b"second")
    joined = Resource.joining(RDS, "r", [first, second])
    [entry] = DeltaDiscoveryResponse.FromString(b"".join([joined.delta_header, *joined.parts])).resources
    assert (entry.name, entry.version) == ("r", joined.version)
    assert entry.resource.value == joined.content(RDS) == first.content + second.content
    assert joined.parts[1] is first.content
    assert joined.version != Resource.joining(RDS, "r", [second, first]).version


def test_a_layer_names_what_has_come_changed_or_gone():
    old = layer(same=0, changed=0, gone=0)
    new = Layer([old.resources["same"], *layer(changed=1, come=0).resources.values()])
    assert sorted(new.changes_since(old)) == ["changed", "come", "gone"]
    assert sorted(new.changes_since(Layer())) == ["changed", "come", "same"]


def test_sessions_share_a_comparison_only_if_they_come_from_the_same_layer():
    oldest, old, new = layer(a=0, b=0), layer(a=1, b=0), layer(a=1, b=1)
    assert new.replacements_since(old) is new.replacements_since(old)
    assert new.changes_since(old) is new.changes_since(old)
    assert new.replacements_since(oldest) == [resource(RDS, "a", 1), resource(RDS, "b", 1)]
    assert new.replacements_since(old) == [resource(RDS, "b", 1)]


@pytest.mark.parametrize("new", [layer(), layer(a=0, b=0), layer(b=0)], ids=["gone", "come", "both"])
def test_there_are_no_replacements_if_a_name_has_come_or_gone(new):
    assert new.replacements_since(layer(a=0)) is None


def test_a_view_has_replacements_unless_a_name_has_come_or_gone():
    first, later = layer(a=0), layer(a=5, b=0)
    old = View((first, later))
    assert View((layer(a=1), later)).replacements_since(old) == [resource(RDS, "a", 1)]
    assert View((first, layer(a=6, b=1))).replacements_since(old) == [resource(RDS, "b", 1)]
    assert View((first, layer(a=5, b=0, c=0))).replacements_since(old) is None
    assert View().replacements_since(old) is None


def test_a_layer_takes_the_names_that_it_has_hidden_out_of_the_view():
    later = layer(a=0, b=0)
    old, view = View((Layer(), later)), View((Layer(hidden=frozenset("a")), later))
    assert (view.get("a"), list(view.names())) == (None, ["b"])
    assert list(view.changes_since(old)) == list(old.changes_since(view)) == ["a"]
    assert view.replacements_since(old) is None


@pytest.mark.parametrize("missing", [1, 100])
def test_an_earlier_layer_hides_a_later_one_however_many_names_are_asked_for(missing):
    view = View((layer(a=1), layer(a=2, b=2)))
    found = list(view.get_all(["b", "a", *map(str, range(missing))]))
    assert found == [resource(RDS, "b", 2), resource(RDS, "a", 1), *[None] * missing]


def test_a_view_counts_each_name_that_it_has_once():
    view = View((Layer([resource(RDS, "a", 1), resource(RDS, "x", 1)], frozenset("by")), layer(a=0, b=0, c=0, d=0)))
    assert view.count() == len(list(view.names())) == 4
    assert View().count() == 0


def test_joined_fragments_have_a_version_that_follows_their_parts_and_their_order():
    first, second = Fragment.of(b"a"), Fragment.of(b"b")
    joined = Fragment.joining([first, second])
    assert joined.content == b"ab" and joined == Fragment.joining([Fragment.of(b"a"), second])
    assert joined.version not in {Fragment.joining(parts).version for parts in ([second, first], [first, first])}
