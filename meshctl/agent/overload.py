"""The overload manager: how a gateway or a node's Envoy sheds load before the kernel would kill it."""

from datetime import timedelta
from typing import Any, NamedTuple

from envoy_data_plane.envoy.config.overload import v3 as overload
from envoy_data_plane.envoy.extensions.resource_monitors.downstream_connections import v3 as connections
from envoy_data_plane.envoy.extensions.resource_monitors.fixed_heap import v3 as fixed_heap
from envoy_data_plane.google import protobuf

_HEAP = "envoy.resource_monitors.fixed_heap"
_CONNECTIONS = "envoy.resource_monitors.global_downstream_max_connections"
_MIB = 2**20
_BYTES_PER_CONNECTION = 32 * 2**10
_MOST_CONNECTIONS = 200_000  # With their upstream connections, they fit systemd's hard limit of 524,288 files.


class OverloadLimits(NamedTuple):
    memory_limit: int | None = None
    max_connections: int | None = None

    @property
    def heap_bytes(self) -> int | None:
        """The heap's limit: under half of the memory, since for a slow reader the kernel buffers as much again."""
        return self.memory_limit and max(self.memory_limit * 7 // 16 - 8 * _MIB, self.memory_limit // 3)

    @property
    def connections(self) -> int | None:
        by_memory = self.memory_limit and min(self.memory_limit // _BYTES_PER_CONNECTION, _MOST_CONNECTIONS)
        return self.max_connections or by_memory


def overload_manager(limits: OverloadLimits) -> overload.OverloadManager | None:
    manager = overload.OverloadManager(refresh_interval=timedelta(milliseconds=50))
    if limits.heap_bytes:
        manager.resource_monitors.append(
            _monitor(_HEAP, fixed_heap.FixedHeapConfig(max_heap_size_bytes=limits.heap_bytes))
        )
        manager.actions += _heap_actions()
        manager.loadshed_points += [
            _shed_point("tcp_listener_accept", 0.9),
            # Headers that never end fill the heap before there is any request to refuse.
            _shed_point("hcm_ondata_creating_codec", 0.9),
            _shed_point("http1_server_abort_dispatch", 1.0),
            _shed_point("http2_server_go_away_and_close_on_dispatch", 1.0),
        ]
        manager.buffer_factory_config = overload.BufferFactoryConfig(minimum_account_to_track_power_of_two=16)
    if limits.connections:
        limit = connections.DownstreamConnectionsConfig(max_active_downstream_connections=limits.connections)
        manager.resource_monitors.append(_monitor(_CONNECTIONS, limit))
    if not manager.resource_monitors:
        return None
    manager.actions.append(_closing_idle_connections([monitor.name for monitor in manager.resource_monitors]))
    return manager


def _heap_actions() -> list[overload.OverloadAction]:
    release = overload.ShrinkHeapConfig(timer_interval=timedelta(seconds=1), max_unfreed_memory_bytes=_MIB)
    return [
        _action("shrink_heap", [_above(0.6)], release),
        _action("stop_accepting_requests", [_above(0.9)]),
        _action("reset_high_memory_stream", [_between(_HEAP, 0.8, 0.9)]),
    ]


def _closing_idle_connections(monitors: list[str]) -> overload.OverloadAction:
    """Shortens the timeouts of connections with no request alone, so that a quiet WebSocket outlasts a flood."""
    kinds = overload.ScaleTimersOverloadActionConfigTimerType
    timers = [
        overload.ScaleTimersOverloadActionConfigScaleTimer(timer=kind, min_timeout=timedelta(seconds=2))
        for kind in (kinds.HTTP_DOWNSTREAM_CONNECTION_IDLE, kinds.TRANSPORT_SOCKET_CONNECT)
    ]
    config = overload.ScaleTimersOverloadActionConfig(timer_scale_factors=timers)
    return _action("reduce_timeouts", [_between(monitor, 0.6, 0.8) for monitor in monitors], config)


def _monitor(name: str, config: Any) -> overload.ResourceMonitor:
    return overload.ResourceMonitor(name=name, typed_config=protobuf.Any.pack(config))


def _action(name: str, triggers: list[overload.Trigger], config: Any = None) -> overload.OverloadAction:
    packed = None if config is None else protobuf.Any.pack(config)
    return overload.OverloadAction(name=f"envoy.overload_actions.{name}", triggers=triggers, typed_config=packed)


def _shed_point(name: str, share: float) -> overload.LoadShedPoint:
    return overload.LoadShedPoint(name=f"envoy.load_shed_points.{name}", triggers=[_above(share)])


def _above(share: float) -> overload.Trigger:
    return overload.Trigger(name=_HEAP, threshold=overload.ThresholdTrigger(value=share))


def _between(monitor: str, start: float, full: float) -> overload.Trigger:
    scaled = overload.ScaledTrigger(scaling_threshold=start, saturation_threshold=full)
    return overload.Trigger(name=monitor, scaled=scaled)
