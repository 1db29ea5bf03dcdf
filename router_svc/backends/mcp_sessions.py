"""Caches a router's open sessions on MCP servers, and terminates those that it evicts."""

import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from cachetools import LRUCache

from router_svc.backends.mcp_port import CleanupSender
from router_svc.dispatch import Dispatch
from router_svc.pipeline.calls import ClaimedCall
from skillway_common.mcp import negotiation
from skillway_common.mcp.protocol import Transport
from skillway_common.mcp.session import Session
from skillway_common.mcp.streamable_http import build_termination_request

MAX_SESSIONS = 10_000
"""Beyond this count, the least recently used session is ended."""


class _CallerSession(NamedTuple):
    session: Session
    dispatch: Dispatch
    """The call that opened the session, whose endpoint and caller are used to end it."""


class SessionCache:
    """A server may keep state in a session, so no two callers share a session that has an id."""

    def __init__(self, cleanup_sender: CleanupSender) -> None:
        self._cleanup_sender = cleanup_sender
        self._shared_sessions: LRUCache[Hashable, Session] = LRUCache(MAX_SESSIONS)
        self._caller_sessions: OrderedDict[Hashable, _CallerSession] = OrderedDict()
        self._should_probe: LRUCache[Hashable, bool] = LRUCache(MAX_SESSIONS)

    def get_session(self, call: ClaimedCall) -> Session | None:
        key = _get_caller_key(call)
        entry = self._caller_sessions.get(key)
        if entry is None:
            return self._shared_sessions.get(_get_server_key(call))
        self._caller_sessions.move_to_end(key)
        return entry.session

    async def open_session(self, call: ClaimedCall, transport: Transport) -> Session:
        server_key = _get_server_key(call)
        remaining_seconds = call.dispatch.deadline - time.monotonic()
        session = await negotiation.open_session(
            transport,
            should_probe=self._should_probe.get(server_key, True),
            # A server that ignores the probe must leave time for the call.
            probe_timeout_seconds=min(negotiation.PROBE_TIMEOUT_SECONDS, remaining_seconds / 2),
        )
        self._should_probe[server_key] = session.is_stateless
        if session.id is None:
            self._shared_sessions[server_key] = session
            return session
        new_entry = _CallerSession(session, call.dispatch)
        entry = self._caller_sessions.setdefault(_get_caller_key(call), new_entry)
        if entry.session.id != session.id:  # A concurrent call has opened the caller's session.
            self._end_session(new_entry)
        if len(self._caller_sessions) > MAX_SESSIONS:
            self._end_session(self._caller_sessions.popitem(last=False)[1])
        return entry.session

    def discard_session(self, call: ClaimedCall, session: Session) -> None:
        """Remove the lost `session`, unless a concurrent call has already replaced it."""
        caller_key = _get_caller_key(call)
        entry = self._caller_sessions.get(caller_key)
        if entry and entry.session == session:
            del self._caller_sessions[caller_key]
        server_key = _get_server_key(call)
        if self._shared_sessions.get(server_key) == session:
            del self._shared_sessions[server_key]

    def end_all_sessions(self) -> None:
        while self._caller_sessions:
            self._end_session(self._caller_sessions.popitem()[1])

    def _end_session(self, entry: _CallerSession) -> None:
        self._cleanup_sender.start_request(entry.dispatch, build_termination_request(entry.session))


def _get_server_key(call: ClaimedCall) -> Hashable:
    endpoint = call.version.endpoint
    assert endpoint
    return endpoint.upstream, endpoint.url


def _get_caller_key(call: ClaimedCall) -> Hashable:
    caller = call.context.caller
    return _get_server_key(call), caller.issuer, caller.client, caller.subject
