/** JSON in which no number is changed. Node's own functions do the work unless a document has such a number. */

import { compareNumber, isInteger, isNumber, parse, stringify } from "lossless-json";

/** A decimal that a `number` would round, kept as it was written. */
export class ExactNumber {
  constructor(readonly text: string) {
    if (!isNumber(text)) throw new TypeError("an ExactNumber needs the text of a JSON number");
  }

  toString(): string {
    return this.text;
  }

  /** The nearest `number`, for arithmetic. */
  valueOf(): number {
    return Number(this.text);
  }

  /** It throws, as a `bigint` does, since `JSON.stringify` could only round it or quote it. */
  toJSON(): never {
    throw new TypeError("JSON.stringify cannot write an ExactNumber; use stringifyJson");
  }
}

/**
 * Finds each number with over 15 digits or a three-digit exponent; a double gives back any other. It may also match
 * inside a string, which costs only time.
 */
const LONG_NUMBER = /(?:^|[:,[])\s*(-?\d(?:[\d.]{15}|[\d.]*[eE][+-]?\d{3})[\d.eE+-]*)/g;
/** A rougher test for the same. It is five times as quick, since V8 skips ahead when a repeat is written out. */
const MAY_HAVE_LONG_NUMBER = new RegExp(String.raw`[\d.]`.repeat(16) + String.raw`|\d[eE][\d+-]\d\d+(?![^\s,\]}])`);
const EXACT = [{ test: (value: unknown) => value instanceof ExactNumber, stringify: String }];

export function parseJson(text: string): unknown {
  if (!MAY_HAVE_LONG_NUMBER.test(text)) return JSON.parse(text);
  LONG_NUMBER.lastIndex = 0;
  for (let match; (match = LONG_NUMBER.exec(text));) {
    if (isNumber(match[1]) && !fitsDouble(match[1])) {
      return parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue });
    }
  }
  return JSON.parse(text);
}

/**
 * As `JSON.stringify`, but it writes a `bigint` or an `ExactNumber` as the number that it is. It throws for `NaN` and
 * `Infinity`, which would become `null`.
 */
export function stringifyJson(value: unknown): string {
  const text = write(value);
  // Like `JSON.stringify`, it gives `undefined` for a function.
  if (String(text).includes("null")) stringify(value, requireFinite, undefined, EXACT);
  return text;
}

function requireFinite(_: string, value: unknown): unknown {
  if (typeof value === "number" && !Number.isFinite(value)) throw new RangeError(`JSON has no number ${value}`);
  return value;
}

function write(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch (error) {
    try {
      return stringify(value, null, undefined, EXACT) as string;
    } catch {
      // The first error says more, as about a cycle.
      throw error;
    }
  }
}

function fitsDouble(text: string): boolean {
  const nearest = Number(text);
  if (isInteger(text)) return Number.isSafeInteger(nearest);
  return Number.isFinite(nearest) && compareNumber(text, String(nearest)) === 0;
}

function parseNumber(text: string): number | bigint | ExactNumber {
  if (fitsDouble(text)) return Number(text);
  return isInteger(text) ? BigInt(text) : new ExactNumber(text);
}
