"""Calls a real Kubernetes API server through skills that are imported from its own document."""

import json
import signal

import pytest

from tests.support.api_server import ApiServer
from tests.support.gateway import Gateway
from tests.support.openapi.responses import get_quoted_text
from tests.support.processes import Etcd, find_free_ports

NAMESPACE = "default"
# The reconciler of the `kubernetes` Service rejects a loopback address.
LOOPBACK_FLAGS = ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """Yield a gateway with the ConfigMap skills under the prefixes `admin` and `guest`."""
    directory = tmp_path_factory.mktemp("kubernetes")
    [port] = find_free_ports(1)
    with Gateway(directory) as gateway:
        etcd = gateway.enter_context(Etcd.start_single_member(directory))
        api_server = ApiServer(directory, etcd.url, port, *LOOPBACK_FLAGS)
        gateway.callback(api_server.stop, signal.SIGKILL)
        upstreams = {
            user: {
                "baseUrl": api_server.url,
                "skills": [f"{user}.*"],
                "credential": {"type": "bearer", "secretEnv": f"{user.upper()}_TOKEN"},
            }
            for user in ("admin", "guest")
        }
        (directory / "router.json").write_text(json.dumps({"upstreams": upstreams}))
        gateway.start(
            f"--config={directory / 'router.json'}",
            SSL_CERT_FILE=str(api_server.ca_file),
            ADMIN_TOKEN=api_server.admin_token,
            GUEST_TOKEN=api_server.guest_token,
        )
        api_server.wait_until_ready()
        document_file = directory / "core-v1.json"
        document_file.write_text(api_server.run_kubectl("get", "--raw=/openapi/v3/api/v1").stdout)
        for user, pattern in [("admin", "*NamespacedConfigMap"), ("guest", "list*ConfigMap")]:
            flags = [f"--upstream={user}", f"--prefix={user}", f"--operation={pattern}"]
            gateway.import_document(document_file, *flags)
        yield gateway


def call_config_map(gateway, verb, **arguments):
    skill_name = f"admin.{verb}CoreV1NamespacedConfigMap"
    return gateway.call_skill(skill_name, namespace=NAMESPACE, **arguments)


def create_config_map(gateway, name, **labels):
    metadata = {"name": name, "labels": labels}
    return call_config_map(gateway, "create", metadata=metadata, data={"a": "1", "b": "2"})


def create_group(gateway, group, size):
    """Create `size` ConfigMaps with the label `group`, and return their names in list order."""
    names = [f"{group}-{index:02}" for index in range(size)]
    for name in names:
        create_config_map(gateway, name, group=group)
    return names


def get_names(page):
    return [item["metadata"]["name"] for item in page["items"]]


def test_create_returns_object_and_status_201(gateway):
    config_map = create_config_map(gateway, "created")
    assert config_map["data"] == {"a": "1", "b": "2"}
    assert config_map["_gateway"]["status"] == 201


def test_patch_sets_and_removes_keys(gateway):
    create_config_map(gateway, "patched")
    call_config_map(gateway, "patch", name="patched", body={"data": {"b": None, "c": "é"}})
    assert call_config_map(gateway, "read", name="patched")["data"] == {"a": "1", "c": "é"}


def test_continue_token_returns_next_page(gateway):
    names = create_group(gateway, "token", 3)
    arguments = {"labelSelector": "group=token", "limit": 2}
    first_page = call_config_map(gateway, "list", **arguments)
    arguments["continue"] = first_page["metadata"]["continue"]
    second_page = call_config_map(gateway, "list", **arguments)
    assert [get_names(first_page), get_names(second_page)] == [names[:2], names[2:]]


def test_list_without_limit_can_be_continued(gateway):
    """The router adds a `limit` of 10, so the caller needs the token although it asked for none."""
    names = create_group(gateway, "unlimited", 12)
    arguments = {"labelSelector": "group=unlimited"}
    first_page = call_config_map(gateway, "list", **arguments)
    arguments["continue"] = first_page["metadata"]["continue"]
    second_page = call_config_map(gateway, "list", **arguments)
    assert [get_names(first_page), get_names(second_page)] == [names[:10], names[10:]]


def test_deleted_object_is_reported_as_not_found(gateway):
    create_config_map(gateway, "deleted")
    call_config_map(gateway, "delete", name="deleted")
    skill_name = "admin.readCoreV1NamespacedConfigMap"
    error = gateway.get_call_error(skill_name, namespace=NAMESPACE, name="deleted")
    assert 'configmaps "deleted" not found' in get_quoted_text(error)


def test_dry_run_delete_keeps_object(gateway):
    """The API server ignores `dryRun` in the query if the request has a body, even `{}`."""
    create_config_map(gateway, "kept")
    call_config_map(gateway, "delete", name="kept", dryRun="All")
    assert call_config_map(gateway, "read", name="kept")["metadata"]["name"] == "kept"


def test_conflict_quotes_reason(gateway):
    create_config_map(gateway, "duplicate")
    skill_name = "admin.createCoreV1NamespacedConfigMap"
    error = gateway.get_call_error(skill_name, namespace=NAMESPACE, metadata={"name": "duplicate"})
    assert error["code"] == "REFUSED"
    assert 'configmaps "duplicate" already exists' in get_quoted_text(error)


def test_forbidden_list_quotes_reason(gateway):
    error = gateway.get_call_error("guest.listCoreV1NamespacedConfigMap", namespace=NAMESPACE)
    assert 'User "guest" cannot list resource "configmaps"' in get_quoted_text(error)
