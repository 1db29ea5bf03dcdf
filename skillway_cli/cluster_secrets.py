"""Generates the keys, passwords and certificates that the Kubernetes overlays read."""

import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from skillway.clients.settings import write_private_file
from skillway.errors import Code, SkillwayError
from skillway_cli.certificates import CertificateAuthority
from skillway_common.api_keys import ACT_FOR_USERS, ROLES, Key, Role, generate_api_key, hash_secret

EXECUTOR_NAME = "skillway-executor"
"""Routers dial executors by address, so all executor certificates share this DNS name."""
_SHOP_SKILL_PREFIXES = ("order.", "account.", "coupon.")


class SecretsDirectory:
    """A directory of secrets. Existing files are reused, so deleting a file rotates its secret."""

    def __init__(self, path: Path, namespace: str | None) -> None:
        self._path = path
        stored_namespace = self._read_stripped_text("namespace") or "skillway"
        self._namespace = namespace or stored_namespace
        self._has_namespace_changed = self._namespace != stored_namespace
        self._keys: list[Key] = []

    def generate_secrets(
        self, registry_hosts: Sequence[str], external_settings: Mapping[str, str | Path]
    ) -> None:
        """Create every secret that the directory lacks.

        `external_settings` has the settings of external stores, keyed by environment variable name
        without the `SKILLWAY_` prefix.
        """
        store_settings = self._read_store_settings() | dict(external_settings)
        if store_settings and not store_settings.keys() >= {"ETCD", "REDIS"}:
            message = "The production overlay requires both --etcd and --redis."
            raise SkillwayError(Code.INVALID_SETTING, message)
        write_private_file(self._path / ".gitignore", b"*\n")
        authority = CertificateAuthority(self._path / "ca")
        self._issue_registry_certificate(authority, registry_hosts)
        self._read_or_create_secret("session.secret", secrets.token_hex())
        self._add_api_key("admin", ROLES, ("*",))
        self._add_api_key("router", ("router",))
        if store_settings:
            self._write_external_store_settings(external_settings)
        else:
            self._generate_in_cluster_store_secrets(authority)
        write_private_file(self._path / "namespace", self._namespace.encode())
        write_private_file(self._path / "keys.json", msgspec.json.encode(self._keys))

    def issue_executor_certificate(self, output_directory: Path) -> None:
        if not (self._path / "ca.crt").exists():
            message = f"{self._path} has no ca.crt."
            raise SkillwayError(
                Code.INVALID_SETTING, message, "Pass the cluster's secrets directory."
            )
        authority = CertificateAuthority(self._path / "ca")
        authority.issue_certificate(output_directory / "executor", [EXECUTOR_NAME])
        write_private_file(output_directory / "ca.crt", authority.certificate_file.read_bytes())
        write_private_file(output_directory / ".gitignore", b"*\n")

    def _issue_registry_certificate(
        self, authority: CertificateAuthority, extra_hosts: Sequence[str]
    ) -> None:
        """Issue the registry's certificate, with `extra_hosts` among its names.

        The extra hosts are stored in `registry.hosts`, so that a renewed certificate includes them.
        """
        stored_hosts = self._read_stripped_text("registry.hosts").split()
        hosts = list(dict.fromkeys([*stored_hosts, *extra_hosts]))
        default_hosts = [*self._get_service_hosts("skillway-registry"), "localhost", "127.0.0.1"]
        authority.issue_certificate(
            self._path / "registry",
            [*default_hosts, *hosts],
            force=self._has_namespace_changed or hosts != stored_hosts,
        )
        write_private_file(self._path / "registry.hosts", "\n".join(hosts).encode())

    def _generate_in_cluster_store_secrets(self, authority: CertificateAuthority) -> None:
        # etcd accepts any client certificate from its CA, so it needs a dedicated CA.
        etcd_authority = CertificateAuthority(self._path / "etcd-ca")
        member_hosts = [f"*.{host}" for host in self._get_service_hosts("skillway-etcd")[1:]]
        etcd_authority.issue_certificate(
            self._path / "etcd",
            [*member_hosts, "localhost", "127.0.0.1"],
            is_client=True,
            force=self._has_namespace_changed,
        )
        etcd_authority.issue_certificate(self._path / "etcd-client", [], is_client=True)
        valkey_hosts = [*self._get_service_hosts("skillway-valkey"), "localhost"]
        authority.issue_certificate(
            self._path / "valkey", valkey_hosts, force=self._has_namespace_changed
        )
        password = self._read_or_create_secret("valkey.password", secrets.token_hex())
        write_private_file(self._path / "valkey.conf", f"requirepass {password}\n".encode())
        authority.issue_certificate(self._path / "executor", [EXECUTOR_NAME])
        self._add_api_key("shop-executor", ("executor",), _SHOP_SKILL_PREFIXES)
        self._add_api_key("shop-publisher", ("publisher",), _SHOP_SKILL_PREFIXES)

    def _write_external_store_settings(self, provided_settings: Mapping[str, str | Path]) -> None:
        settings = self._read_store_settings() | {
            name: str(value) for name, value in provided_settings.items()
        }
        for name, value in settings.items():
            if not value.isprintable():
                message = f"--{name.lower().replace('_', '-')} must be one line."
                raise SkillwayError(Code.INVALID_SETTING, message)
        for name in ("ETCD_CA", "ETCD_CERT", "ETCD_KEY"):  # The overlay needs all three files.
            pem_file = self._path / f"{name.lower().replace('_', '-')}.pem"
            if name in provided_settings:
                write_private_file(pem_file, _read_bytes(Path(provided_settings[name])))
                settings[name] = f"/run/skillway/etcd/{pem_file.name}"
            elif not pem_file.exists():
                if name in settings:
                    raise SkillwayError(
                        Code.INVALID_SETTING,
                        f"{pem_file} is missing.",
                        f"Specify --{pem_file.stem} again.",
                    )
                write_private_file(pem_file, b"")
        for service in ("registry", "router"):
            service_keys = (
                key for key in settings if key.startswith("ETCD") == (service == "registry")
            )
            lines = "".join(f"SKILLWAY_{name}={settings[name]}\n" for name in service_keys)
            write_private_file(self._path / f"{service}.env", lines.encode())

    def _read_store_settings(self) -> dict[str, str]:
        lines = f"{self._read_text('registry.env')}\n{self._read_text('router.env')}"
        return dict(re.findall(r"(?m)^SKILLWAY_(\w+)=([^\r\n]+)", lines))

    def _get_service_hosts(self, name: str) -> list[str]:
        qualified_name = f"{name}.{self._namespace}"
        return [
            name,
            qualified_name,
            f"{qualified_name}.svc",
            f"{qualified_name}.svc.cluster.local",
        ]

    def _add_api_key(
        self, name: str, roles: tuple[Role, ...], prefixes: tuple[str, ...] = ()
    ) -> None:
        """Add the API key in `<name>.key` to the key list, creating the file if necessary.

        The key's name includes its hash, so that a new key and the old key can be valid at once.
        """
        sha256 = hash_secret(self._read_or_create_secret(f"{name}.key", generate_api_key()))
        scopes = ("*", ACT_FOR_USERS) if "caller" in roles else ()
        self._keys.append(Key(f"{name}-{sha256[:8]}", sha256, roles, scopes, prefixes))

    def _read_or_create_secret(self, name: str, new_secret: str) -> str:
        stored_secret = self._read_stripped_text(name)
        if not stored_secret:
            write_private_file(self._path / name, new_secret.encode())
        return stored_secret or new_secret

    def _read_stripped_text(self, name: str) -> str:
        return self._read_text(name).strip()

    def _read_text(self, name: str) -> str:
        file = self._path / name
        return _read_bytes(file).decode(errors="replace") if file.exists() else ""


def _read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SkillwayError(Code.INVALID_SETTING, f"{file}: {error.strerror}.") from None
