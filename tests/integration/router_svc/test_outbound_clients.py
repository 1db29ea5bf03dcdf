"""Tests of credentials and of the model client, against HTTP servers and without a router."""

import json
from functools import partial
from urllib.parse import parse_qsl

import pytest
from aiohttp import web
from yarl import URL

from router_svc.config import Credential, ModelApi, Upstream
from router_svc.dispatch import NotStartedError
from router_svc.http_client.client import MAX_EXCERPT_CHARACTERS, open_http_client
from router_svc.http_client.credentials import CredentialProvider
from router_svc.http_client.messages import Request
from router_svc.http_client.model_client import ModelClient
from skillway.errors import SkillwayError

SECRET = "plain/words+only"
TEXTS = ["x" * length for length in range(1, 71)]

make_credential = partial(Credential, secret_env="TEST_SECRET")


@pytest.fixture
async def http_client(monkeypatch):
    monkeypatch.setenv("TEST_SECRET", SECRET)
    async with open_http_client() as client:
        yield client


@pytest.fixture
async def server(empty_stack):
    return await empty_stack.add_upstream()


@pytest.fixture
def model(server, http_client):
    return ModelClient(ModelApi(server.url, "m", make_credential("bearer")), http_client)


@pytest.fixture
def make_oauth_provider(server, http_client):
    def make_provider(**fields):
        credential = make_credential("oauth2", user="me", token_url=server.url, **fields)
        return CredentialProvider([credential], http_client)

    server.respond = lambda _: web.json_response({"access_token": "issued", "expires_in": None})
    return make_provider


def make_embeddings_handler(is_accepted=bool, status=400, arrange_items=list):
    """Return a handler whose embedding of a text is the text's length."""

    async def respond(request):
        texts = (await request.json())["input"]
        if not is_accepted(texts):
            return web.json_response({"error": "too large"}, status=status)
        items = [{"index": index, "embedding": [len(text)]} for index, text in enumerate(texts)]
        return web.json_response({"data": arrange_items(items)})

    return respond


async def embed_lengths(model, texts):
    return [int(vector[0]) for vector in await model.embed(texts)]


@pytest.mark.parametrize(
    "handler",
    [
        make_embeddings_handler(lambda texts: len(texts) <= 10),
        make_embeddings_handler(lambda texts: len(texts) == 1, 422),
        make_embeddings_handler(lambda texts: len(texts) <= 16, 413),
        make_embeddings_handler(lambda texts: sum(map(len, texts)) <= 300),
        make_embeddings_handler(arrange_items=lambda items: items[:10]),
        make_embeddings_handler(arrange_items=lambda items: items[::-1]),
        make_embeddings_handler(
            arrange_items=lambda items: [{"embedding": item["embedding"]} for item in items]
        ),
        make_embeddings_handler(
            arrange_items=lambda items: [item | {"index": 0} for item in items]
        ),
    ],
    ids=["10", "1", "16", "tokens", "ignores excess", "reversed", "no index", "index 0"],
)
async def test_each_text_gets_its_embedding(server, model, handler):
    server.respond = handler
    assert await embed_lengths(model, TEXTS) == list(map(len, TEXTS))


async def test_batch_limit_is_cached(server, model):
    server.respond = make_embeddings_handler(lambda texts: len(texts) <= 10)
    await model.embed(TEXTS)
    server.requests.clear()
    await model.embed(TEXTS)
    assert max(len(json.loads(request.body)["input"]) for request in server.requests) == 8


async def test_text_over_limit_is_truncated_without_reducing_batch_size(server, model):
    server.respond = make_embeddings_handler(lambda texts: max(map(len, texts)) <= 100)
    assert await embed_lengths(model, ["x", "x" * 400]) == [1, 100]
    server.requests.clear()
    await model.embed(TEXTS)
    assert len(server.requests) == 3


