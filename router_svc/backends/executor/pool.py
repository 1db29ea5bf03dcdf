"""Keeps a stream to every registered executor, and selects one for each call."""

import random
import time
from collections import defaultdict
from collections.abc import Container

from router_svc.backends.executor.stream import ExecutorStream, StreamHandlers
from router_svc.catalog.snapshot import Snapshot, Version
from router_svc.dispatch import NotStartedError
from skillway.errors import Code
from skillway.messages import Message
from skillway_common.server.channels import Tls
from skillway_common.server.tasks import Signal, StartTask

CONNECT_TIMEOUT_SECONDS = 2.0
"""How long a call waits for an instance that is registered but not yet connected."""
MAX_PENDING_CALLS = 10_000
"""At this many calls in flight on its stream, an instance counts as unavailable."""


class ExecutorPool:
    def __init__(self, start_task: StartTask, tls: Tls, handlers: StreamHandlers) -> None:
        self._start_task = start_task
        self._tls = tls
        self._handlers = handlers
        self._streams: dict[str, ExecutorStream] = {}
        self._streams_by_skill: dict[tuple[str, str], list[ExecutorStream]] = {}
        """By `name@version` and the digest of the schemas that the instance's code has."""
        self._connected = Signal()

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        instances = snapshot.instances
        for instance_id, stream in self._streams.items():
            stream.is_registered = instance_id in instances
        new_instance_ids = instances.keys() - self._streams.keys()
        for instance_id in new_instance_ids:
            stream = ExecutorStream(
                instances[instance_id], self._tls, self._handlers, self._connected.notify
            )
            self._streams[instance_id] = stream
            self._start_task(self._run_stream(stream))
        if new_instance_ids:
            self._rebuild_index()

    def get_stream(self, instance_id: str) -> ExecutorStream | None:
        return self._streams.get(instance_id)

    def has_instance(self, version: Version) -> bool:
        return any(not stream.is_draining for stream in self._get_streams(version))

    def select_stream(
        self, version: Version, excluded_ids: Container[str | None] = ()
    ) -> ExecutorStream | None:
        """Return the ready stream with the fewest calls in flight, preferring healthy instances."""
        ready_streams = [
            stream
            for stream in self._get_streams(version)
            if stream.is_connected
            and not stream.is_draining
            and len(stream.pending_requests) < MAX_PENDING_CALLS
            and stream.instance.id not in excluded_ids
        ]
        if len(ready_streams) <= 1:
            return ready_streams[0] if ready_streams else None
        now = time.monotonic()
        weights = [
            stream.outlier_detectors[version.ref].get_weight(now) for stream in ready_streams
        ]
        # The threshold is relative to the best weight, so one stream remains if all are ejected.
        min_weight = random.random() * max(weights)
        candidates = (
            stream
            for stream, weight in zip(ready_streams, weights, strict=True)
            if weight >= min_weight
        )
        selected = min(
            candidates, key=lambda stream: len(stream.pending_requests) + random.random()
        )
        selected.outlier_detectors[version.ref].record_selection(now)
        return selected

    async def wait_for_stream(self, version: Version, deadline: float) -> ExecutorStream:
        """Wait for a registered instance of `version` to connect, or raise NotStartedError."""

        def has_ready_stream() -> bool:
            streams = self._get_streams(version)
            return any(stream.is_connected and not stream.is_draining for stream in streams)

        if self.has_instance(version):
            timeout_seconds = min(CONNECT_TIMEOUT_SECONDS, deadline - time.monotonic())
            await self._connected.wait_until(has_ready_stream, timeout_seconds)
        stream = self.select_stream(version)
        if stream is None:
            raise NotStartedError(Code.UNAVAILABLE, Message("executor.none_ready", ref=version.ref))
        return stream

    async def wait_for_instance(self, instance_id: str) -> ExecutorStream | None:
        """Return the stream to `instance_id`, or None if it does not connect in time."""
        stream = self._streams.get(instance_id)
        if stream and await self._connected.wait_until(
            lambda: stream.is_connected, CONNECT_TIMEOUT_SECONDS
        ):
            return stream
        return None

    def list_stream_states(self) -> list[str]:
        return [stream.state for stream in self._streams.values()]

    def _get_streams(self, version: Version) -> list[ExecutorStream]:
        return self._streams_by_skill.get((version.ref, version.schemas_digest), [])

    async def _run_stream(self, stream: ExecutorStream) -> None:
        while stream.is_registered:  # The instance may register again while its channel closes.
            await stream.run()
        del self._streams[stream.instance.id]
        self._rebuild_index()

    def _rebuild_index(self) -> None:
        streams_by_skill = defaultdict(list)
        for stream in self._streams.values():
            for ref_and_digest in stream.instance.skills.items():
                streams_by_skill[ref_and_digest].append(stream)
        self._streams_by_skill = dict(streams_by_skill)
