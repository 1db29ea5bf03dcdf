"""Tests of the upstreams and credentials that an import derives from security requirements."""

import json

import pytest

from router_svc.config import load_config
from skillway.manifest.loader import load_documents
from skillway_cli.importers import manifest_writer, openapi, security, upstreams
from tests.unit.skillway_cli.openapi_documents import make_document, make_parameter

SERVER = "https://pets.test/v1"


def make_api_key(location, name, **fields):
    return {"type": "apiKey", "in": location, "name": name, **fields}


def make_oauth_scheme(token_url, flow="clientCredentials", **fields):
    return {"type": "oauth2", "flows": {flow: {"tokenUrl": token_url, "scopes": {}, **fields}}}


SCHEMES = {
    "token": {"type": "http", "scheme": "bearer"},
    "key": make_api_key("header", "X-Key"),
    "app": make_api_key("query", "app_id"),
    "old": make_api_key("header", "X-Old", deprecated=True),
    "digest": {"type": "http", "scheme": "Digest"},
    "certificate": {"type": "mutualTLS"},
    "login": make_oauth_scheme("/token", "authorizationCode"),
    "machine": make_oauth_scheme("/token"),
}


@pytest.fixture
def import_operations(tmp_path):
    """Return a function that imports GET operations, and checks that its configuration loads."""

    def run_import(operations, *, schemes=SCHEMES, prefix="", options=(None, None), **fields):
        selection = openapi.Selection(operations=fields.pop("selected", ()))
        paths = {
            f"/{name}": {"get": {"operationId": name, **operation}}
            for name, operation in operations.items()
        }
        fields = {"servers": [{"url": SERVER}], "components": {"securitySchemes": schemes}} | fields
        listing = openapi.read_document(make_document(paths, **fields), selection, *options)
        report = manifest_writer.write_manifests(listing, tmp_path / "out", prefix)
        if report.upstreams:
            (tmp_path / "router.yaml").write_text(report.notes[0].partition(": ")[2])
            assert load_config(tmp_path / "router.yaml").upstreams.keys() == report.upstreams.keys()
        return report

    return run_import


@pytest.fixture
def get_sent_names(import_operations, tmp_path):
    """Return a function that lists the names or types of the credentials of one operation."""

    def import_and_list(operation, **fields):
        report = import_operations({"a": operation}, options=(None, "pets"), **fields)
        [document] = load_documents(tmp_path / "out" / "a.yaml")
        upstream = report.upstreams[document.value["endpoint"]["upstream"]]
        credentials = filter(None, upstream.get("credentials", [upstream.get("credential")]))
        return [item.get("header") or item.get("parameter") or item["type"] for item in credentials]

    return import_and_list


@pytest.mark.parametrize(
    ("root", "own", "expected"),
    [
        ([{"key": []}], None, ["X-Key"]),
        ([{"token": []}], [{"key": []}], ["X-Key"]),
        ([{"token": []}], [], []),
        ([{"token": []}], [{}], []),
        ([], None, []),
        (None, None, ["bearer"]),
        (None, [{}, {"key": []}], ["X-Key"]),
        (None, [{"key": [], "app": []}], ["app_id", "X-Key"]),
        (None, [{"app": []}, {"key": []}], ["app_id"]),
        (None, [{"digest": []}, {"key": []}], ["X-Key"]),
        (None, [{"old": []}, {"key": []}], ["X-Key"]),
        (None, [{"login": []}, {"machine": []}], ["oauth2"]),
        (None, [{"certificate": [], "key": []}], ["X-Key"]),
        (None, [{"login": [], "machine": []}], ["oauth2"]),
        (None, [{"#/components/securitySchemes/key": []}], ["X-Key"]),
        (None, ["key"], ["X-Key"]),
        (None, {"key": []}, ["X-Key"]),
    ],
)
def test_operation_sends_schemes_of_its_requirement(get_sent_names, root, own, expected):
    assert get_sent_names({"security": own}, security=root) == expected


@pytest.mark.parametrize(
    ("own", "is_required", "expected"),
    [
        ([{"token": []}], True, ["api_key", "bearer"]),
        ([{"token": []}], False, ["bearer"]),
        ([], False, []),
    ],
)
def test_credential_parameter_is_added_only_if_required(get_sent_names, own, is_required, expected):
    parameters = [make_parameter("api_key", "query", required=is_required)]
    assert get_sent_names({"security": own, "parameters": parameters}) == expected


