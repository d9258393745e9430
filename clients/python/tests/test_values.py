"""Exact numbers and typed values."""

import datetime
import json
import random
import sys
import unittest
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any
from unittest import mock

import pydantic
from outrigger import Fatal, NewRecord, Record, Reject


@dataclass
class Payment:
    amount: Decimal
    day: datetime.date
    rate: float = 1
    notes: Any = None


class Unfinished(pydantic.BaseModel):
    part: "Missing"  # noqa: F821


class Numbers(unittest.TestCase):
    def test_only_what_a_float_would_change_is_a_decimal(self) -> None:
        for text in ["0.1", "2.50", "-0.0", "1e22", "1E-7", "0.30000000000000004", "1.00000000000000000000"]:
            self.assertIs(type(Record(value=text.encode()).json()), float, text)
        for text in ["0.1234567890123456789012345", "1e400", "1e-400", "9007199254740993.0", "0.10000000000000001"]:
            self.assertIs(type(Record(value=text.encode()).json()), Decimal, text)

    def test_no_number_changes_on_its_way_through(self) -> None:
        chance = random.Random(1)
        for _ in range(3000):
            whole, fraction = (chance.randrange(10 ** chance.randint(1, 12)) for _ in range(2))
            number = chance.choice([f"{whole}.{fraction}", f"{whole}{fraction}".lstrip("0") or "0"])
            text = f"[{number}{chance.choice(['', '', f'e{chance.randint(-400, 400)}'])}]"
            written = NewRecord.json(Record(value=text.encode()).json()).value
            self.assertEqual(json.loads(written, parse_float=Decimal), json.loads(text, parse_float=Decimal), text)

    def test_what_json_cannot_hold_is_refused(self) -> None:
        self.assertRaises(ValueError, NewRecord.json, Decimal("NaN"))
        self.assertRaises(TypeError, NewRecord.json, {1})


class Types(unittest.TestCase):
    def test_long_decimal_keeps_its_digits(self) -> None:
        long = "0.1234567890123456789012345"
        value = f'{{"amount": {long}, "day": "2026-01-02", "rate": {long}, "notes": [{long}], "new": 1}}'

        payment = Record(value=value.encode()).json(Payment)

        self.assertEqual(payment, Payment(Decimal(long), datetime.date(2026, 1, 2), float(long), [Decimal(long)]))

    def test_long_decimal_fits_a_json_value(self) -> None:
        long = "0.10000000000000001"

        pair = Record(value=f'[{long}, {{"a": [{long}]}}]'.encode()).json(tuple[Decimal, pydantic.JsonValue])

        self.assertEqual(pair, (Decimal(long), {"a": [0.1]}))

    def test_reason_names_the_field_and_not_the_value(self) -> None:
        with self.assertRaisesRegex(Reject, "^the value does not fit Payment: day: ") as caught:
            Record(value=b'{"amount": 1, "day": "secret"}').json(Payment)
        self.assertNotIn("secret", str(caught.exception))
        self.assertIsNone(caught.exception.__context__)

    def test_type_need_not_be_a_class_or_have_a_hash(self) -> None:
        self.assertEqual(Record(value=b"[1]").json(Annotated[list[int], []]), [1])

    def test_fault_of_the_type_is_fatal(self) -> None:
        for kind in Types, Unfinished:
            with self.subTest(kind=kind), self.assertRaisesRegex(Fatal, "pydantic cannot read"):
                Record(value=b"{}").json(kind)

    def test_absence_of_pydantic_is_fatal(self) -> None:
        with mock.patch.dict(sys.modules, pydantic=None), self.assertRaisesRegex(Fatal, "needs pydantic"):
            Record(value=b"{}").json(dict[str, bytes])
