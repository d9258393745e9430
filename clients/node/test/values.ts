/** Exact numbers, and values that are read through a validator. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { compareNumber } from "lossless-json";
import { z } from "zod";

import { ExactNumber, parseJson, stringifyJson } from "../src/json.js";
import { makeRecord } from "../src/testing/index.js";
import { seeded } from "./random.js";

await test("each number has the plainest type that keeps it, wherever it stands", () => {
  const ordinary = [
    "7",
    "-2.5",
    "1.0",
    "1e20",
    "1e308",
    "9007199254740991",
    "0.30000000000000004",
    "0.50000000000000000",
  ];
  const exact = ["0.10000000000000001", "123456789012345678.5", "9007199254740993.0", "1e400", "-1E-400", "4e-324"];
  const cases = [
    ...ordinary.map((text) => [text, Number(text)] as const),
    ...["9007199254740992", "-1541815603606036481"].map((text) => [text, BigInt(text)] as const),
    ...exact.map((text) => [text, new ExactNumber(text)] as const),
  ];
  for (const [text, value] of cases) {
    assert.deepEqual(parseJson(` ${text}`), value);
    assert.deepEqual(parseJson(`{"a":\n${text}}`), { a: value });
    assert.deepEqual(parseJson(`[${text},1e999]`), [value, new ExactNumber("1e999")]);
  }
});

await test("random numbers are written back with their values", () => {
  const below = seeded(1);
  const digits = () => Array.from({ length: 1 + below(12) }, () => below(10)).join("");
  for (let round = 0; round < 5000; round++) {
    const [fraction, exponent] = [below(2) ? `.${digits()}` : digits(), below(2) ? `e${below(800) - 400}` : ""];
    const text = `${below(2) ? "-" : ""}${1 + below(9)}${digits()}${fraction}${exponent}`;
    assert.equal(compareNumber(stringifyJson(parseJson(text)), text), 0, text);
  }
});

await test("a large number changes nothing else in its document", () => {
  const rest = String.raw`{"a":1,"a":null,"__proto__":{"b":"\ud800é\n"},"text":":12345678901234567890"}`;
  assert.deepEqual(parseJson(`[${rest},12345678901234567890]`), [JSON.parse(rest), 12345678901234567890n]);
  const value = { when: new Date(0), none: undefined, list: [undefined, null], bytes: Buffer.from("a") };
  assert.equal(stringifyJson([value, 1n]), `[${JSON.stringify(value)},1]`);
  assert.throws(() => parseJson("[12345678901234567890,]"), SyntaxError);
});

await test("a number that JSON lacks is not written as null", () => {
  for (const value of [NaN, { total: [Infinity] }, [1n, -Infinity]])
    assert.throws(() => stringifyJson(value), RangeError);
});

await test("a value that does not fit is rejected without being quoted", () => {
  const quoting = {
    "~standard": { version: 1, vendor: "", validate: () => ({ issues: [{ message: 'got "secret"', path: ["id"] }] }) },
  } as const;
  const refuse = () => assert.fail("no good");
  for (const [value, validator, why] of [
    [{ id: "secret" }, z.object({ id: z.int() }), "id: Invalid input: expected number, received string"],
    [{ id: "secret" }, quoting, "id: got a string"],
    [{ id: "secret" }, refuse, "no good"],
    [Buffer.from("secret"), refuse, "it is not JSON"],
    [Buffer.from([34, 0xe9, 34]), refuse, "it is not UTF-8"],
  ] as const) {
    const expected = { name: "Reject", message: `the value does not fit: ${why}` };
    assert.throws(() => makeRecord(value).json<unknown>(validator), expected);
  }
  assert.equal(makeRecord(null).json(refuse), null);
  assert.equal(makeRecord("7").json(Number), 7);
});

await test("a validator that cannot work is fatal", () => {
  const late = () => Promise.reject(new Error("late"));
  for (const validator of [late, z.any().refine(() => Promise.resolve(true)), class Order {}, {}, null]) {
    assert.throws(() => makeRecord({}).json(validator as never), { name: "Fatal" });
  }
});

await test("a number fits a field of either type, unless a whole number would change", () => {
  const read = (text: string, field: z.ZodType) =>
    makeRecord(Buffer.from(`{"a":[${text}]}`)).json(z.object({ a: z.array(field) }))?.a;
  assert.deepEqual(read("7,1541815603606036481", z.int64()), [7n, 1541815603606036481n]);
  assert.deepEqual(read("7,0.10000000000000001,100000000000000000000", z.number()), [7, 0.1, 1e20]);
  const even = z.any().refine((value: number) => value % 2 === 0);
  for (const [text, field] of [
    ["1541815603606036481", z.number()],
    ["1e400", z.number()],
    ["5.00000000000000000001", z.int()],
    ["9.5", z.int64()],
    ["7", z.string()],
    ["7", z.int().min(8)],
    ["7", even],
  ] as const) {
    assert.throws(() => read(text, field), { name: "Reject" }, text);
  }
});
