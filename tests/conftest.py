import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

import pytest

from support.certificate import Certificate
from support.gateway import Gateway
from support.replicas import every_gateway_on_redis
from support.server import ToolServer


def pytest_addoption(parser: pytest.Parser) -> None:
    stores = ["embedded", "redis", "redis-cluster"]
    parser.addoption("--store", choices=stores, default="embedded", help="where gateways keep state")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.getoption("store") != "embedded":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("embedded")])
        items[:] = [item for item in items if not item.get_closest_marker("embedded")]


@pytest.fixture(scope="session", autouse=True)
def chosen_store(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    store = pytestconfig.getoption("store")
    certificate = Certificate(tmp_path_factory.mktemp("cluster"), "redis").cert if store == "redis-cluster" else None
    with nullcontext() if store == "embedded" else every_gateway_on_redis(certificate):
        yield


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("guest") and "WARDEN_GUEST" not in os.environ:
        pytest.skip("needs BPF LSM: `tests/run in_guest` runs it")


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def host(cleanup: ExitStack) -> Callable[[ToolServer], ToolServer]:
    """Closes a server when the test ends."""

    def keep(server: ToolServer) -> ToolServer:
        cleanup.callback(server.close)
        return server

    return keep


@pytest.fixture
def configure(tmp_path: Path, cleanup: ExitStack) -> Callable[..., Gateway]:
    """A gateway in `folder` or `tmp_path`, not yet pinned or started. Other keywords are keys of the config."""

    def make(folder: Path | None = None, env: dict[str, str] | None = None, **config: Any) -> Gateway:
        gateway = Gateway(folder or tmp_path, config, env)
        cleanup.callback(gateway.stop)
        return gateway

    return make


@pytest.fixture
def serve(configure: Callable[..., Gateway]) -> Callable[..., Gateway]:
    """As `configure`, pinned and started."""
    return lambda **config: configure(**config).pin().start()
