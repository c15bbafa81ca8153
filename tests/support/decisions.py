"""From an answer to the receipt behind it."""

from typing import Any

from .client import Answer
from .gateway import Gateway


def receipt_of(gateway: Gateway, refusal: Answer) -> dict[str, Any]:
    meta = refusal.error["data"] if "error" in refusal.last else refusal.result["_meta"]
    [receipt] = [receipt for receipt in gateway.receipts() if receipt["id"] == meta["warden/decision"]["receipt"]]
    assert receipt["verdict"] == meta["warden/decision"]["verdict"]
    return receipt


def cause_of(gateway: Gateway, refusal: Answer) -> tuple[str, str]:
    """The stage that refused, and why."""
    finding = receipt_of(gateway, refusal)["findings"][0]
    assert finding["enforced"]
    return finding["stage"], finding["cause"]
