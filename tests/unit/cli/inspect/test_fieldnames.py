import sys

from meshctl.inspect.dump import camel_case

ROUTE = "envoy.config.route.v3.Route"
FAULT = "type.googleapis.com/envoy.extensions.filters.http.fault.v3.HTTPFault"


def test_map_keys_stay_but_the_messages_under_them_are_renamed():
    route = {"typed_per_filter_config": {"my_fault": {"@type": FAULT, "abort": {"http_status": 503}}}}
    expected = {"typedPerFilterConfig": {"my_fault": {"@type": FAULT, "abort": {"httpStatus": 503}}}}
    assert camel_case(route, ROUTE) == expected
    assert camel_case(expected, ROUTE) == expected


def test_metadata_stays():
    metadata = {"envoy.lb_x": {"snake_key": {"route_config": [{"a_b": None}]}}}
    assert camel_case({"metadata": {"filter_metadata": metadata}}, ROUTE) == {"metadata": {"filterMetadata": metadata}}


def test_structs_inside_any_stay():
    typed = {"@type": "type.googleapis.com/udpa.type.v1.TypedStruct", "value": {"a_b": 1}}
    assert camel_case(typed | {"type_url": "x_y"}) == typed | {"typeUrl": "x_y"}
    plain = {"@type": "type.googleapis.com/google.protobuf.Struct", "value": {"a_b": 1}}
    assert camel_case(plain) == plain


def test_a_field_of_a_newer_envoy_is_kept():
    route = {"stat_prefix": "a", "next_years_field": {"maybe_a_map_key": 1}}
    assert camel_case(route, ROUTE) == {"statPrefix": "a", "nextYearsField": {"maybe_a_map_key": 1}}


def test_an_unknown_extension_is_kept():
    for name in ("istio.envoy.config.filter.http.alpn.v2alpha1.FilterConfig", "envoy.new.v3.New", f"{ROUTE}New", ""):
        extension = {"@type": f"type.googleapis.com/{name}", "alpn_override": [{"upstream_protocol": "HTTP2"}]}
        renamed = camel_case({"typed_per_filter_config": {"x": extension}}, ROUTE)["typedPerFilterConfig"]["x"]
        assert renamed == {"@type": extension["@type"], "alpnOverride": extension["alpn_override"]}


def test_a_dump_cannot_have_other_modules_imported():
    camel_case({"@type": "type.googleapis.com/this.Zen"})
    assert "this" not in sys.modules


def test_every_spelling_of_a_port():
    for port in (9080, 9080.0, "9080"):
        assert repr(camel_case({"port_value": port}, "envoy.config.core.v3.SocketAddress")) == "{'portValue': 9080}"


def test_maps_and_structs_come_out_in_one_order():
    route = camel_case({"metadata": {"filter_metadata": {"b": {"z": 1, "y": 2}, "a": {}}}}, ROUTE)
    assert repr(route["metadata"]["filterMetadata"]) == repr({"a": {}, "b": {"y": 2, "z": 1}})
