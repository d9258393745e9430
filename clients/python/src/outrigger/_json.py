"""Reads and writes JSON without changing a number. Python's integers are exact already."""

import json
import secrets
from decimal import Decimal
from typing import Any


def _number(text: str) -> float | Decimal:
    """A float, if the shortest text of that float has the same value."""
    number = float(text)
    # A float keeps any 15 digits, unless an exponent takes them out of its range.
    if (len(text) <= 16 and "e" not in text and "E" not in text) or (shortest := repr(number)) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(shortest) == exact else exact


# `json.loads` would make one for each call.
_DECODER = json.JSONDecoder(parse_float=_number)
_SHAPES = bytes.maketrans(b"123456789.+-E", b"000000000000e")


def parse(data: bytes | str) -> Any:
    return _DECODER.decode(data if isinstance(data, str) else data.decode(json.detect_encoding(data), "surrogatepass"))


def has_exact_decimals(data: bytes) -> bool:
    """Whether `parse` gives a Decimal for any number in `data`, which must be JSON."""
    # Such a number has a long run of digits or a long exponent, and most documents can be seen to have neither.
    shape = data.translate(_SHAPES)
    if b"0" * 16 not in shape and b"0e000" not in shape:
        return False
    decimals: list[str] = []
    json.loads(data, parse_float=decimals.append)
    return any(isinstance(_number(text), Decimal) for text in decimals)


def write(value: object) -> str:
    # The json module has no way to write a number of another type. So a Decimal goes in as a string between two random
    # marks, which are then taken out with its quotes.
    mark = ""

    def marked(other: object) -> str:
        nonlocal mark
        if not isinstance(other, Decimal):
            raise TypeError(f"Object of type {type(other).__name__} is not JSON serializable")
        if not other.is_finite():
            raise ValueError(f"JSON has no number for {other}")
        mark = mark or secrets.token_hex(16)
        return f"{mark}<{other}>{mark}"

    text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=marked)
    return text.replace(f'"{mark}<', "").replace(f'>{mark}"', "") if mark else text
