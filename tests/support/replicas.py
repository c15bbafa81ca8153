"""Gateways that share a Redis, and the switch that runs any test on one."""

import gc
import json
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pytest

from .gateway import Gateway
from .redis import Cluster, Redis


def copy_of(first: Gateway, folder: Path, **changes: Any) -> Gateway:
    """As docs/replicas.md says: the same config, and a copy of the pinned state with no receipts."""
    own = shutil.ignore_patterns("receipts", "store.*")
    shutil.copytree(first.folder, folder, ignore=own)
    shared = {key: value for key, value in first.config.items() if key not in ("listen", "admin_listen")}
    replica = Gateway(folder, json.loads(json.dumps(shared | changes)))
    replica.key = first.key
    return replica


@contextmanager
def fleet(folder: Path, count: int, **config: Any) -> Iterator[list[Gateway]]:
    (folder / "0").mkdir()
    first = Gateway(folder / "0", config).pin()
    replicas = [first, *(copy_of(first, folder / str(number)) for number in range(1, count))]
    with ExitStack() as stack:
        for replica in replicas:
            stack.callback(replica.stop)
            replica.start()
        yield replicas


@contextmanager
def every_gateway_on_redis(certificate: Path | None = None) -> Iterator[None]:
    """Each gateway that names no store gets a Redis of its own. With a `certificate`, it gets a cluster."""
    make, spare = Gateway.__init__, list[Cluster]()

    def lend_redis(gateway: Gateway) -> dict[str, str]:
        redis = Redis()
        stack.callback(weakref.finalize(gateway, redis.close))
        return {"store": redis.url}

    # One takes seconds to form, so it is emptied and used again once its gateway is gone.
    def lend_cluster(gateway: Gateway, certificate: Path) -> dict[str, str]:
        if not spare:
            gc.collect()
        cluster = spare.pop() if spare else stack.enter_context(closing(Cluster(certificate).never_fail_over()))
        assert {node.ask("FLUSHALL") for node in cluster.primaries()} == {"OK"}
        weakref.finalize(gateway, spare.append, cluster)
        return {"store": cluster.url, "store_ca_file": str(certificate)}

    def make_on_redis(gateway: Gateway, folder: Path, config: dict[str, Any], env: Any = None) -> None:
        if "store" not in config:
            config = (lend_cluster(gateway, certificate) if certificate else lend_redis(gateway)) | config
        make(gateway, folder, config, env)

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(Gateway, "__init__", make_on_redis)
        yield
