"""TLS between the services, and TLS and authentication between the registry and etcd."""

from dataclasses import replace

import pytest
import trustme

from registry_svc.store.etcd import EtcdSettings, open_etcd_store
from skillway import skill
from skillway.errors import SkillwayError
from skillway_common.clients.registry import connect_to_registry
from skillway_common.server.addresses import ListenConfig
from skillway_common.server.channels import Tls
from tests.support.processes import ADMIN_KEY, Etcd, find_free_ports
from tests.support.stack import make_manifest


@skill("one", version="1.0.0", effect="read")
def return_constant() -> int:
    """Return 1."""
    return 1


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    tls_paths = Tls(tmp_path / "cert.pem", tmp_path / "key.pem", tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tls_paths.cert)
    certificate.private_key_pem.write_to_path(tls_paths.key)
    authority.cert_pem.write_to_path(tls_paths.ca)
    return tls_paths


async def test_call_succeeds_with_tls_on_every_grpc_connection(empty_stack, tls):
    registry = await empty_stack.add_registry(tls=tls)
    with pytest.raises(SkillwayError, match="No response"):
        await empty_stack.admin.list_skills()
    empty_stack.admin = await empty_stack.enter_async_context(
        connect_to_registry(registry.address, ADMIN_KEY, Tls(ca=tls.ca))
    )
    await empty_stack.add_router(tls=Tls(ca=tls.ca))
    await empty_stack.add_executor(return_constant, tls=tls)
    assert (await empty_stack.call("one")).body["result"] == 1


async def test_non_loopback_server_without_tls_fails_startup(empty_stack):
    with pytest.raises(SkillwayError, match="unencrypted"):
        await empty_stack.add_registry(listen=ListenConfig("0.0.0.0"))


async def test_registry_connects_to_etcd_with_tls_authentication_and_failover(
    empty_stack, tls, tmp_path
):
    server_flags = ["--cert-file", tls.cert, "--key-file", tls.key, "--trusted-ca-file", tls.ca]
    etcd = empty_stack.enter_context(
        Etcd.start_single_member(tmp_path, *server_flags, "--client-cert-auth", "--bcrypt-cost=4")
    )
    client_flags = [f"--cacert={tls.ca}", f"--cert={tls.cert}", f"--key={tls.key}"]
    for command in (
        *("user add root:r", "role add root", "user grant-role root root"),
        *("user add registry:secret", "role add registry", "user grant-role registry registry"),
        *("role grant-permission registry --prefix readwrite /skillway/", "auth enable"),
    ):
        etcd.run_etcdctl(*client_flags, *command.split())
    unreachable_url = f"https://127.0.0.1:{find_free_ports(1)[0]}"
    settings = EtcdSettings(
        f"{unreachable_url},{etcd.url}", tls=tls, user="registry", password="secret"
    )
    await empty_stack.add_registry(etcd=settings)
    await empty_stack.publish(make_manifest("a"))

    etcd.stop()  # A restart invalidates every authentication token, which simulates expiry.
    etcd.start()
    await empty_stack.publish(make_manifest("b"))
    assert len(await empty_stack.get_version_states()) == 2
    async with open_etcd_store(replace(settings, urls=etcd.url, password="wrong")) as store:
        with pytest.raises(SkillwayError, match="authentication failed"):
            await store.get_range("")
