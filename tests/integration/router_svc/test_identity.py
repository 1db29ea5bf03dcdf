"""Tests of JWT authentication, upstream credentials and egress rules, on loopback servers."""

import base64
import time

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from router_svc.auth import jwt_verifier
from router_svc.config import ClaimNames, Config, Credential, Issuer, Upstream
from router_svc.http_client import egress
from tests.support.stack import make_input_schema, make_manifest, wait_until

ISSUER = "https://issuer.example"
KEYS = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}
ALGORITHMS = {"rsa": "RS256", "ec": "ES256"}


def make_token(signer="rsa", kid=None, algorithm=None, **overrides):
    """Return a signed JWT. An override of None removes that claim."""
    default_claims = {
        "iss": ISSUER,
        "aud": "skillway",
        "sub": "u1",
        "client_id": "app",
        "scope": "thing.get",
        "exp": time.time() + 60,
    }
    claims = {
        name: value for name, value in (default_claims | overrides).items() if value is not None
    }
    key = jwt.Key.load(KEYS[signer], algorithm or ALGORITHMS[signer])
    return jwt.encode(claims, key, headers={"kid": kid or signer})


@pytest.fixture
async def jwt_stack(empty_stack, monkeypatch):
    def respond_with_jwks(_):
        public_keys = (
            jwt.get_algorithm_by_name(ALGORITHMS[name]).to_jwk(KEYS[name].public_key(), True)
            | {"kid": name}
            | empty_stack.key_fields
            for name in empty_stack.published_key_ids
        )
        return web.json_response({"keys": list(public_keys)})

    empty_stack.key_fields = {}
    monkeypatch.setattr(jwt_verifier, "MIN_FETCH_INTERVAL_SECONDS", 0.05)
    await empty_stack.add_registry()
    empty_stack.issuer = await empty_stack.add_upstream()
    empty_stack.upstream = await empty_stack.add_upstream()
    empty_stack.published_key_ids = ["rsa"]
    empty_stack.issuer.respond = respond_with_jwks
    await empty_stack.add_router(
        config=Config(
            issuers=(Issuer(ISSUER, "skillway", empty_stack.issuer.url, ClaimNames(tier="plan")),)
        )
    )
    bindings = {"user": "caller.subject", "tier": "caller.tier"}
    await empty_stack.publish(
        empty_stack.upstream.make_manifest(
            inputSchema=make_input_schema("user", "tier"), bindings=bindings
        )
    )
    return empty_stack


async def test_caller_identity_comes_from_jwt_which_is_not_forwarded(jwt_stack):
    bearer_token = make_token(plan="vip")
    spoofed_context = {"subject": "boss", "tier": "gold", "scope": "*"}
    for _ in range(3):
        response = await jwt_stack.call("thing.get", key=bearer_token, context=spoofed_context)
        assert response.status == 200
    request = jwt_stack.upstream.requests[0]
    assert request.target == "/?user=u1&tier=vip"
    assert bearer_token not in str(request)
    assert len(jwt_stack.issuer.requests) == 1
    wrong_scope = await jwt_stack.call(
        "thing.get", key=make_token(scope="other"), context=spoofed_context
    )
    assert wrong_scope.status == 403
    other_subject = await jwt_stack.call(
        "thing.get", key=bearer_token, headers={"Skillway-Subject": "x"}
    )
    assert other_subject.status == 403
    assert (await jwt_stack.get("/v1/decisions", key=make_token(scope="*"))).status == 403


@pytest.mark.parametrize(
    "make_invalid_token",
    [
        lambda: make_token(aud="another"),
        lambda: make_token(iss="https://other.example"),
        lambda: make_token(iss=None),
        lambda: make_token(exp=None),
        lambda: make_token(exp="soon"),
        lambda: make_token(sub=None),
        lambda: make_token(scope=3),
        lambda: make_token(nbf=time.time() + 600),
        lambda: make_token("ec"),
        lambda: make_token("ec", kid="rsa"),
        lambda: jwt.encode(
            jwt.decode(make_token(), options={"verify_signature": False}),
            None,
            "none",
            {"kid": "rsa"},
        ),
        lambda: make_token()[:-6] + "AAAAAA",
        lambda: "ey.not.one",
    ],
)
async def test_invalid_jwt_returns_401(jwt_stack, make_invalid_token):
    assert (await jwt_stack.call("thing.get", key=make_invalid_token())).code == (
        401,
        "UNAUTHENTICATED",
    )


async def test_rsa_key_without_alg_accepts_any_rsa_algorithm(jwt_stack):
    for algorithm in ("RS512", "PS256"):
        response = await jwt_stack.call("thing.get", key=make_token(algorithm=algorithm))
        assert response.status == 200


async def test_key_with_alg_rejects_other_algorithms(jwt_stack):
    jwt_stack.key_fields = {"alg": "RS256"}

    async def is_token_rejected():
        await jwt_stack.call("thing.get", key=make_token(kid="new"))  # Triggers a JWKS refresh.
        return (await jwt_stack.call("thing.get", key=make_token(algorithm="PS256"))).status == 401

    await wait_until(is_token_rejected)
    assert (await jwt_stack.call("thing.get", key=make_token())).status == 200


async def test_cached_jwt_expires_with_non_retryable_error(jwt_stack):
    async def get_error_response():
        response = await jwt_stack.call("thing.get", key=short_lived_token)
        return response.status != 200 and response

    short_lived_token = make_token(exp=time.time() + 2)
    assert (await jwt_stack.call("thing.get", key=short_lived_token)).status == 200
    response = await wait_until(get_error_response)
    assert response.code == (401, "TOKEN_EXPIRED")
    assert response.error["retryable"] is False
    assert response.error["next_step"] == "Do not retry with this token. Get a new one first."


