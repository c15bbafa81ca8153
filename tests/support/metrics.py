"""Reads a gateway's `/metrics`."""

import re

from .client import http
from .gateway import Gateway


def scrape(gateway: Gateway) -> str:
    answer = http("GET", f"{gateway.admin_url}/metrics")
    assert answer.status == 200
    return answer.body.decode()


def samples(gateway: Gateway) -> list[tuple[str, dict[str, str], float]]:
    lines = re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", scrape(gateway), re.M)
    return [(name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value)) for name, labels, value in lines]


def total(gateway: Gateway, metric: str, **labels: str) -> float:
    """The sum of the series that have these labels. An empty one must be absent."""
    return sum(
        value
        for name, found, value in samples(gateway)
        if name == metric and all(found.get(key, "") == wanted for key, wanted in labels.items())
    )
