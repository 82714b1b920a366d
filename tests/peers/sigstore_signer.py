"""A private Sigstore for one signature: a certificate authority, and logs of certificates and of signatures.

Usage: sigstore_signer.py IDENTITY ISSUER FILE [PREDICATE_TYPE]

Writes FILE.bundle and trusted_root.json. With a predicate type it signs a statement about the file, as `cosign sign` does.
"""

import base64
import datetime
import hashlib
import json
import struct
import sys
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

Json = dict[str, Any]
Key = ec.EllipticCurvePrivateKey

# Long past, since a bundle must outlive its certificate.
SIGNED_AT = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
VALID_FOR = {"start": "2024-01-01T00:00:00Z"}
STATEMENT = "application/vnd.in-toto+json"
OIDC_ISSUER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")
CERTIFICATE_TIMESTAMPS = x509.ObjectIdentifier("1.3.6.1.4.1.11129.2.4.2")
AUTHORITY_NAME = x509.Name.from_rfc4514_string("CN=authority")
AUTHORITY, CERTIFICATE_LOG, SIGNATURE_LOG, SIGNER = (ec.generate_private_key(ec.SECP256R1()) for _ in range(4))


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def hashed(data: bytes) -> Json:
    return {"algorithm": "sha256", "value": sha256(data).hex()}


def canonical(value: Json) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def sign(key: Key, data: bytes) -> bytes:
    return key.sign(data, ec.ECDSA(hashes.SHA256()))


def public(key: Key) -> bytes:
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def sized(data: bytes, length_bytes: int) -> bytes:
    return len(data).to_bytes(length_bytes) + data


def der(tag: int, data: bytes) -> bytes:
    return bytes([tag] if len(data) < 128 else [tag, 0x81]) + sized(data, 1)


def draft(key: Key, subject: x509.Name, lifetime: datetime.timedelta, is_authority: bool) -> x509.CertificateBuilder:
    start = SIGNED_AT - lifetime
    builder = x509.CertificateBuilder(AUTHORITY_NAME, subject, key.public_key(), 1, start, SIGNED_AT + lifetime)
    usage = x509.KeyUsage(not is_authority, False, False, False, False, is_authority, False, False, False)
    return builder.add_extension(usage, True).add_extension(x509.BasicConstraints(is_authority, None), True)


def certificate(identity: str, issuer: str) -> x509.Certificate:
    builder = draft(SIGNER, x509.Name([]), datetime.timedelta(minutes=5), False)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.RFC822Name(identity)]), True)
    builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), False)
    builder = builder.add_extension(x509.UnrecognizedExtension(OIDC_ISSUER, der(0x0C, issuer.encode())), False)
    # RFC 6962, section 3.2: the log signs the certificate as it is without the log's own extension.
    unlogged = builder.sign(AUTHORITY, hashes.SHA256()).tbs_certificate_bytes
    time = struct.pack(">Q", int(SIGNED_AT.timestamp()) * 1000)
    entry = b"\0\0" + time + b"\0\1" + sha256(public(AUTHORITY)) + sized(unlogged, 3) + b"\0\0"
    stamp = b"\0" + sha256(public(CERTIFICATE_LOG)) + time + b"\0\0\4\3" + sized(sign(CERTIFICATE_LOG, entry), 2)
    stamps = x509.UnrecognizedExtension(CERTIFICATE_TIMESTAMPS, der(0x04, sized(sized(stamp, 2), 2)))
    return builder.add_extension(stamps, False).sign(AUTHORITY, hashes.SHA256())


