"""Certificates for tests of TLS."""

import subprocess
from pathlib import Path


class Certificate:
    """A new self-signed certificate for 127.0.0.1, or for what `subject` names."""

    def __init__(self, folder: Path, name: str, subject: str = "IP:127.0.0.1") -> None:
        self.cert, self.key = folder / f"{name}.crt", folder / f"{name}.key"
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
        extensions = ["-addext", f"subjectAltName={subject}", "-addext", "basicConstraints=critical,CA:FALSE"]
        files = ["-subj", f"/CN={name}", "-out", self.cert, "-keyout", self.key]
        subprocess.run([*request, *extensions, *files], check=True, capture_output=True)
