"""Calls that are written to be misread, from a seed."""

from random import Random

TOOLS = ["echo", "Echo2", "constructor"]
WORDS = [
    "a",
    "b",
    "A",
    "é",
    "e\u0301",
    "K",
    "\u212a",
    "ſ",
    "",
    " ",
    "0",
    "1",
    "01",
    "😀",
    "name",
    "arguments",
    "method",
]
WORDS += [
    "__proto__",
    "constructor",
    "toJSON",
    "\ufeff",
    "\u2028",
    "\x85",
    "\x7f",
    "\uffff",
    "/",
    "\\",
    '"',
    "\n",
    "\\u0041",
]
# Inside a string, as written.
ODD_TEXT = [r"\ud83d", r"\ude00", r"\ude00\ud83d", r"\ud83d\u0041", r"\u0000", r"\x41", r"\u12", r"\'", "\0", "\t"]
NUMBERS = ["0", "-0", "1.0", "1e2", "1E+2", "0.1e-7", "9007199254740993", "1e400", "-1e-400", "1" * 40]
ODD_VALUES = ["01", "+1", ".5", "1.", "0x10", "1_0", "NaN", "-Infinity", "True", "undefined", "'a'", "١", "[1,]"]
SPACES = ["", "", "", " ", "\t", "\r", "\n", " \r\n"]
ODD_SPACES = ["\ufeff", "\xa0", "\v", "\f", "\0", "\u2028", "/**/", ","]
# Members that try to pass for those that decide what runs.
RIVALS = {"method": '"ping"', "params": '{"name":"hidden"}', "name": '"hidden"', "arguments": '{"a":"other"}'}
SPLINTERS = [b'"', b"\\", b"\\u", b"{", b"}", b",", b":", b" ", b"\xff", b"\xc0\xaf", b"\xed\xa0\x80", b"\xef\xbb\xbf"]
SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\0": "\\u0000"}


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = Random(seed)

    def call(self, id: int) -> bytes:
        arguments = self.object([(self.word(), self.value(2)) for _ in range(self.random.randint(1, 3))])
        params = self.contested({"name": self.string(self.random.choice(TOOLS)), "arguments": arguments})
        envelope = {"jsonrpc": '"2.0"', "id": str(id), "method": self.string("tools/call"), "params": params}
        body = self.spaced(self.contested(envelope)).encode()
        if self.chance(0.2):
            at = self.random.randrange(len(body))
            body = body[:at] + self.random.choice([b"", *SPLINTERS]) + body[at + self.random.randint(0, 1) :]
        return body

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def word(self) -> str:
        return "".join(self.random.choices(WORDS, k=self.random.choice([1, 1, 2])))

    def spaced(self, token: str) -> str:
        before, after = (self.random.choice(ODD_SPACES if self.chance(0.002) else SPACES) for _ in range(2))
        return before + token + after

    def letter(self, letter: str) -> str:
        if self.chance(0.8):
            return SHORT_ESCAPES.get(letter, letter)
        units = letter.encode("utf-16-be").hex(" ", 2).split()
        return "\\/" if letter == "/" else "".join("\\u" + self.random.choice([unit, unit.upper()]) for unit in units)

    def string(self, text: str) -> str:
        return '"' + "".join(map(self.letter, text)) + (self.random.choice(ODD_TEXT) if self.chance(0.01) else "") + '"'

    def value(self, depth: int) -> str:
        count = self.random.randint(0, 3)
        match self.random.randrange(6 if depth else 4):
            case 0:
                return self.random.choice(ODD_VALUES if self.chance(0.1) else [*NUMBERS, "true", "null"])
            case 1:
                return self.string(self.word() + "\0" + self.word())
            case 4:
                return "[" + ",".join(self.spaced(self.value(depth - 1)) for _ in range(count)) + "]"
            case 5:
                return self.object([(self.word(), self.value(depth - 1)) for _ in range(count)])
        return self.string(self.word())

    def object(self, members: list[tuple[str, str]]) -> str:
        if members and self.chance(0.05):
            members.append((members[0][0], '"again"'))
        self.random.shuffle(members)
        return "{" + ",".join(f"{self.spaced(self.string(key))}:{self.spaced(value)}" for key, value in members) + "}"

    def contested(self, members: dict[str, str]) -> str:
        key = self.random.choice([key for key in members if key in RIVALS])
        spellings = [key, key.upper(), key.replace("s", "ſ"), key + "\0", key + " ", "\ufeff" + key]
        rivals = [(spelling, RIVALS[key]) for spelling in spellings] + [("__proto__", f'{{"{key}":{RIVALS[key]}}}')] * 2
        return self.object([*members.items(), *self.random.choices(rivals, k=self.chance(0.2))])
