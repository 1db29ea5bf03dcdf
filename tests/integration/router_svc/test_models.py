"""Tests of operator-supplied models: a local directory, an embeddings API and a chat model."""

import json
from pathlib import Path

import huggingface_hub
import msgspec
import numpy as np
import platformdirs
import pytest
from aiohttp import web

from router_svc.config import Config
from router_svc.routing.retrieval import model_loader
from skillway.errors import SkillwayError
from tests.support.processes import run_cli
from tests.support.stack import make_input_schema

WEATHER = {"description": "Get the forecast.", "intent": {"examples": ["will it rain today"]}}
SONG = {"description": "Find a song.", "intent": {"examples": ["play some jazz"]}}
TEXT_WITHOUT_KEYWORD_MATCH = "umbrella needed?"


async def add_configured_router(stack, keywords_only=False, **document):
    config = msgspec.convert(document, Config)
    stack.router = await stack.add_router(config=config, keywords_only=keywords_only)


async def get_top_skills(stack, text):
    """Return a list with the name of the top candidate for `text`, or an empty list."""
    candidates = (await stack.route(text, dry_run=True)).body["candidates"]
    return [candidate["skill"] for candidate in candidates[:1]]


@pytest.fixture
def model_directory(encoder):
    """Return the directory of the English model in its published format."""
    repository, _, revision = model_loader.ENGLISH_MODEL.partition("@")
    return Path(
        huggingface_hub.hf_hub_download(repository, model_loader.WEIGHTS_FILE, revision=revision)
    ).parent


