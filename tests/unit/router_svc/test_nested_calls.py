"""Tests of nested calls under `skillway.testing`."""

import asyncio

from skillway import Context, Progress, skill, testing


def test_testing_call_uses_stub_skills_and_records_progress():
    @skill("outer", version="1.0.0", effect="read")
    async def double_numbers(context: Context) -> list[int]:
        """Double two numbers."""
        context.progress(150)
        return list(
            await asyncio.gather(*(context.call("double", {"n": number}) for number in (1, 2)))
        )

    reports = []
    assert testing.call(double_numbers, skills={"double": lambda n: 2 * n}, progress=reports) == [
        2,
        4,
    ]
    assert reports == [Progress(100)]
