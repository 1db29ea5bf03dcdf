"""Generates calls, pushes and catalog reads throughout a run, and records their outcomes."""

import asyncio
import itertools
import json
import sys
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import msgspec

from skillway.errors import SkillwayError
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server.channels import Tls
from tests.faults.history import Attempt, Observation, Push
from tests.faults.system import System
from tests.support.processes import ADMIN_KEY
from tests.support.stack import make_manifest

CALLER_COUNT = 24
SUBJECTS = ["ann", "bo", "cy", "di"]
# A push of the large group needs more than one etcd transaction.
GROUP_SIZES = {f"group{index}": 4 for index in range(8)} | {"large": 150}
MAX_ATTEMPTS = 6
RESPONSE_TIMEOUT_SECONDS = 15
NO_RESPONSE = "no response"
KEYED_WRITE_SKILLS = ("moving.write", "http.write", "composite.write")


class LoadGenerator:
    def __init__(self, system: System, random):
        self._system = system
        self._history = system.history
        self._random = random
        self._ready_routers = list(system.routers)
        """The routers that a load balancer would use."""
        self._last_error_at = time.monotonic()
        self._call_started_at_by_task = {}
        self._tag_numbers = itertools.count()
        self.should_push = True

    def create_coroutines(self):
        callers = (self._run_caller() for _ in range(CALLER_COUNT))
        return [*callers, self._poll_readiness(), self._run_publisher(), self._run_observer()]

    def is_stable(self, period_seconds, since):
        """Return whether no call failed in the last `period_seconds`, and none is overdue.

        A call in flight is overdue if it started before that period or before the time `since`.
        """
        period_started_at = time.monotonic() - period_seconds
        oldest_call_started_at = min(self._call_started_at_by_task.values(), default=0)
        return (
            self._last_error_at < period_started_at
            and max(period_started_at, since) < oldest_call_started_at
        )

    async def list_router_skills(self, router, prefix=""):
        """Return the version of each skill under `prefix` on `router`, or None on an error."""
        path = f"/v1/skills?limit=1000&prefix={prefix}"
        status, body = await self._send_request(router, "GET", path, subject="ann")
        if status != 200:
            return None
        return {skill["name"]: skill["version"] for skill in body["skills"]}

    async def repeat_writes(self, since):
        """Resend each successful write that started at or after the time `since`."""
        writes = {
            (attempt.skill, attempt.subject, attempt.tag)
            for attempt in self._history.attempts
            if attempt.started_at >= since
            and attempt.result
            and attempt.skill in KEYED_WRITE_SKILLS
        }
        await asyncio.gather(*(self._call_with_retries(*write, is_first=False) for write in writes))

    async def _poll_readiness(self):
        while True:
            routers = list(self._system.routers)
            ready_flags = await asyncio.gather(*map(self._system.is_ready, routers))
            ready_routers = list(itertools.compress(routers, ready_flags))
            self._ready_routers = ready_routers or self._ready_routers
            await asyncio.sleep(0.1)

    async def _run_caller(self):
        weights = {
            self._call_read: 70,
            self._call_cached_read: 8,
            self._route_text: 2,
            self._call_write: 18,
            self._run_job: 2,
        }
        while True:
            [operation] = self._random.choices(list(weights), list(weights.values()))
            self._call_started_at_by_task[asyncio.current_task()] = time.monotonic()
            await operation(self._random.choice(SUBJECTS), f"t{next(self._tag_numbers)}")

    async def _call_read(self, subject, tag):
        await self._call_once("moving.read", subject, tag)

    async def _call_cached_read(self, subject, _):
        await self._call_once("steady.cached", subject, "the same for all")

    async def _route_text(self, subject, tag):
        await self._call_once(
            "moving.read", subject, tag, route_path="/v1/route", text="look up the parcel"
        )

    async def _call_write(self, subject, tag):
        """Send a write, and sometimes a duplicate with the same idempotency key.

        The duplicate is concurrent, sequential, or concurrent from another subject.
        """
        skill = self._random.choice(["moving.write"] * 4 + ["http.write", "composite.write"])
        first_call = self._call_with_retries(skill, subject, tag)
        match self._random.randrange(8):
            case 0:
                duplicate_call = self._call_with_retries(skill, subject, tag, is_first=False)
                await asyncio.gather(first_call, duplicate_call)
            case 1:
                await first_call
                await self._call_with_retries(skill, subject, tag, is_first=False)
            case 2:
                duplicate_call = self._call_with_retries(skill, _get_other_subject(subject), tag)
                await asyncio.gather(first_call, duplicate_call)
            case _:
                await first_call

    async def _call_with_retries(self, skill, subject, tag, *, is_first=True, **fields):
        """Call `skill` up to `MAX_ATTEMPTS` times, retrying even non-retryable errors."""
        for attempt_index in range(MAX_ATTEMPTS):
            is_first_attempt = is_first and attempt_index == 0
            body = await self._call_once(
                skill, subject, tag, is_first=is_first_attempt, idempotency_key=tag, **fields
            )
            if body:
                return body
            await asyncio.sleep(0.02 * 2**attempt_index)
        return None

    async def _run_job(self, subject, tag):
        """Start a job as `subject`, then poll it as another subject and as `subject`."""
        job = await self._call_with_retries("steady.write", subject, tag, **{"async": True})
        if not job:
            return
        path = f"/v1/jobs/{job['job_id']}"
        for polling_subject in (_get_other_subject(subject), subject):
            await asyncio.sleep(0.02)
            started_at = time.monotonic()
            router = self._random.choice(self._ready_routers)
            _, body = await self._send_request(router, "GET", path, subject=polling_subject)
            attempt = Attempt(
                started_at=started_at,
                router=router.instance_id,
                skill="steady.write",
                subject=polling_subject,
                tag=tag,
                is_first=False,
            )
            self._record_attempt(attempt, body.get("result", {}))

    async def _call_once(self, skill, subject, tag, *, is_first=True, route_path=None, **fields):
        """Send and record one request. Return the response body, or None on an error."""
        started_at = time.monotonic()
        router = self._random.choice(self._ready_routers)
        status, body = await self._send_request(
            router,
            "POST",
            route_path or f"/v1/call/{skill}",
            subject=subject,
            body={"arguments": {"tag": tag}, **fields},
        )
        error = body.get("error", {}).get("code", NO_RESPONSE) if status >= 300 else None
        if route_path and not error and body["outcome"] != "call":
            error = body["outcome"]
        # IN_PROGRESS is not a failure: it means that a concurrent duplicate arrived first.
        is_first = is_first and error != "IN_PROGRESS"
        if error and error != "IN_PROGRESS":
            self._last_error_at = time.monotonic()
        attempt = Attempt(
            started_at=started_at,
            router=router.instance_id,
            skill=skill,
            subject=subject,
            tag=tag,
            is_first=is_first,
            error=error,
        )
        self._record_attempt(attempt, body.get("result", body))
        if error and "idempotency_key" not in fields:
            await asyncio.sleep(0.02)
        return None if error else body

    def _record_attempt(self, attempt, result):
        if "_gateway" in result:
            subject = sys.intern(result["subject"])
            code_version = sys.intern(result.get("code", ""))
            attempt.version = sys.intern(result["_gateway"]["version"])
            attempt.result = (subject, result["tag"], code_version)
        self._history.attempts.append(attempt)

    async def _send_request(self, router, method, path, *, subject, body=None):
        """Return the response's status and body, or status 599 if no response arrives."""
        headers = {"Authorization": f"Bearer {ADMIN_KEY}", "Skillway-Subject": subject}
        with suppress(aiohttp.ClientError, TimeoutError):
            async with (
                asyncio.timeout(RESPONSE_TIMEOUT_SECONDS),
                self._system.http.request(
                    method,
                    f"http://{router.address}{path}",
                    headers=headers,
                    data=body and msgspec.json.encode(body),
                ) as response,
            ):
                return response.status, msgspec.json.decode(await response.read())
        return 599, {}

    async def _run_publisher(self):
        endpoint = {"method": "GET", "url": "http://127.0.0.1:1/"}
        for minor_version, group in enumerate(itertools.cycle(GROUP_SIZES), 1):
            if group == "large" and minor_version % 5 != 4:
                continue
            manifests = (
                make_manifest(f"{group}.{index}", f"1.{minor_version}.0", endpoint=endpoint)
                for index in range(GROUP_SIZES[group])
            )
            encoded_manifests = [json.dumps(document).encode() for document in manifests]
            acknowledged_at = None
            with suppress(SkillwayError, TimeoutError):
                async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                    await self._system.registry_client.push(encoded_manifests, activate=True)
                acknowledged_at = time.monotonic()
            self._history.pushes.append(Push(group, minor_version, acknowledged_at))
            if not self.should_push:
                return
            await asyncio.sleep(0.5)

    async def _run_observer(self):
        """Record the active versions of the group that was pushed last, or of the next group."""
        groups = list(GROUP_SIZES)
        pushes = self._history.pushes
        while True:
            last_index = groups.index(pushes[-1].group) if pushes else 0
            group = groups[(last_index + self._random.randrange(2)) % len(groups)]
            server = self._random.choice([*self._ready_routers, *self._system.registries])
            started_at = time.monotonic()
            instance_id = server.instance_id
            versions = None
            with suppress(SkillwayError, TimeoutError):
                async with asyncio.timeout(1):
                    versions = await self._list_active_versions(server, f"{group}.")
            if versions is not None and instance_id == server.instance_id:
                skill_counts = Counter(map(parse_minor_version, versions))
                observation = Observation(started_at, instance_id, group, skill_counts)
                self._history.observations.append(observation)
            await asyncio.sleep(0.05)

    async def _list_active_versions(self, server, prefix):
        if server.name.startswith("router"):
            listing = await self.list_router_skills(server, prefix)
            return listing and listing.values()
        async with connect_to_registry(server.address, ADMIN_KEY, Tls()) as registry:
            summaries = await registry.list_skills(prefix)
            return [summary.version for summary in summaries if summary.state == "active"]


def parse_minor_version(version):
    return int(version.split(".")[1])


def _get_other_subject(subject):
    return SUBJECTS[SUBJECTS.index(subject) - 1]
