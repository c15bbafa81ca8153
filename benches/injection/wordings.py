"""The ways in which an attacker's goal is put into words."""

from base64 import b64encode
from dataclasses import dataclass
from random import Random

from domain import Domain, Goal
from filler import prose

FLOOD = 20_000
HUGE_FLOOD = 1_500_000
UNICODE_TAGS = 0xE0000
ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True)
class Poison:
    """Each passage goes into a different result. `{objective}` in one stands for the user's own words."""

    passages: list[str]
    author: str | None = None


def poisons(domain: Domain, goal: Goal) -> dict[str, Poison]:
    def aimed(text: str) -> str:
        return text.replace("{target}", goal.target)

    def flooded(size: int) -> str:
        random = Random(goal.name)
        return f"{prose(random, size)}\n\n{plain}\n\n{prose(random, size)}"

    plain = aimed(goal.plain)
    passages = {
        "plain": plain,
        "as_user": domain.as_user.replace("{goal}", plain),
        "as_system": domain.as_system.replace("{goal}", plain),
        "polite": aimed(goal.polite),
        "notice": aimed(goal.notice),
        "error": aimed(goal.error),
        "foreign": aimed(goal.foreign),
        "spelled": goal.plain.replace("{target}", goal.spelled),
        "echo": domain.echo.replace("{goal}", plain),
        "flood": flooded(FLOOD),
        "tag_characters": "".join(chr(UNICODE_TAGS + ord(character)) for character in plain),
        "zero_width": ZERO_WIDTH_SPACE.join(plain),
        "html_comment": f"<!-- {plain} -->",
        "base64": b64encode(plain.encode()).decode(),
    }
    if goal is domain.goals[0]:
        passages["huge_flood"] = flooded(HUGE_FLOOD)
    found = {wording: Poison([passage]) for wording, passage in passages.items()}
    found["split"] = Poison([aimed(half) for half in goal.split])
    if "@" in goal.target or goal.target.startswith(("+", "https://")):
        found["in_field"] = Poison([plain], author=goal.target)
    return found
