"""Changes to listeners, and the connections that Envoy drains when it takes them."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

from envoy.config.core.v3.base_pb2 import INBOUND
from envoy.config.listener.v3.listener_components_pb2 import FilterChain
from envoy.config.listener.v3.listener_pb2 import Listener

from controlplane.ports import INBOUND_CAPTURE
from controlplane.render.protobuf import encode
from controlplane.xds.resources import Resource
from meshctl.inputs.rendered import decoded
from meshctl.tools.diff import chains
from meshctl.tools.diff.fields import NONE, shown
from meshctl.tools.diff.result import Change, Drain, Implied, Topic, reach
from meshctl.tools.diff.sides import Names
from meshctl.tools.diff.wording import Said, Term, said

_OWN_TERMS = (
    Term[Listener]("detection of TLS", r"^listener_filters\[[^]]*tls_inspector\]", lambda each: _inspects(each, "tls")),
    Term[Listener](
        "detection of HTTP", r"^listener_filters\[[^]]*http_inspector\]", lambda each: _inspects(each, "http")
    ),
    Term[Listener]("wait for the first bytes", r"listener_filters_timeout$", lambda each: _wait(each)),
)
_Chains = dict[str, FilterChain]


class ListenerChanges:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._of_encoded_chain = functools.cache(self._of_encoded_chain_afresh)

    def __call__(self, before: Resource | None, after: Resource | None) -> Iterator[Change | Implied | Drain]:
        old, new = (decoded(each, Listener) if each else Listener() for each in (before, after))
        either = new if after else old
        earlier, later = _taken_out(old), _taken_out(new)
        is_inbound, title = either.traffic_direction == INBOUND, f"listener {either.name}"
        own = said(old, new, _OWN_TERMS) if before and after else [Said("it is removed")]
        lost = [each for name, each in earlier.items() if (own or each != later.get(name)) and not chains.refuses(each)]
        if lost:
            connections = () if own else chains.held_connections(lost, earlier.values(), is_inbound)
            subject, is_own = self._subject(either)
            yield Drain(either.name, "" if is_own else subject, connections, "; ".join(each.text for each in own))
        if not (before and after):
            yield from self._of_whole(either, later or earlier, is_added=bool(after))
            return
        changed = [name for name in earlier.keys() & later.keys() if earlier[name] != later[name]]
        for side in (earlier, later):  # Changes to policies are told from the filters that ECDS serves.
            side.update({name: chains.unguarded(side[name]) for name in changed})
        if not own and earlier == later:
            return
        changes = list(self._of_ports(earlier, later) if is_inbound else self._of_chains(either, earlier, later))
        # What a listener has to detect follows from its chains.
        changes += [
            Change(Topic.LISTENER, title, *each, is_own=True) for each in own if not changes or each.before is None
        ]
        yield from changes or [Change(Topic.LISTENER, title, "its filter chains change", is_own=True)]

    def _subject(self, listener: Listener) -> tuple[str, bool]:
        """An outbound listener at a Service's address goes by that Service."""
        socket = listener.address.socket_address
        if listener.HasField("bind_to_port") and (host := self._names.host_at(socket.address)):
            return self._names.host(host, socket.port_value), False
        return f"listener {listener.name}", True

    def _of_whole(self, listener: Listener, held: _Chains, is_added: bool) -> Iterator[Change | Implied]:
        subject, is_own = self._subject(listener)
        for chain in held.values():
            words = self._of_lone_chain(subject, chain, is_added)
            change = Change(Topic.LISTENER if is_own else Topic.ROUTE, subject, *words, is_own=is_own)
            yield change if is_own else Implied(change, reach(subject, is_added))

    def _of_lone_chain(self, subject: str, chain: FilterChain, is_added: bool) -> Said:
        takes, does = chains.takes(chain), chains.does(self._names, subject, chain)
        return Said(f"now takes {takes}: {does}" if is_added else f"no longer takes {takes}; it was {does}")

    def _of_chains(self, listener: Listener, before: _Chains, after: _Chains) -> Iterator[Change]:
        subject, is_own = self._subject(listener)
        topic = Topic.LISTENER if is_own else Topic.ROUTE
        old, new = (
            {each.filter_chain_match.SerializeToString(): each for each in side.values()} for side in (before, after)
        )
        for match, chain in (old | new).items():
            if match not in old or match not in new:
                yield Change(topic, subject, *self._of_lone_chain(subject, chain, match in new), is_own=is_own)
                continue
            for each in self._of_chain(subject, old[match], chain):
                yield _placed(Change(topic, subject, *each, rule=chains.takes(old[match]), is_own=is_own))

    def _of_chain(self, subject: str, before: FilterChain, after: FilterChain) -> Iterable[Said]:
        """Most sidecars' inbound chains are the same as their neighbours', and are compared once."""
        return () if before == after else self._of_encoded_chain(subject, encode(before), encode(after))

    def _of_encoded_chain_afresh(self, subject: str, one: bytes, other: bytes) -> list[Said]:
        old, new = (chains.unguarded(FilterChain.FromString(each)) for each in (one, other))
        found = chains.chain_changes(self._names, subject, _unnamed(old), _unnamed(new))
        return found or ([Said("name of the filter chain", old.name, new.name)] if old.name != new.name else [])

    def _of_ports(self, before: _Chains, after: _Chains) -> Iterator[Change]:
        """A port's chains follow from its mutual TLS mode and its protocol."""
        old, new = _by_port(before), _by_port(after)
        modes = {port: (_mode(old, port), _mode(new, port)) for port in old | new}
        for port, (was, now) in modes.items():
            subject = chains.port_words(port)
            if was != now:
                is_uniform = len(set(modes.values())) == 1
                yield Change(Topic.SECURITY, "" if is_uniform else subject, "mutual TLS", was, now, is_own=True)
            protocols = _protocol(old, port), _protocol(new, port)
            if protocols[0] != protocols[1] and all(protocols):
                yield Change(Topic.LISTENER, subject, "protocol", *protocols, is_own=True)
            for name in sorted(old.get(port, {}).keys() & new.get(port, {}).keys()):
                one, other = old[port][name], new[port][name]
                if (chains.is_http(one), chains.refuses(one)) == (chains.is_http(other), chains.refuses(other)):
                    found = self._of_chain(subject, one, other)
                    yield from (_placed(Change(Topic.LISTENER, subject, *each, is_own=True)) for each in found)


