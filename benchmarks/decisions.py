"""Fills a log with a day of generated decisions, a tenth of them sentences."""

import random
import time
from pathlib import Path

import msgspec

from router_svc.decisions.log import MAX_PENDING_BYTES, DecisionLog
from router_svc.decisions.sqlite import open_sqlite_sink
from skillway.caller import Caller
from skillway_common.decisions import Decision, Features, RecordedRoutingInputs, ScoredCandidate
from skillway_common.server.tasks import run_in_background
from skillway_common.telemetry.traces import generate_hex_id

TIME_SPAN_SECONDS = 80_000
SKILL_COUNT = 200
USER_COUNT = 5000
SENTENCE_RATIO = 0.1


def generate_decision(timestamp: float, index: int) -> Decision:
    skill = f"skill.{random.randrange(SKILL_COUNT)}"
    user_index = random.randrange(USER_COUNT)
    position = int(timestamp * 1e6)
    decision = Decision(
        generate_hex_id(64), generate_hex_id(128), timestamp, "call", 0, 1, position, "router-1"
    )
    decision.caller = Caller("skillway", "agent", f"user-{user_index}")
    decision.conversation_id = f"talk-{user_index}-{int(timestamp) // 3600}"
    decision.skill = skill
    decision.version = "1.0.0"
    decision.tokens = 75
    decision.arguments = {"order_id": str(index)}
    decision.summary = {"status": "string"}
    if random.random() < SENTENCE_RATIO:
        decision.kind = "route"
        decision.text = f"where has order {index} got to"
        decision.outcome = "call"
        decision.features = Features("other", "examples", [str(index)])
        decision.candidates = [
            ScoredCandidate(f"skill.{rank}", 1 / (rank + 1)) for rank in range(8)
        ]
        decision.routing_inputs = RecordedRoutingInputs("call", skill, ("*",))
    return decision


async def fill_log(file: Path, decision_count: int) -> Decision:
    """Write `decision_count` decisions to the SQLite log in `file`, and return the oldest."""
    start_time = time.time() - TIME_SPAN_SECONDS
    async with open_sqlite_sink(file, 14, 2**40) as sink:
        log = DecisionLog(sink, 14)
        async with run_in_background(log.run()):
            oldest_decision = generate_decision(start_time, 0)
            for index in range(decision_count):
                timestamp = start_time + TIME_SPAN_SECONDS * index / decision_count
                decision = generate_decision(timestamp, index) if index else oldest_decision
                log.add_decision(decision, msgspec.json.encode(decision))
                if log.pending_bytes > MAX_PENDING_BYTES / 2 or index == decision_count - 1:
                    await log.flush()
    return oldest_decision
