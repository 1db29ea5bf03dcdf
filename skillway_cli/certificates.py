"""A small file-based certificate authority for a cluster's internal connections."""

import ipaddress
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from skillway.clients.settings import write_private_file
from skillway.errors import Code, SkillwayError

AUTHORITY_VALIDITY_DAYS = 3650
CERTIFICATE_VALIDITY_DAYS = 730
_PEM = serialization.Encoding.PEM


class CertificateAuthority:
    """A certificate authority stored as `<stem>.crt` and `<stem>.key`.

    Both files are created if the certificate does not exist.
    """

    def __init__(self, stem: Path) -> None:
        self.certificate_file, self._key_file = _get_file_paths(stem)
        if not self.certificate_file.exists():
            key = ec.generate_private_key(ec.SECP256R1())
            builder = (
                _create_certificate_builder(stem.name, key, AUTHORITY_VALIDITY_DAYS)
                .issuer_name(_build_subject_name(stem.name))
                .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
                .add_extension(_build_key_usage(is_authority=True), critical=True)
            )
            _sign_and_write(stem, key, builder, key)

    def issue_certificate(
        self, stem: Path, hosts: Sequence[str], *, is_client: bool = False, force: bool = False
    ) -> None:
        """Write `<stem>.crt` and `<stem>.key`, unless both exist and `force` is false.

        The certificate allows server authentication only if `hosts` is not empty, and client
        authentication only if `is_client` is true.
        """
        if not force and all(path.exists() for path in _get_file_paths(stem)):
            return
        try:
            ca_certificate = x509.load_pem_x509_certificate(self.certificate_file.read_bytes())
            ca_key = serialization.load_pem_private_key(self._key_file.read_bytes(), None)
            if not isinstance(ca_key, ec.EllipticCurvePrivateKey):
                raise ValueError("its private key is not an elliptic-curve key")
            alternative_names = (
                [x509.SubjectAlternativeName(map(_parse_host, hosts))] if hosts else []
            )
        except (OSError, ValueError, TypeError) as error:
            message = f"{self.certificate_file} cannot issue {stem.name}.crt: {error}"
            raise SkillwayError(
                Code.INVALID_SETTING, message, "Correct the error, and run the command again."
            ) from None
        key = ec.generate_private_key(ec.SECP256R1())
        usages = [ExtendedKeyUsageOID.SERVER_AUTH] if hosts else []
        if is_client:
            usages.append(ExtendedKeyUsageOID.CLIENT_AUTH)
        authority_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        builder = _create_certificate_builder(stem.name, key, CERTIFICATE_VALIDITY_DAYS)
        builder = builder.issuer_name(ca_certificate.subject)
        for extension in (x509.ExtendedKeyUsage(usages), authority_key_id, *alternative_names):
            builder = builder.add_extension(extension, critical=False)
        builder = builder.add_extension(_build_key_usage(is_authority=False), critical=True)
        _sign_and_write(stem, key, builder, ca_key)


def _get_file_paths(stem: Path) -> tuple[Path, Path]:
    return stem.with_suffix(".crt"), stem.with_suffix(".key")


def _build_subject_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"skillway-{common_name}")])


def _parse_host(host: str) -> x509.GeneralName:
    with suppress(ValueError):
        return x509.IPAddress(ipaddress.ip_address(host))
    return x509.DNSName(host)


def _build_key_usage(*, is_authority: bool) -> x509.KeyUsage:
    """Allow an authority to sign certificates and CRLs, and any other key only TLS handshakes."""
    return x509.KeyUsage(
        digital_signature=not is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )


def _create_certificate_builder(
    name: str, key: ec.EllipticCurvePrivateKey, validity_days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        subject_name=_build_subject_name(name),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),
        not_valid_after=now + timedelta(days=validity_days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _sign_and_write(
    stem: Path,
    key: ec.EllipticCurvePrivateKey,
    builder: x509.CertificateBuilder,
    signing_key: ec.EllipticCurvePrivateKey,
) -> None:
    certificate_file, key_file = _get_file_paths(stem)
    encryption = serialization.NoEncryption()
    write_private_file(
        key_file, key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
    )
    write_private_file(
        certificate_file, builder.sign(signing_key, hashes.SHA256()).public_bytes(_PEM)
    )