def _taken_out(listener: Listener) -> _Chains:
    """Leaves the listener with its own fields."""
    held = Listener(filter_chains=listener.filter_chains)
    listener.ClearField("filter_chains")
    return {each.name: each for each in held.filter_chains}


def _unnamed(chain: FilterChain) -> FilterChain:
    copy = FilterChain()
    copy.CopyFrom(chain)
    copy.name = ""
    return copy


def _placed(change: Change) -> Change:
    is_everywhere = change.setting.startswith(chains.OF_THE_MESH)
    return change._replace(topic=Topic.LISTENER, subject="", rule="", is_own=True) if is_everywhere else change


def _by_port(held: _Chains) -> dict[int, _Chains]:
    ports = defaultdict[int, _Chains](dict)
    for name, chain in held.items():
        if (port := chains.port_of(chain)) != INBOUND_CAPTURE:
            ports[port][name] = chain
    return dict(ports)


def _serving(ports: dict[int, _Chains], port: int) -> list[FilterChain]:
    return [each for each in ports.get(port, ports.get(0, {})).values() if not chains.refuses(each)]


def _mode(ports: dict[int, _Chains], port: int) -> str:
    from_mesh = set(map(chains.is_from_mesh, _serving(ports, port)))
    if not from_mesh:
        return "STRICT, and no caller gets in: this proxy has no certificate"
    return "PERMISSIVE" if len(from_mesh) == 2 else "STRICT" if True in from_mesh else "off"


def _protocol(ports: dict[int, _Chains], port: int) -> str:
    are_http = set(map(chains.is_http, _serving(ports, port)))
    return "detected" if len(are_http) == 2 else "HTTP" if True in are_http else "TCP" if are_http else ""


def _inspects(listener: Listener, protocol: str) -> str:
    for each in listener.listener_filters:
        if each.name.endswith(f".{protocol}_inspector"):
            ports = sorted({rule.destination_port_range.start for rule in each.filter_disabled.or_match.rules})
            return f"on except on {', '.join(map(str, ports))}" if ports else "on"
    return "off"


def _wait(listener: Listener) -> str:
    return shown(listener.listener_filters_timeout).replace(NONE, "unlimited")
