"""HTTPS on a local network, which a phone's browser asks for before it opens its live camera.

A phone trusts the data directory's certificate authority once. The server's certificate is signed
anew at each start, since a laptop's address changes.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from teaapp.files.atomic import write_atomic
from teaapp.storage.schema import get_utc_now

# The authority is constrained to these, so that its key cannot impersonate a website.
PRIVATE_NETWORKS = [
    IPv4Network(network)
    for network in ("192.168.0.0/16", "10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10", "127.0.0.0/8")
]
AUTHORITY_VALIDITY_DAYS = 3650
SERVER_VALIDITY_DAYS = 397
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Certificates:
    """The certificate authority, and the server certificate that it signed."""

    authority: x509.Certificate
    server_pem_path: Path  # with its key

    @property
    def fingerprint(self) -> str:
        return self.authority.fingerprint(hashes.SHA256()).hex(" ").upper()

    @property
    def authority_der(self) -> bytes:
        return self.authority.public_bytes(serialization.Encoding.DER)


def issue_certificates(directory: Path, addresses: Sequence[IPv4Address]) -> Certificates:
    """Sign a server certificate for localhost and the private ones of `addresses`."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority, authority_key = _load_or_create_authority(directory / "authority.pem")
    key = ec.generate_private_key(ec.SECP256R1())
    private_addresses = [
        address for address in addresses if any(address in network for network in PRIVATE_NETWORKS)
    ]
    names = [
        x509.DNSName("localhost"),
        *map(x509.IPAddress, [IPv4Address("127.0.0.1"), *private_addresses]),
    ]
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    server = (
        _create_builder(_create_name("teaapp server"), authority.subject, key, SERVER_VALIDITY_DAYS)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(issuer, critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    return Certificates(authority, _save_pem(directory / "server.pem", server, key))


def _load_or_create_authority(path: Path) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    if not path.exists():
        key = ec.generate_private_key(ec.SECP256R1())
        name = _create_name(f"teaapp {secrets.token_hex(3)}")
        constraints = x509.NameConstraints(
            [x509.DNSName("localhost"), *map(x509.IPAddress, PRIVATE_NETWORKS)], None
        )
        key_usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        certificate = (
            _create_builder(name, name, key, AUTHORITY_VALIDITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(key_usage, critical=True)
            .add_extension(constraints, critical=True)
            .sign(key, hashes.SHA256())
        )
        _save_pem(path, certificate, key)
    stored_key = serialization.load_pem_private_key(path.read_bytes(), None)
    assert isinstance(stored_key, ec.EllipticCurvePrivateKey)
    return x509.load_pem_x509_certificate(path.read_bytes()), stored_key


def _create_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _create_builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    public_key = key.public_key()
    serial = x509.random_serial_number()
    start = get_utc_now() - timedelta(days=1)
    end = start + timedelta(days=days)
    builder = x509.CertificateBuilder(issuer, subject, public_key, serial, start, end)
    return builder.add_extension(
        x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False
    )


def _save_pem(path: Path, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> Path:
    key_bytes = key.private_bytes(
        _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomic(path, certificate.public_bytes(_PEM) + key_bytes)
    return path
