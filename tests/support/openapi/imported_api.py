"""Imports a document with the CLI, and calls each of its operations through a router."""

import json

from skillway_cli.manifest_loader import load_sources
from tests.support.openapi import responses
from tests.support.openapi.documents import list_operations, load_document
from tests.support.openapi.request_validator import RequestValidator
from tests.support.schema_instances import make_instance

MAX_OUTPUT_CHARACTERS = 1_000_000
MAX_MESSAGE_CHARACTERS = 400
GENERATOR_OPTIONS = [{"has_optional": False}, {}, {"is_reversed": True}]


async def _import_document(stack, path, base_url):
    """Import and push `path`. Return the manifests and the skip reasons, both by operation key."""
    output_directory = stack.directory / "skills"
    flags = [f"--out={output_directory}", f"--base-url={base_url}", "--json"]
    result = await stack.run_cli("import", "openapi", path, *flags)
    assert result.returncode == 0, result.stdout + result.stderr
    manifests = load_sources([str(output_directory)]).get_valid_manifests()
    await stack.admin.push([manifest.encode() for manifest in manifests], activate=True)
    entries = json.loads((output_directory / ".imported.json").read_text())["skills"]
    manifest_by_key = {entries[manifest.skill_name]["key"]: manifest for manifest in manifests}
    return manifest_by_key, json.loads(result.stdout)["skipped"]


async def find_failures(stack, upstream, path):
    """Import the document at `path`, and return each failure's operation key and message."""
    manifest_by_key, skip_reasons = await _import_document(stack, path, upstream.url)
    document = load_document(path)
    operations = list_operations(document)
    assert manifest_by_key.keys() | skip_reasons.keys() == {item.key for item in operations}
    failures = []
    for operation in operations:
        if operation.key in skip_reasons:
            failures.append((operation.key, f"skipped: {skip_reasons[operation.key]}"))
            continue
        skill = _ImportedSkill(stack, upstream, manifest_by_key[operation.key])
        for check in (skill.check_requests, skill.check_responses):
            async for message in check(document, operation):
                failures.append((operation.key, message[:MAX_MESSAGE_CHARACTERS]))
    return list(dict.fromkeys(failures))


class _ImportedSkill:
    def __init__(self, stack, upstream, manifest):
        self._stack = stack
        self._upstream = upstream
        self._name = manifest.skill_name
        self._input_schema = manifest.input_schema

    async def check_requests(self, document, operation):
        validator = RequestValidator(document)
        for arguments in self._list_arguments(operation):
            response = await self._call_skill(arguments, responses.SampleResponse(204))
            if not self._upstream.requests:
                yield f"nothing is sent: {response.error['message']}"
            for request in self._upstream.requests:
                for message in validator.find_violations(operation, request, arguments):
                    yield message

    async def check_responses(self, document, operation):
        arguments = make_instance(self._input_schema, has_optional=False)
        for sample in responses.list_sample_responses(document, operation):
            response = await self._call_skill(arguments, sample)
            for message in responses.find_losses(sample, response):
                yield f"{sample.status} {sample.content_type}: {message}"

    def _list_arguments(self, operation):
        """Return distinct generated arguments, and those for the operation's `x-test-bodies`."""
        candidates = [make_instance(self._input_schema, **options) for options in GENERATOR_OPTIONS]
        is_flattened = "body" not in self._input_schema["properties"]
        for body in operation.definition.read_value().get("x-test-bodies", ()):
            candidates.append(body if is_flattened else {"body": body})
        return list({json.dumps(arguments): arguments for arguments in candidates}.values())

    async def _call_skill(self, arguments, sample):
        self._upstream.requests.clear()
        self._upstream.respond = sample.build_response
        return await self._stack.call(
            self._name, arguments, max_output_characters=MAX_OUTPUT_CHARACTERS
        )