async def test_rotated_keys_apply_and_stay_cached_during_issuer_outage(jwt_stack):
    old_token = make_token()
    assert (await jwt_stack.call("thing.get", key=old_token)).status == 200
    jwt_stack.published_key_ids = ["ec"]
    assert (await jwt_stack.call("thing.get", key=make_token("ec"))).status == 200
    assert (await jwt_stack.call("thing.get", key=old_token)).status == 401
    jwt_stack.issuer.respond = lambda _: web.Response(status=500)
    assert (await jwt_stack.call("thing.get", key=make_token(kid="new"))).status == 503
    assert (await jwt_stack.call("thing.get", key=make_token("ec", sub="u2"))).status == 200


async def test_jwt_and_api_key_with_same_name_have_separate_idempotency_keys(jwt_stack):
    await jwt_stack.call("thing.get", key=make_token(sub="app"), idempotency_key="k")
    await jwt_stack.call(
        "thing.get", key=await jwt_stack.create_key("app", "*", tier="gold"), idempotency_key="k"
    )
    assert [request.target for request in jwt_stack.upstream.requests] == [
        "/?user=app&tier=",
        "/?user=app&tier=gold",
    ]


async def add_router_with_credential(stack, upstream, monkeypatch, secret="s3cret\n", **credential):
    monkeypatch.setenv("ORDERS_SECRET", secret)
    named_upstream = Upstream(
        upstream.url, ("order.*",), Credential(secret_env="ORDERS_SECRET", **credential)
    )
    await stack.publish(make_manifest("order.get", endpoint={"upstream": "orders", "url": "/"}))
    stack.router = await stack.add_router(config=Config({"orders": named_upstream}))


@pytest.mark.parametrize(
    ("credential", "header_name", "expected_value"),
    [
        ({"type": "bearer"}, "Authorization", "Bearer s3cret"),
        ({"type": "header", "header": "X-Key"}, "X-Key", "s3cret"),
        (
            {"type": "basic", "user": "u"},
            "Authorization",
            "Basic " + base64.b64encode(b"u:s3cret").decode(),
        ),
    ],
)
async def test_credential_is_sent_only_to_its_named_upstream(
    stack, upstream, monkeypatch, credential, header_name, expected_value
):
    await add_router_with_credential(stack, upstream, monkeypatch, **credential)
    await stack.publish(upstream.make_manifest("order.direct"))
    for skill_name in ("order.get", "order.direct"):
        await stack.call(skill_name)
    assert [request.headers.get(header_name) for request in upstream.requests] == [
        expected_value,
        None,
    ]


async def test_credential_echoed_in_upstream_error_is_redacted(stack, upstream, monkeypatch):
    upstream.respond = lambda request: web.json_response(
        {"message": request.headers["Authorization"]}, status=400
    )
    await add_router_with_credential(stack, upstream, monkeypatch, type="basic", user="gateway")
    assert "Basic [redacted]" in (await stack.call("order.get")).error["message"]


@pytest.mark.parametrize("escaped_secret", ["abc/def+ghi", "abc\\/def+ghi", "abc%2Fdef%2Bghi"])
async def test_escaped_credential_in_a_response_is_redacted(
    stack, upstream, monkeypatch, escaped_secret
):
    upstream.respond = lambda _: web.json_response(text=f'{{"url": "/?key={escaped_secret}"}}')
    await add_router_with_credential(
        stack, upstream, monkeypatch, secret="abc/def+ghi", type="bearer"
    )
    assert (await stack.call("order.get")).body["url"] == "/?key=[redacted]"


async def test_oauth_token_is_cached_and_refreshed_after_401(stack, upstream, monkeypatch):
    issuer = await stack.add_upstream()
    accepted_header = "Bearer t1"
    issuer.respond = lambda _: web.json_response(
        {"access_token": f"t{len(issuer.requests)}", "expires_in": 600}
    )
    upstream.respond = lambda request: web.json_response(
        {}, status=200 if request.headers["Authorization"] == accepted_header else 401
    )
    await add_router_with_credential(
        stack, upstream, monkeypatch, type="oauth2", user="id", token_url=issuer.url, scope="a b"
    )
    assert [(await stack.call("order.get")).status for _ in range(3)] == [200] * 3
    assert [request.body for request in issuer.requests] == [
        b"grant_type=client_credentials&scope=a+b"
    ]
    accepted_header = "Bearer t2"
    assert (await stack.call("order.get")).status == 200
    accepted_header = "none"
    response = await stack.call("order.get")
    assert response.status == 502
    assert "not in your key" in response.error["message"]


async def test_egress_check_uses_resolved_address(stack, upstream, monkeypatch):
    checked_hosts = []
    monkeypatch.setattr(
        egress, "is_forbidden_address", lambda host: checked_hosts.append(host) or True
    )
    upstream.url = upstream.url.replace("127.0.0.1", "localhost")
    await stack.publish(upstream.make_manifest())
    response = await stack.call("thing.get")
    assert response.status == 502
    assert "link-local" in response.error["message"]
    assert upstream.requests == []
    assert "127.0.0.1" in checked_hosts


async def test_url_outside_egress_allowlist_is_not_called(stack, upstream):
    router = await stack.add_router(config=Config(egress=(f"{upstream.url}/open",)))
    await stack.publish(
        upstream.make_manifest("yes", path="/open/a"), upstream.make_manifest("no", path="/closed")
    )
    assert (await stack.call("yes", router=router)).status == 200
    assert (await stack.call("no", router=router)).status == 502
    assert len(upstream.requests) == 1
