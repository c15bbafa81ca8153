"""Fixtures that run a test once for each era on each transport."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import pytest

from .client import Client
from .gateway import Gateway
from .puppet import Puppet
from .rig import KINDS, Rig


@pytest.fixture(params=KINDS)
def kind(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(scope="module")
def rigs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[dict[str, Rig]]:
    with ExitStack() as stack:
        servers = {name: Puppet(*kind) for name, kind in KINDS.items()}
        for server in servers.values():
            stack.callback(server.close)
        config = {"mcpServers": {name: server.settings() for name, server in servers.items()}}
        gateway = Gateway(tmp_path_factory.mktemp("rigs"), config)
        stack.callback(gateway.stop)
        gateway.pin().start()
        yield {name: Rig(gateway, name, server) for name, server in servers.items()}


@pytest.fixture
def rig(rigs: dict[str, Rig], kind: str) -> Iterator[Rig]:
    """On the module's one gateway."""
    rigs[kind].server.received.clear()
    yield rigs[kind]
    rigs[kind].server.scripts.clear()


@pytest.fixture
def client(rig: Rig) -> Client:
    return rig.connect()


@pytest.fixture
def puppet(host: Callable[[Puppet], Puppet], kind: str) -> Puppet:
    return host(Puppet(*KINDS[kind]))


@pytest.fixture
def own_rig(serve: Callable[..., Gateway], puppet: Puppet) -> Callable[..., Rig]:
    """Starts a gateway for this test alone, with `puppet` as its server `tools`."""

    def start(*habits: str, settings: dict[str, Any] | None = None, **config: Any) -> Rig:
        servers = {"tools": {**puppet.settings(*habits), **(settings or {})}}
        return Rig(serve(mcpServers=servers, **config), "tools", puppet)

    return start
