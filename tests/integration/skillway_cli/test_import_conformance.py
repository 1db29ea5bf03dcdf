"""Skills imported from each version of OpenAPI send valid requests and lose no response."""

from pathlib import Path

import pytest

from tests.support.openapi.imported_api import find_failures

DOCUMENTS_DIRECTORY = Path(__file__).parent / "documents"


@pytest.mark.parametrize("name", ["swagger-2.0", "openapi-3.0", "openapi-3.1", "openapi-3.2"])
async def test_imported_skills_conform_to_document(stack, upstream, name):
    failures = await find_failures(stack, upstream, DOCUMENTS_DIRECTORY / f"{name}.yaml")
    assert not failures, "\n".join(f"{key}: {message}" for key, message in failures)
