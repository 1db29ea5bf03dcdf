"""Imports one operation, and builds the requests that a router sends for it."""

import base64
import email.policy
import json

import pytest

from registry_svc.admission.lint import lint_manifest
from router_svc.backends.requests import build_request
from skillway.errors import SkillwayError
from skillway.manifest.contract import Contract
from skillway.manifest.model import URL_VARIABLE
from skillway_cli.importers import openapi

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
JPEG = b"\xff\xd8\xff\xe0\x00"


def encode_base64(content):
    return base64.b64encode(content).decode()


def make_component_reference(name):
    return {"$ref": f"#/components/schemas/{name}"}


def make_object(*required, **properties):
    return {"type": "object", "required": list(required), "properties": properties}


class ImportedOperation:
    def __init__(self, operation, *, path="/a", method="post", version="3.1.0", schemas=None):
        document = {"paths": {path: {method: operation}}}
        if version == "2.0":
            document |= {"swagger": version, "definitions": schemas or {}}
        else:
            document |= {"openapi": version, "components": {"schemas": schemas or {}}}
        listing = openapi.read_document(document, openapi.Selection(), "http://pets.test", None)
        assert listing.skipped == {}
        manifest = {"skillName": "a", "version": "1.0.0", **listing.skills[0].manifest}
        report = lint_manifest(json.dumps(manifest).encode())
        assert report.errors == []
        self.manifest = report.manifest
        self.warnings = listing.warnings.locations

    def build_request(self, arguments):
        contract = Contract(self.manifest)
        problems = contract.find_argument_problems(arguments)
        if problems:
            raise contract.build_argument_error(problems)
        endpoint = self.manifest.endpoint
        return build_request(URL_VARIABLE.split(endpoint.url), endpoint, arguments)

    def build_target(self, arguments):
        return self.build_request(arguments).url.raw_path_qs

    def build_json(self, arguments):
        return json.loads(self.build_request(arguments).body)

    def build_parts(self, arguments):
        request = self.build_request(arguments)
        head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
        message = email.message_from_bytes(head + request.body, policy=email.policy.HTTP)
        return list(message.iter_parts())

    def get_error_message(self, arguments):
        with pytest.raises(SkillwayError) as raised:
            self.build_request(arguments)
        return str(raised.value.message)


def import_body(content, **options):
    return ImportedOperation({"requestBody": {"required": True, "content": content}}, **options)


def import_json_body(schema, **options):
    return import_body({"application/json": {"schema": schema}}, **options)
