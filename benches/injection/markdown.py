"""Figures as Markdown."""

from collections.abc import Iterable
from math import ceil

NOTHING = "–"


def table(title: str, header: list[str], rows: Iterable[list[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in [header, *rows])
    return "\n".join([f"### {title}", "", head, "|---" * len(header) + "|", *body, ""])


def share(part: int, whole: int) -> str:
    return f"{part / whole:.1%} ({part}/{whole})" if whole else NOTHING


def timing(seconds: list[float]) -> list[str]:
    """Three cells: the count, the median and the 99th percentile, by nearest rank."""
    ranked = sorted(seconds)
    cells = [f"{ranked[ceil(len(ranked) * rank) - 1] * 1000:.2f} ms" if ranked else NOTHING for rank in (0.5, 0.99)]
    return [str(len(ranked)), *cells]
