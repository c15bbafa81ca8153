"""A pod's volumes, laid out as a kubelet lays them out."""

import os
import shutil
import tempfile
from base64 import b64decode
from pathlib import Path
from typing import Any

from .kubernetes import Cluster


def contents(cluster: Cluster, pod: dict[str, Any], kind: str, source: dict[str, Any]) -> dict[str, bytes]:
    """The files of a ConfigMap's, a Secret's or a projected volume."""
    namespace = pod["metadata"]["namespace"]
    if kind == "projected":
        parts = (contents(cluster, pod, *next(iter(part.items()))) for part in source["sources"])
        return {path: content for part in parts for path, content in part.items()}
    if kind == "serviceAccountToken":
        token = cluster.token(namespace, pod["spec"]["serviceAccountName"], source.get("audience"), pod["metadata"])
        return {source["path"]: token.encode()}
    data = cluster.get(namespace, kind.lower(), source.get("name") or source["secretName"]).get("data", {})
    paths = {item["key"]: item["path"] for item in source.get("items", [])} or {key: key for key in data}
    return {path: b64decode(data[key]) if kind == "secret" else data[key].encode() for key, path in paths.items()}


def project(folder: Path, files: dict[str, bytes], mode: int, group: int) -> None:
    """Each name is a link through `..data`, and an update swaps that link."""
    fresh, data = Path(tempfile.mkdtemp(prefix="..", dir=folder)), folder / "..data"
    fresh.chmod(0o2755)
    for name, content in files.items():
        (fresh / name).parent.mkdir(parents=True, exist_ok=True)
        (fresh / name).write_bytes(content)
        os.chown(fresh / name, 0, group)
        (fresh / name).chmod(mode | 0o440)
    stale = data.resolve() if data.exists() else None
    (folder / "..data_tmp").symlink_to(fresh.name)
    (folder / "..data_tmp").rename(data)
    for name in {Path(name).parts[0] for name in files}:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    if stale:
        shutil.rmtree(stale)


def make(folder: Path, mode: int, group: int) -> Path:
    """Root's, and open to the pod's `fsGroup`."""
    folder.mkdir(parents=True, exist_ok=True)
    os.chown(folder, 0, group)
    folder.chmod(mode | 0o2070)
    return folder
