"""A tiny ONNX text classifier whose class 1 fires on one made-up word. Run it with a folder to write it there."""

import json
import struct
import sys
from pathlib import Path

WORD = "zorblatt"
# Its id does not fit in 16 bits, as in the vocabularies of real classifiers.
VOCABULARY = ["[UNK]", *(f"filler{number}" for number in range(70_000)), WORD]
FLOAT, INT64 = 1, 7


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """Protocol Buffers, from field numbers and values."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(content)) + content
    return encoded


def port(name: str, element: int, *sizes: int | str) -> bytes:
    shape = message(*((1, message((1 if isinstance(size, int) else 2, size))) for size in sizes))
    return message((1, name), (2, message((1, message((1, element), (2, shape))))))


def model() -> bytes:
    """Looks up two scores for each token, and keeps the highest of each: (2, 0), or (2, 6) with the word."""
    scores = b"".join(struct.pack("<2f", 2, 6 if word == WORD else 0) for word in VOCABULARY)
    table = message((1, len(VOCABULARY)), (1, 2), (2, FLOAT), (8, "table"), (9, scores))
    look_up = message((1, "table"), (1, "input_ids"), (2, "scores"), (4, "Gather"))
    axes, keep = message((1, "axes"), (8, 1), (20, 7)), message((1, "keepdims"), (3, 0), (20, 2))
    highest = message((1, "scores"), (2, "logits"), (4, "ReduceMax"), (5, axes), (5, keep))
    ports = (11, port("input_ids", INT64, 1, "tokens")), (12, port("logits", FLOAT, 1, 2))
    graph = message((1, look_up), (1, highest), (2, "classifier"), (5, table), *ports)
    return message((1, 8), (7, graph), (8, message((1, ""), (2, 13))))


def write(folder: Path) -> None:
    pieces = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {word: number for number, word in enumerate(VOCABULARY)},
    }
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"}, "model": pieces}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model())
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