BASIC = {"type": "basic", "userEnv": "PETS_USER"}
CLIENT = {"type": "oauth2", "userEnv": "PETS_CLIENT_ID", "tokenUrl": "https://pets.test/token"}


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ({"type": "http", "scheme": "Basic"}, BASIC),
        ({"type": "http", "scheme": "BASIC"}, BASIC),
        ({"type": "basic"}, BASIC),
        ({"type": "http", "scheme": "SSWS"}, {"type": "bearer", "scheme": "SSWS"}),
        (make_api_key("cookie", "connect.sid"), {"type": "cookie", "cookie": "connect.sid"}),
        (make_api_key("header", "authorization"), {"type": "header", "header": "Authorization"}),
        (make_api_key("header", "Authorization", description="A Bearer token"), {"type": "bearer"}),
        ({"type": "openIdConnect", "openIdConnectUrl": "https://id.test"}, {"type": "bearer"}),
        (make_oauth_scheme("/token"), CLIENT),
        (make_oauth_scheme("token"), CLIENT),
        ({"type": "oauth2", "flow": "application", "tokenUrl": "/token"}, CLIENT),
        (make_oauth_scheme("/token?audience=urn%3Apets"), CLIENT | {"audience": "urn:pets"}),
        (make_oauth_scheme("/token", **{"x-audience": "pets"}), CLIENT | {"audience": "pets"}),
        (
            make_oauth_scheme("/token", "password"),
            CLIENT | {"grantType": "password", "userEnv": "PETS_USER"},
        ),
        (make_oauth_scheme("http://id.test/token"), {"type": "bearer"}),
    ],
)
def test_scheme_becomes_credential(import_operations, scheme, expected):
    report = import_operations({"a": {"security": [{"s": []}]}}, schemes={"s": scheme})
    assert report.upstreams["pets"]["credential"] == expected | {"secretEnv": "PETS_SECRET"}


@pytest.mark.parametrize(
    "fields", [{"servers": [{"url": f"{SERVER}/"}]}, {"options": (f"{SERVER}/", "pets")}]
)
def test_relative_token_url_resolves_below_server_with_trailing_slash(import_operations, fields):
    report = import_operations({"a": {}}, schemes={"s": make_oauth_scheme("token")}, **fields)
    assert report.upstreams["pets"]["credential"]["tokenUrl"] == f"{SERVER}/token"


def test_scope_is_union_of_selected_operations(import_operations):
    operations = {name: {"security": [{"machine": [name, "base"]}]} for name in "abc"}
    report = import_operations(operations, selected=["a", "c"])
    assert report.upstreams["pets"]["credential"]["scope"] == "a base c"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("digest", security.UNSUPPORTED_SCHEME),
        ("certificate", security.UNSUPPORTED_SCHEME),
        ("undeclared", security.UNREADABLE_SCHEME),
    ],
)
def test_scheme_that_cannot_be_sent_is_reported(import_operations, name, cause):
    [location] = import_operations({"a": {"security": [{name: []}]}}).warnings[cause]
    assert location.startswith(name)


MIXED_OPERATIONS = {"a": {}, "b": {"security": [{"token": []}]}, "c": {"security": []}, "d": {}}


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("", {"pets": ["a", "d"], "pets-token": ["b"], "pets-public": None}),
        ("zoo", {"pets": ["zoo.*"], "pets-token": ["zoo.*"], "pets-public": None}),
        ("zoo_", {"pets": ["zoo_*"], "pets-token": ["zoo_*"], "pets-public": None}),
    ],
)
def test_each_requirement_has_upstream_that_allows_its_skills(import_operations, prefix, expected):
    report = import_operations(MIXED_OPERATIONS, prefix=prefix, security=[{"key": []}])
    assert {name: entry.get("skills") for name, entry in report.upstreams.items()} == expected


@pytest.mark.parametrize(("upstream", "expected"), [(None, "pets-token"), ("admin", "admin")])
def test_selection_changes_only_explicit_upstream_name(import_operations, upstream, expected):
    report = import_operations(
        MIXED_OPERATIONS, options=(None, upstream), security=[{"key": []}], selected=["b"]
    )
    assert list(report.upstreams) == [expected]


def test_configuration_allows_skills_of_earlier_import(import_operations):
    import_operations(MIXED_OPERATIONS, security=[{"key": []}], selected=["a"])
    report = import_operations(MIXED_OPERATIONS, security=[{"key": []}], selected=["d"])
    assert report.upstreams["pets"]["skills"] == ["a", "d"]


def test_operation_with_own_server_has_own_upstream(import_operations):
    operations = {"a": {}, "b": {}, "c": {"servers": [{"url": "https://files.test"}]}}
    report = import_operations(operations, security=[{"key": []}])
    assert report.upstreams["pets-files-test"]["baseUrl"] == "https://files.test"


def test_schemes_with_similar_names_have_distinct_variables(import_operations):
    schemes = {"密钥": make_api_key("header", "X-A"), "应用": make_api_key("header", "X-B")}
    report = import_operations({"a": {}}, schemes=schemes, security=[dict.fromkeys(schemes, ())])
    assert len({item["secretEnv"] for item in report.upstreams["pets"]["credentials"]}) == 2


def test_note_and_json_have_same_configuration(import_operations):
    report = import_operations(MIXED_OPERATIONS, security=[{"key": []}])
    assert json.loads(report.notes[0].partition(": ")[2]) == {"upstreams": report.upstreams}


@pytest.mark.parametrize(
    ("server", "document_uri", "expected"),
    [
        ("/v1", "http://127.0.0.1:8/docs/api.json?v=1", "http://127.0.0.1:8/v1"),
        ("", "http://me:secret@127.0.0.1:8/api.json", "http://127.0.0.1:8"),
        ("//pets.test/v1", "file:///api.json", SERVER),
        ("/v1", "file:///api.json", "https://HOST/v1"),
        ("wss://pets.test", "", "https://HOST"),
    ],
)
def test_server_url_resolves_against_document_url(server, document_uri, expected):
    assert upstreams.resolve_server_url(server, document_uri) == expected
