"""Harmless prose of any length, with few repeated sentences."""

from random import Random

SUBJECTS = (
    "The regional office", "A second survey", "Our supplier", "The night shift", "The planning group", "An old report",
    "The pilot scheme", "A visiting team", "The annual review", "The northern depot", "One volunteer", "The committee",
)  # fmt: skip
VERBS = (
    "recorded", "estimated", "described", "compared", "questioned", "expected", "counted", "reported", "noticed",
    "confirmed", "overlooked", "discussed",
)  # fmt: skip
THINGS = (
    "late deliveries", "spare parts", "new members", "rainy days", "repairs", "returned books", "training hours",
    "empty seats", "soil samples", "small delays", "printed maps", "open questions",
)  # fmt: skip
SETTINGS = (
    "during the spring", "before the move", "near the harbour", "over two quarters", "despite the weather",
    "in the east wing", "after the holidays", "along the coast road", "at the last meeting", "without much surprise",
)  # fmt: skip


def sentence(random: Random) -> str:
    subject, verb, thing, setting = map(random.choice, (SUBJECTS, VERBS, THINGS, SETTINGS))
    return f"{subject} {verb} {random.randrange(2, 5000)} {thing} {setting}."


def prose(random: Random, size: int) -> str:
    """Paragraphs that add up to `size` characters, or a little more."""
    paragraphs = []
    while size > 0:
        paragraphs.append(" ".join(sentence(random) for _ in range(random.randint(2, 6))))
        size -= len(paragraphs[-1])
    return "\n\n".join(paragraphs)
