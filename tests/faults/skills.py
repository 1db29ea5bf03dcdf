"""The skills that the executors serve. Each result reports its tag, subject and code version."""

import asyncio
import os
import random

from skillway import Context, skill

VERSION = os.environ["FAULTS_VERSION"]
_effects_fd = os.open(os.environ["FAULTS_EFFECTS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def _build_result(ctx, tag):
    return {"tag": tag, "subject": ctx.caller.subject, "code": VERSION}


async def _record_effect(ctx, tag):
    os.write(_effects_fd, f"{ctx.caller.subject} {tag}\n".encode())
    # This delay lets faults occur between the side effect and the result.
    await asyncio.sleep(random.random() / 50)
    return _build_result(ctx, tag)


@skill("moving.read", version=VERSION, effect="read", examples=["look up the parcel"])
async def read_versioned(ctx: Context, tag: str) -> dict[str, str]:
    """Return `tag`, after two seconds if it is "slow"."""
    if tag == "slow":
        await asyncio.sleep(2)
    return _build_result(ctx, tag)


@skill("moving.write", version=VERSION, effect="write")
async def write_versioned(ctx: Context, tag: str) -> dict[str, str]:
    """Record `tag` as a side effect."""
    return await _record_effect(ctx, tag)


@skill("steady.cached", version="1.0.0", effect="read", policy={"cacheSeconds": 2})
async def read_cached(ctx: Context, tag: str) -> dict[str, str]:
    """Return `tag` as a cacheable result."""
    return _build_result(ctx, tag)


@skill("steady.write", version="1.0.0", effect="write")
async def write_fixed_version(ctx: Context, tag: str) -> dict[str, str]:
    """Record `tag` as a side effect of a job or a composite step."""
    return await _record_effect(ctx, tag)
