"""A real Vault, and a real PostgreSQL whose logins it issues."""

import json
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .client import Answer, http
from .gateway import eventually, new_key, unused_port
from .manual import block
from .nobody import NOBODY, hand_over
from .paths import TOOLS

CREATE = """CREATE ROLE "{{name}}" LOGIN PASSWORD '{{password}}' VALID UNTIL '{{expiration}}';"""


class Database:
    def __init__(self) -> None:
        self.port, self.password = unused_port(), new_key()

    def accepts(self, user: str, password: str) -> bool:
        command = [TOOLS / "postgresql/bin/psql", "-XwAtc", "select current_user"]
        place = {"PGHOST": "127.0.0.1", "PGPORT": str(self.port), "PGDATABASE": "postgres"}
        login = {"PGUSER": user, "PGPASSWORD": password}
        return subprocess.run(command, env=place | login, capture_output=True, text=True).stdout == f"{user}\n"


@contextmanager
def running_database() -> Iterator[Database]:
    """PostgreSQL runs only as an ordinary user, who may be unable to enter the checkout."""
    database = Database()
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "password").write_text(database.password)
        hand_over(home)
        for part in ("bin", "lib", "share"):
            shutil.copytree(TOOLS / "postgresql" / part, home / part, symlinks=True)
        quietly = {"user": NOBODY, "group": NOBODY, "cwd": home, "env": {}, "stdout": subprocess.DEVNULL}
        setup = "-D data -U admin --pwfile password --auth scram-sha-256 --no-sync --no-locale"
        subprocess.run([home / "bin/initdb", *setup.split()], check=True, **quietly)
        options = f"-D data -h 127.0.0.1 -p {database.port} -k {home} -F"
        with subprocess.Popen([home / "bin/postgres", *options.split()], **quietly) as process:
            try:
                eventually(lambda: database.accepts("admin", database.password))
                yield database
            finally:
                process.send_signal(signal.SIGQUIT)


class Vault:
    def __init__(self, folder: Path, cert: Path, key: Path) -> None:
        # Each listener also takes the next port.
        port, _, secure_port, _ = (unused_port() for _ in range(4))
        listener = {"address": f"127.0.0.1:{secure_port}", "tls_cert_file": str(cert), "tls_key_file": str(key)}
        (folder / "tls.json").write_text(json.dumps({"listener": [{"tcp": listener}]}))
        self.secure_url = f"https://127.0.0.1:{secure_port}"
        self.url, self._root, log = f"http://127.0.0.1:{port}", new_key(), folder / "vault.log"
        options = ["-dev-no-store-token", f"-dev-listen-address=127.0.0.1:{port}", f"-dev-root-token-id={self._root}"]
        command = [TOOLS / "vault/bin/vault", "server", "-dev", "-config", folder / "tls.json", *options]
        with open(log, "w") as output:
            self._process = subprocess.Popen(command, env={"HOME": str(folder)}, stdout=output, stderr=output)
        self._unseal_key = eventually(lambda: re.search(r"Unseal Key: (\S+)", log.read_text()), 90)[1]
        self.write("sys/policies/acl/warden", policy=block("vault.md", "hcl"))
        self.write("sys/auth/approle", type="approle")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def request(self, verb: str, path: str, body: Any = None) -> Answer:
        return http(verb, f"{self.url}/v1/{path}", self._root, body)

    def write(self, path: str, /, **body: Any) -> dict[str, Any]:
        answer = self.request("POST", path, body)
        assert answer.status in (200, 204), answer.body
        return json.loads(answer.body or "{}")

    def manage(self, database: Database) -> None:
        self.write("sys/mounts/database", type="database")
        self.write(
            "database/config/orders",
            plugin_name="postgresql-database-plugin",
            connection_url=f"postgresql://{{{{username}}}}:{{{{password}}}}@127.0.0.1:{database.port}/postgres",
            username="admin",
            password=database.password,
            allowed_roles="*",
        )

    def issue_logins(self, ttl: str = "1h", max_ttl: str = "24h") -> None:
        role = {"db_name": "orders", "creation_statements": CREATE, "default_ttl": ttl, "max_ttl": max_ttl}
        self.write("database/roles/reader", **role)

    def leases(self) -> list[str]:
        answer = self.request("LIST", "sys/leases/lookup/database/creds/reader")
        return [] if answer.status == 404 else answer.last["data"]["keys"]

    def token(self, **options: Any) -> str:
        return self.write("auth/token/create", policies=["warden"], **options)["auth"]["client_token"]

    def approle(self, **options: Any) -> dict[str, Any]:
        """For the config's `vault`."""
        role = self.latest_role = f"auth/approle/role/r{new_key().lower()}r"
        self.write(role, token_policies=["warden"], **options)
        role_id = self.request("GET", f"{role}/role-id").last["data"]["role_id"]
        secret_id = self.write(f"{role}/secret-id")["data"]["secret_id"]
        return {"url": self.url, "approle": {"role_id": role_id, "secret_id": secret_id}}

    @contextmanager
    def sealed(self) -> Iterator[None]:
        self.write("sys/seal")
        try:
            yield
        finally:
            self.write("sys/unseal", key=self._unseal_key)