async def test_weights_directory_and_onnx_export_give_same_embeddings(
    stack, upstream, model_directory, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    await add_configured_router(stack, embeddings=str(model_directory))
    await stack.publish(
        upstream.make_manifest("weather", **WEATHER), upstream.make_manifest("song", **SONG)
    )
    assert await get_top_skills(stack, TEXT_WITHOUT_KEYWORD_MATCH) == ["weather"]
    [onnx_file] = (tmp_path / "cache").glob("**/model.onnx")
    weights_model, onnx_export = [
        await model_loader.load_encoder_from_directory(directory)
        for directory in (model_directory, onnx_file.parent)
    ]
    assert np.allclose(await weights_model.encode(["hello"]), await onnx_export.encode(["hello"]))


@pytest.mark.parametrize("file_names", [[], ["model.onnx"], ["model.safetensors"]])
async def test_directory_without_valid_model_raises_error(tmp_path, monkeypatch, file_names):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in file_names:
        (tmp_path / name).write_text("no model")
    with pytest.raises(SkillwayError, match=f"The model in {tmp_path} cannot be used: .+"):
        await model_loader.load_encoder_from_directory(tmp_path)


async def test_embeddings_api_is_used_and_failure_falls_back_to_keywords(
    stack, upstream, encoder, monkeypatch
):
    async def respond_with_embeddings(request):
        embeddings = await encoder.models[1].embed((await request.json())["input"])
        data = [
            {"index": index, "embedding": vector.tolist()}
            for index, vector in enumerate(embeddings)
        ]
        return web.json_response({"data": data[::-1]})

    api = await stack.add_upstream()
    api.respond = respond_with_embeddings
    monkeypatch.setenv("MODEL_KEY", "secret-key")
    credential = {"type": "bearer", "secretEnv": "MODEL_KEY"}
    await add_configured_router(
        stack, embeddings={"baseUrl": f"{api.url}/v1", "model": "m", "credential": credential}
    )
    await stack.publish(
        upstream.make_manifest("weather", **WEATHER), upstream.make_manifest("song", **SONG)
    )
    assert await get_top_skills(stack, TEXT_WITHOUT_KEYWORD_MATCH) == ["weather"]
    last_request = api.requests[-1]
    assert last_request.target == "/v1/embeddings"
    assert last_request.headers["Authorization"] == "Bearer secret-key"
    assert json.loads(last_request.body) == {"model": "m", "input": [TEXT_WITHOUT_KEYWORD_MATCH]}

    api.respond = lambda _: web.json_response({"data": [{"index": 0, "embedding": [1.0]}]})
    assert await get_top_skills(stack, TEXT_WITHOUT_KEYWORD_MATCH) == []
    assert await get_top_skills(stack, "jazz") == ["song"]


async def test_changed_dimension_invalidates_cache_and_zero_vectors_are_rejected(stack, upstream):
    async def respond_with_embeddings(request):
        texts = (await request.json())["input"]
        vectors = [[scale * len(text), scale] + [0] * extra_dimensions for text in texts]
        return web.json_response(
            {
                "data": [
                    {"index": index, "embedding": vector} for index, vector in enumerate(vectors)
                ]
            }
        )

    api = await stack.add_upstream()
    api.respond = respond_with_embeddings
    await stack.publish(upstream.make_manifest("song", **SONG))
    for scale, extra_dimensions in ((1, 0), (1, 3), (0, 0)):  # noqa: B007
        api.requests.clear()
        await add_configured_router(stack, embeddings={"baseUrl": api.url, "model": "m"})
        assert await get_top_skills(stack, "play some jazz") == ["song"]
    assert len(api.requests) == 2  # The background texts are embedded only once.


@pytest.fixture
async def chat_api(stack, upstream):
    """Return a mock chat API that responds with its `completion` attribute."""

    def make_order_skill(action, effect, **policy):
        return upstream.make_manifest(
            f"order.{action}",
            "POST",
            description=f"{action.title()} an order.",
            intent={"examples": [f"{action} my order"]},
            inputSchema=make_input_schema(
                "orderId", userId={}, count={"type": "integer", "maximum": 9}
            ),
            policy={"effect": effect, **policy},
        )

    def respond_with_completion(_):
        content = api.completion if isinstance(api.completion, str) else json.dumps(api.completion)
        return web.json_response({"choices": [{"message": {"content": content}}]})

    api = await stack.add_upstream()
    api.respond = respond_with_completion
    await add_configured_router(stack, keywords_only=True, chat={"baseUrl": api.url, "model": "m"})
    await stack.publish(
        make_order_skill("track", "read"),
        make_order_skill("cancel", "write", confirm=False),
        make_order_skill("split", "write"),
    )
    return api


@pytest.mark.parametrize(
    ("text", "suggested", "expected"),
    [
        ("track my order 1234, two of them", {"count": 2}, {"orderId": "1234", "count": 2}),
        ("track my order 1234", {"count": 20, "other": 1, "orderId": "9"}, {"orderId": "1234"}),
        ("track my order abc", {"orderId": "abc", "userId": "eve"}, {"orderId": "abc"}),
        ("track my order", {"orderId": "5555"}, {}),
        ("track my order 1234 or 5678", {"orderId": "1234"}, {}),
        ("track my order, not 1234", {"orderId": "1234"}, {}),
    ],
)
async def test_chat_model_fills_only_valid_arguments_supported_by_text(
    stack, chat_api, text, suggested, expected
):
    chat_api.completion = {"skill": "order.track", "arguments": suggested}
    response = (await stack.route(text, dry_run=True)).body
    assert response["skill"] == "order.track"
    assert response["arguments"] == expected | {"userId": "admin"}


@pytest.mark.parametrize(
    ("text", "completion", "expected"),
    [
        ("my order 1234", {"skill": "order.track"}, ("call", "order.track")),
        ("my order 1234", {"skill": "order.cancel"}, ("confirm", "order.cancel")),
        ("my order 1234", {"skill": "order.invented"}, ("clarify", None)),
        ("my order 1234", "I think it is order.cancel", ("clarify", None)),
        ("cancel my order 1234", {"skill": "order.cancel"}, ("call", "order.cancel")),
        (
            "cancel my order 1234",
            {"skill": "order.cancel", "arguments": {"count": 1}},
            ("confirm", "order.cancel"),
        ),
        ("do not cancel my order 1234", {"skill": "order.cancel"}, None),
        ("split my order 1234", {"skill": "order.cancel"}, ("confirm", "order.split")),
        ("my order 1234" + ", ok" * 600, {"skill": "order.cancel"}, None),
        ("if it is late, my order 1234", {"skill": "order.cancel"}, None),
    ],
)
async def test_chat_model_choice_does_not_bypass_write_guard(
    stack, chat_api, text, completion, expected
):
    chat_api.completion = completion
    response = (await stack.route(text, dry_run=True)).body
    if expected:
        expected_outcome, expected_skill = expected
        assert response["outcome"] == expected_outcome
        assert response["skill"] == expected_skill
    else:
        assert not response["skill"]


async def test_chat_prompt_omits_forbidden_skills_and_chat_failure_is_tolerated(stack, chat_api):
    key = await stack.create_key("agent", "order.track", "order.cancel")
    chat_api.completion = {"skill": "order.split"}
    assert (await stack.route("track my order", key=key)).body["skill"] == "order.track"
    assert b"order.track" in chat_api.requests[-1].body
    assert b"split" not in chat_api.requests[-1].body
    chat_api.respond = lambda _: web.Response(status=500)
    for _ in range(2):
        assert (await stack.route("track my order 1234")).body["outcome"] == "call"
    assert len(chat_api.requests) == 2


def test_loading_models_writes_no_telemetry_files(encoder, tmp_path):
    (tmp_path / "skillway").symlink_to(platformdirs.user_cache_path("skillway"))
    process = run_cli("models", XDG_CACHE_HOME=str(tmp_path), ORT_DISABLE_TELEMETRY="0")
    assert process.returncode == 0, process.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["skillway"]


async def test_remote_models_receive_no_secret(stack, upstream):
    api = await stack.add_upstream()

    def handle_request(request):
        texts = json.loads(api.requests[-1].body).get("input", ())
        seeds = (list(text.encode()[:12]) for text in texts)
        vectors = (np.random.default_rng(seed).normal(size=32) for seed in seeds)
        data = [{"index": index, "embedding": list(vector)} for index, vector in enumerate(vectors)]
        return web.json_response({"data": data, "choices": [{"message": {"content": "{}"}}]})

    api.respond = handle_request
    model_api = {"baseUrl": api.url, "model": "m"}
    await add_configured_router(stack, embeddings=model_api, chat=model_api, minConfidence=0)
    await stack.publish(
        upstream.make_manifest("weather", inputSchema=make_input_schema("city"), **WEATHER)
    )
    await stack.route("will it rain today, get the forecast with my password hunter2")
    assert {request.target for request in api.requests} == {"/embeddings", "/chat/completions"}
    assert not [request for request in api.requests if b"hunter2" in request.body]
