"""Route matches: which requests a route takes."""

from envoy.config.route.v3 import route_components_pb2
from envoy.type.matcher.v3 import metadata_pb2, regex_pb2, string_pb2, value_pb2

from controlplane.model.route import RequestMatch, TextMatch, claim_path
from controlplane.render.access_rules import metadata_matcher
from controlplane.render.filters.jwt import JWT_FILTER, PAYLOAD_KEY


def string_matcher(match: TextMatch) -> string_pb2.StringMatcher:
    if match.kind == "regex":
        return string_pb2.StringMatcher(safe_regex=regex_pb2.RegexMatcher(regex=match.text))
    if match.kind == "prefix":
        return string_pb2.StringMatcher(prefix=match.text)
    return string_pb2.StringMatcher(exact=match.text)


def _header_matcher(name: str, match: TextMatch, invert: bool) -> route_components_pb2.HeaderMatcher:
    if match.kind == "present":
        return route_components_pb2.HeaderMatcher(name=name, present_match=True, invert_match=invert)
    # Envoy fails any comparison with a missing header, inverted or not, unless told to take it as empty.
    return route_components_pb2.HeaderMatcher(
        name=name, string_match=string_matcher(match), invert_match=invert, treat_missing_header_as_empty=invert
    )


def _claim_matcher(path: list[str], match: TextMatch, invert: bool) -> metadata_pb2.MetadataMatcher:
    """Matches a JWT claim. It may be a list, of which one item must match."""
    if match.kind == "present":
        one = value_pb2.ValueMatcher(present_match=True)
    else:
        one = value_pb2.ValueMatcher(string_match=string_matcher(match))
    either = value_pb2.OrMatcher(value_matchers=[one, value_pb2.ValueMatcher(list_match={"one_of": one})])
    matcher = metadata_matcher(JWT_FILTER, (PAYLOAD_KEY, *path), value_pb2.ValueMatcher(or_match=either))
    matcher.invert = invert
    return matcher


def route_match(match: RequestMatch) -> route_components_pb2.RouteMatch:
    message = route_components_pb2.RouteMatch()
    if match.path.kind == "regex":
        message.safe_regex.regex = match.path.text
    elif match.path.kind == "exact":
        message.path = match.path.text
    elif match.path.kind == "segments":
        message.path_separated_prefix = match.path.text
    else:
        message.prefix = match.path.text
    if match.ignore_path_case:
        message.case_sensitive.value = False
    for conditions, invert in ((match.headers, False), (match.without_headers, True)):
        for name, text in conditions:
            if path := claim_path(name):
                message.dynamic_metadata.append(_claim_matcher(path, text, invert))
            else:
                message.headers.append(_header_matcher(name, text, invert))
    for name, text in match.query:
        if text.kind == "present":
            message.query_parameters.add(name=name, present_match=True)
        else:
            message.query_parameters.add(name=name, string_match=string_matcher(text))
    return message
