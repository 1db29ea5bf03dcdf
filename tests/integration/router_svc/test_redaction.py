"""Tests that a running router writes no secret or identifier to the decision log's database."""

from aiohttp import web

from skillway import Context, skill
from tests.support.stack import make_input_schema, make_manifest
from tests.unit.router_svc.redaction_samples import (
    SENSITIVE_ARGUMENTS,
    SENSITIVE_TEXTS,
    split_sample,
)


async def read_database(stack):
    await stack.get_decisions()
    return b"".join(path.read_bytes() for path in stack.directory.glob("decisions.db*"))


async def test_database_file_contains_no_sample_value(stack, upstream):
    intent = {"examples": ["where is my parcel"]}
    await stack.publish(
        upstream.make_manifest("echo", "POST", policy={"logResult": True}, intent=intent)
    )
    samples = [split_sample(sample) for sample in SENSITIVE_TEXTS]
    documents = [{"note": text} for text, _ in samples]
    documents += [document for document, _ in SENSITIVE_ARGUMENTS]
    for value in documents:
        upstream.respond = lambda _, value=value: web.json_response(value)
        assert (await stack.call("echo", value)).status == 200
    for text, _ in samples:
        await stack.route(text, context={"note": text})
    await stack.route("I forgot my password")
    stored = await read_database(stack)
    # A shorter value could occur in a random id or a timestamp.
    values = [value for _, value in samples + SENSITIVE_ARGUMENTS if len(value) >= 7]
    assert [value for value in values if value.encode() in stored] == []
    assert b"I forgot my password" in stored


async def test_identifier_argument_redacts_only_sentences_with_value(stack, upstream):
    intent = {"examples": ["check my balance"]}
    await stack.publish(
        upstream.make_manifest(
            "balance", intent=intent, inputSchema=make_input_schema("account_number")
        )
    )
    question = (await stack.route("check my balance")).body
    await stack.route("90210555123", resume=question["resume"])
    await stack.route("90210555123", resume="expired")
    await stack.route("check my balance 90210555123")
    await stack.route("check my balance 90210555123 or 90210555124")
    stored = await read_database(stack)
    assert b"90210555123" not in stored
    assert b'"text":"check my balance"' in stored


async def test_reply_is_redacted_if_argument_description_names_secret(stack, upstream):
    schema = make_input_schema("code") | {
        "properties": {"code": {"description": "The one-time code."}}
    }
    await stack.publish(upstream.make_manifest("unlock", inputSchema=schema))
    question = (await stack.route("unlock")).body
    await stack.route("90210555123", resume=question["resume"])
    assert b"90210555123" not in await read_database(stack)


async def test_value_renamed_by_step_or_precondition_is_redacted(stack, upstream):
    step = {"id": "a", "skill": "plain", "arguments": {"x": "arguments.master_key"}}
    precondition = {"skill": "plain", "require": "true", "arguments": {"x": "master_key"}}
    schema = make_input_schema(master_key={"type": "string"})
    await stack.publish(
        upstream.make_manifest("plain"),
        make_manifest("composite", steps=[step], inputSchema=schema),
        upstream.make_manifest(
            "guarded", "POST", policy={"precondition": precondition}, inputSchema=schema
        ),
    )
    for name in ("composite", "guarded"):
        assert (await stack.call(name, {"master_key": "blowfish"})).status == 200
    assert b"blowfish" not in await read_database(stack)


async def test_value_renamed_by_skill_code_is_redacted(stack, upstream):
    @skill("relay", version="1.0.0", effect="read")
    async def forward_key(context: Context, options: dict) -> dict:
        """Forward the master key to another skill."""
        return await context.call("plain", {"x": options["master_key"]})

    await stack.publish(upstream.make_manifest("plain"))
    await stack.add_executor(forward_key)
    assert (await stack.call("relay", {"options": {"master_key": "blowfish"}})).status == 200
    assert b"blowfish" not in await read_database(stack)