def log_entry(kind: str, spec: Json) -> Json:
    """The only entry of the log, so its hash is the tree's."""
    body = canonical({"apiVersion": "0.0.1", "kind": kind, "spec": spec})
    log_id = sha256(public(SIGNATURE_LOG))
    time = int(SIGNED_AT.timestamp())
    promise = canonical({"body": b64(body), "integratedTime": time, "logID": log_id.hex(), "logIndex": 1})
    root = b64(sha256(b"\0" + body))
    note = f"log.example - 1\n1\n{root}\n"
    checkpoint = f"{note}\n\N{EM DASH} log.example {b64(log_id[:4] + sign(SIGNATURE_LOG, note.encode()))}\n"
    proof = {"logIndex": "0", "rootHash": root, "treeSize": "1", "hashes": [], "checkpoint": {"envelope": checkpoint}}
    return {
        "logIndex": "1",
        "logId": {"keyId": b64(log_id)},
        "kindVersion": {"kind": kind, "version": "0.0.1"},
        "integratedTime": str(time),
        "inclusionPromise": {"signedEntryTimestamp": b64(sign(SIGNATURE_LOG, promise))},
        "inclusionProof": proof,
        "canonicalizedBody": b64(body),
    }


def plain_signature(content: bytes, verifier: str) -> tuple[Json, Json]:
    signature = b64(sign(SIGNER, content))
    spec = {"data": {"hash": hashed(content)}, "signature": {"content": signature, "publicKey": {"content": verifier}}}
    digest = {"algorithm": "SHA2_256", "digest": b64(sha256(content))}
    return {"messageSignature": {"messageDigest": digest, "signature": signature}}, log_entry("hashedrekord", spec)


def signed_statement(content: bytes, verifier: str, predicate_type: str) -> tuple[Json, Json]:
    subject = [{"name": "package", "digest": {"sha256": sha256(content).hex()}}]
    statement = {"_type": "https://in-toto.io/Statement/v1", "subject": subject, "predicateType": predicate_type}
    payload = canonical({**statement, "predicate": {}})
    signature = b64(sign(SIGNER, f"DSSEv1 {len(STATEMENT)} {STATEMENT} {len(payload)} ".encode() + payload))
    envelope = {"payload": b64(payload), "payloadType": STATEMENT, "signatures": [{"sig": signature}]}
    signatures = [{"signature": signature, "verifier": verifier}]
    spec = {"envelopeHash": hashed(canonical(envelope)), "payloadHash": hashed(payload), "signatures": signatures}
    return {"dsseEnvelope": envelope}, log_entry("dsse", spec)


def trusted_root() -> Json:
    def log(key: Key) -> Json:
        known = {"rawBytes": b64(public(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": VALID_FOR}
        log_id = {"keyId": b64(sha256(public(key)))}
        return {"baseUrl": "https://log.example", "hashAlgorithm": "SHA2_256", "publicKey": known, "logId": log_id}

    authority = draft(AUTHORITY, AUTHORITY_NAME, datetime.timedelta(days=365), True).sign(AUTHORITY, hashes.SHA256())
    chain = {"certificates": [{"rawBytes": b64(authority.public_bytes(Encoding.DER))}]}
    return {
        "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
        "certificateAuthorities": [{"uri": "https://authority.example", "certChain": chain, "validFor": VALID_FOR}],
        "tlogs": [log(SIGNATURE_LOG)],
        "ctlogs": [log(CERTIFICATE_LOG)],
    }


def main(identity: str, issuer: str, file: str, predicate_type: str = "") -> None:
    content = Path(file).read_bytes()
    issued = certificate(identity, issuer)
    verifier = b64(issued.public_bytes(Encoding.PEM))
    if predicate_type:
        signed, entry = signed_statement(content, verifier, predicate_type)
    else:
        signed, entry = plain_signature(content, verifier)
    material = {"certificate": {"rawBytes": b64(issued.public_bytes(Encoding.DER))}, "tlogEntries": [entry]}
    bundle = {"mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json", "verificationMaterial": material, **signed}
    Path(file + ".bundle").write_text(json.dumps(bundle))
    Path("trusted_root.json").write_text(json.dumps(trusted_root()))


if __name__ == "__main__":
    main(*sys.argv[1:])
