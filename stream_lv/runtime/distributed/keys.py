"""Makes each machine's CURVE keys and TLS certificate."""

import datetime
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import zmq.auth
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from stream_lv.errors import InputError
from stream_lv.runtime.distributed.worker_pools import CA_FILE, CERTIFICATE_FILE, KEY_FILE
from stream_lv.runtime.network import ALLOWED_KEYS_DIRECTORY, SECRET_FILE

AUTHORITY_FILE = "authority.key"
VALID_DAYS = 3650

DASK_SETTINGS = """\
# Settings for the scheduler and the workers. Name this file in DASK_CONFIG.
distributed:
  comm: {require-encryption: true}
  scheduler: {worker-ttl: 4s, allowed-failures: 3, work-stealing-interval: 2s}
  worker:
    profile: {enabled: false}
    memory: {monitor-interval: 2s}
  admin:
    tick: {interval: 1s, limit: 1h}
    system-monitor: {interval: 5s, disk: false, gil: {enabled: false}}
"""


def make_keys(directory: Path, names: Sequence[str]) -> None:
    """Add a directory for each named machine, and let all the machines in `directory` trust each other."""
    used_names = {path.name.lower() for path in directory.glob("*")} | {AUTHORITY_FILE, CA_FILE}
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
            raise InputError(f"{name!r} cannot name a machine. Use letters, digits, '-', '_' and '.'")
        if name.lower() in used_names:
            raise InputError(
                f"{directory / name} exists already. Choose another name, or remove it for new keys"
            )
        used_names.add(name.lower())
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = _load_authority(directory)
    for name in names:
        (machine := directory / name).mkdir(mode=0o700)
        zmq.auth.create_certificates(machine, Path(SECRET_FILE).stem)
        (machine / SECRET_FILE).chmod(0o600)
        _write_certificate(
            name, _create_private_key(machine / KEY_FILE), authority, machine / CERTIFICATE_FILE
        )
        shutil.copyfile(directory / CA_FILE, machine / CA_FILE)
        (machine / "dask.yaml").write_text(DASK_SETTINGS, encoding="utf-8")
    machines = [secret.parent for secret in directory.glob(f"*/{SECRET_FILE}")]
    for machine in machines:
        shutil.rmtree(machine / ALLOWED_KEYS_DIRECTORY, ignore_errors=True)
        (machine / ALLOWED_KEYS_DIRECTORY).mkdir()
        for peer in machines:
            shutil.copyfile(
                (peer / SECRET_FILE).with_suffix(".key"),
                machine / ALLOWED_KEYS_DIRECTORY / f"{peer.name}.key",
            )


def _load_authority(directory: Path) -> ec.EllipticCurvePrivateKey:
    if not (directory / CA_FILE).exists():
        key = _create_private_key(directory / AUTHORITY_FILE)
        _write_certificate(None, key, key, directory / CA_FILE)
    stored = serialization.load_pem_private_key((directory / AUTHORITY_FILE).read_bytes(), None)
    if not isinstance(stored, ec.EllipticCurvePrivateKey):
        raise InputError(f"{directory / AUTHORITY_FILE} was not made by `stream-lv keys`")
    return stored


def _create_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    encoding = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(key.private_bytes(*encoding))
    return key


def _write_certificate(
    name: str | None, key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey, path: Path
) -> None:
    """Write a machine's certificate, or with no name the authority's own."""
    issuer = x509.Name.from_rfc4514_string("CN=stream-lv authority")
    is_authority, now = name is None, datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, is_authority, False, False)
    certificate = (
        x509.CertificateBuilder()
        .subject_name(issuer if is_authority else x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))
        .not_valid_after(now + datetime.timedelta(days=VALID_DAYS))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False)
        .sign(authority, hashes.SHA256())
    )
    path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
