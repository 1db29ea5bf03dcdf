"""Tests of the retrieval index with the real embedding model."""

import random

import msgspec
import pytest

from router_svc.routing.retrieval import index
from router_svc.routing.retrieval.index import Index
from router_svc.routing.retrieval.profiles import Profile, Query, get_profile_texts
from skillway.manifest.model import Manifest
from tests.support.stack import make_manifest

WORDS = [
    "apple",
    "train",
    "cloud",
    "invoice",
    "guitar",
    "river",
    "doctor",
    "ladder",
    "candle",
    "tiger",
    "market",
    "rocket",
]


async def build_profile(encoder, description):
    skill = msgspec.convert(make_manifest("skill", description=description), Manifest)
    return Profile.from_manifest(skill, await encoder.encode(get_profile_texts(skill)))


@pytest.mark.parametrize("keywords_only", [False, True])
async def test_incrementally_updated_index_ranks_like_rebuilt_index(
    encoder, monkeypatch, keywords_only
):
    monkeypatch.setattr(index, "BLOCK_SIZE", 4)
    rng = random.Random(1)
    profiles = {}
    updated_index = Index({})
    [vector] = await encoder.encode(["apple river"])
    query = (
        Query.from_text("apple river") if keywords_only else Query.from_text("apple river", vector)
    )
    for _ in range(120):
        name = f"s{rng.randrange(50)}"
        profiles = dict(profiles)
        if rng.random() < 0.2:
            profiles.pop(name, None)
        else:
            profiles[name] = await build_profile(encoder, " ".join(rng.sample(WORDS, 5)))
        updated_index = Index(profiles, updated_index)
        assert updated_index.rank_skills(query)[:1] == Index(profiles).rank_skills(query)[:1]
    assert len(profiles) > index.POOL_SIZE
    last_name = max(profiles)
    assert [
        candidate.skill for candidate in updated_index.rank_skills(query, last_name.__eq__)
    ] == [last_name]


async def test_english_query_finds_chinese_skill_among_english_skills(encoder):
    profiles = {word: await build_profile(encoder, f"Look up a {word}.") for word in WORDS}
    profiles["weather"] = await build_profile(encoder, "查询明天的天气预报")
    text = "what will the weather be tomorrow"
    [vector] = await encoder.encode([text])
    assert Index(profiles).rank_skills(Query.from_text(text, vector))[0].skill == "weather"