@pytest.mark.parametrize(("status", "expected_count"), [(400, 6), (429, 1)])
async def test_permanent_rejection_ends_after_few_requests(server, model, status, expected_count):
    server.respond = make_embeddings_handler(lambda _: False, status)
    with pytest.raises(OSError, match="too large"):
        await model.embed(TEXTS)
    assert len(server.requests) == expected_count


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("is_chat", [False, True])
async def test_model_error_has_bounded_redacted_body(server, model, status, is_chat):
    body = {"error": f"No quota for {SECRET}", "detail": "word " * 100_000}
    server.respond = lambda _: web.json_response(body, status=status)
    with pytest.raises(OSError, match=r"No quota for \[redacted\]") as raised:
        await (model.complete_chat("a", "b") if is_chat else model.embed(["a"]))
    assert len(str(raised.value)) < 2 * MAX_EXCERPT_CHARACTERS


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"audience": "a"}, {"audience": "a"}),
        ({"token_parameters": {"resource": "r"}}, {"resource": "r"}),
        ({"client_authentication": "body"}, {"client_id": "me", "client_secret": SECRET}),
        (
            {"grant_type": "password"},
            {"grant_type": "password", "username": "me", "password": SECRET},
        ),
    ],
)
async def test_token_request_has_configured_fields(server, make_oauth_provider, fields, expected):
    await make_oauth_provider(**fields).get_values()
    form = dict(parse_qsl(server.requests[0].body.decode()))
    assert form == {"grant_type": "client_credentials"} | expected


async def test_client_authenticates_in_body_after_basic_is_rejected(server, make_oauth_provider):
    provider = make_oauth_provider()
    server.respond = lambda request: (
        web.json_response({"error": "invalid_client"}, status=400)
        if "Authorization" in request.headers
        else web.json_response({"access_token": "issued"})
    )
    assert await provider.get_values() == ["Bearer issued"]


async def test_token_error_is_logged_and_returned_redacted(server, make_oauth_provider, caplog):
    provider = make_oauth_provider()
    server.respond = lambda _: web.json_response({"error": f"{SECRET} lacks audience"}, status=403)
    with pytest.raises(NotStartedError, match=r"403.*\[redacted\] lacks audience"):
        await provider.get_values()
    assert "[redacted] lacks audience" in caplog.text


async def test_token_under_unknown_key_is_not_quoted(server, make_oauth_provider, caplog):
    provider = make_oauth_provider()
    server.respond = lambda _: web.json_response({"value": "issued", "error": None})
    with pytest.raises(NotStartedError) as raised:
        await provider.get_values()
    assert "issued" not in caplog.text + raised.value.message


async def test_credentials_replace_arguments_of_same_name(http_client):
    credentials = [
        make_credential("query", parameter="app_id"),
        make_credential("cookie", cookie="sid"),
        make_credential("header", header="X-Key"),
    ]
    provider = CredentialProvider(credentials, http_client)
    url = URL("http://pets.test/?app%5Fid=1&a=%2C&APP_ID", encoded=True)
    request = Request(url, {"x-key": "1", "Cookie": "sid=1; theme=dark"}, None)
    assert provider.add_to_request(request, ["q", "c", "h"]) == (
        URL("http://pets.test/?a=%2C&app_id=q", encoded=True),
        {"X-Key": "h", "Cookie": "theme=dark; sid=c"},
        None,
    )


async def test_echo_of_every_credential_is_redacted(http_client, monkeypatch):
    monkeypatch.setenv("OTHER_SECRET", f"{SECRET}-longer")
    credentials = [make_credential("bearer"), Credential("cookie", "OTHER_SECRET", cookie="sid")]
    content = f"{SECRET}-longer {SECRET}".encode()
    redacted = CredentialProvider(credentials, http_client).redact_secrets(content)
    assert redacted == b"[redacted] [redacted]"


async def test_secret_file_is_read_again_after_rejection(http_client, tmp_path):
    file = tmp_path / "token"
    file.write_text("first")
    provider = CredentialProvider([Credential("bearer", secret_file=str(file))], http_client)
    file.write_text("second")
    assert provider.handle_rejection(await provider.get_values())
    assert await provider.get_values() == ["Bearer second"]


def test_two_credentials_for_one_header_are_rejected():
    credentials = (make_credential("bearer"), make_credential("basic", user="me"))
    with pytest.raises(ValueError, match="header authorization"):
        Upstream("http://pets.test", ("*",), credentials=credentials)


def test_cookie_secret_with_separator_is_rejected(monkeypatch):
    monkeypatch.setenv("TEST_SECRET", "a; b=c")
    with pytest.raises(SkillwayError, match="only the cookie's value"):
        make_credential("cookie", cookie="sid").read_secret()
