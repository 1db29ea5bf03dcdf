"""Imported uploads and patches, through a registry and a router."""

import json

from skillway_cli.importers import manifest_writer, openapi
from skillway_cli.manifest_loader import load_sources
from tests.unit.skillway_cli.imported_requests import PNG, encode_base64, make_object
from tests.unit.skillway_cli.openapi_documents import STRING, make_document


async def test_upload_and_merge_patch_reach_upstream(stack, upstream, tmp_path):
    patch = {"schema": make_object(tag=STRING, owner=make_object(name=STRING))}
    patch_types = ("application/json-patch+json", "application/merge-patch+json")
    path_item = {
        "put": {"operationId": "upload", "requestBody": {"content": {"image/*": {}}}},
        "patch": {
            "operationId": "update",
            "requestBody": {"content": dict.fromkeys(patch_types, patch)},
        },
    }
    document = make_document({"/files/{+path}": path_item})
    listing = openapi.read_document(document, openapi.Selection(), upstream.url, None)
    manifest_writer.write_manifests(listing, tmp_path / "out", "")
    await stack.admin.push(load_sources([str(tmp_path / "out")]).encode_manifests(), activate=True)

    await stack.call("upload", {"path": "docs/a.png", "body": encode_base64(PNG)})
    await stack.call("update", {"path": "a", "tag": None, "owner": {"name": None}})

    upload, update = upstream.requests
    assert upload.target == "/files/docs/a.png"
    assert upload.headers["Content-Type"] == "image/png"
    assert upload.body == PNG
    assert update.headers["Content-Type"] == "application/merge-patch+json"
    assert json.loads(update.body) == {"tag": None, "owner": {"name": None}}
