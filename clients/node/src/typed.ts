/** Reads a value through a validator. A value at fault is rejected; a validator at fault stops the consumer. */

import { isUtf8 } from "node:buffer";

import type { StandardSchemaV1 } from "@standard-schema/spec";

import { Fatal, NotNow, Reject, Retry } from "./errors.js";
import { ExactNumber, parseJson } from "./json.js";

/** A Standard Schema, such as zod's, or a function that returns the value or throws. Neither may be async. */
export type Validator<T> = StandardSchemaV1<unknown, T> | ((value: unknown) => T);

const ISSUES_SHOWN = 3;

export function readAs<T>(bytes: Buffer, validator: Validator<T>): T {
  // Some schemas are functions too.
  if ("~standard" in Object(validator)) return bySchema(bytes, validator as StandardSchemaV1<unknown, T>);
  if (typeof validator === "function") return byFunction(read(bytes), validator);
  throw new Fatal("record.json takes a Standard Schema or a function");
}

function misfit(why: string, options?: ErrorOptions): Reject {
  return new Reject(`the value does not fit: ${why}`, options);
}

function read(bytes: Buffer): unknown {
  if (!isUtf8(bytes)) throw misfit("it is not UTF-8");
  try {
    return parseJson(bytes.toString());
  } catch {
    // The parser's own message quotes the value.
    throw misfit("it is not JSON");
  }
}

function bySchema<T>(bytes: Buffer, schema: StandardSchemaV1<unknown, T>): T {
  const value = read(bytes);
  const result = validate(value, schema);
  if (!result.issues) return result.value;
  const shown = result.issues.slice(0, ISSUES_SHOWN).map((issue) => describe(issue, value));
  if (result.issues.length > ISSUES_SHOWN) shown.push(`and ${result.issues.length - ISSUES_SHOWN} more`);
  // A number's type here goes by its size, but a field's does not, so the schema is offered each in its other type.
  const root = { value };
  const paths = new Map(result.issues.map(keysOf).map((keys) => [keys.map(String).join("."), keys]));
  const retyped = [...paths.values()].filter((keys) => retype(root, ["value", ...keys]));
  try {
    const second = retyped.length > 0 ? validate(root.value, schema) : result;
    if (!second.issues) return second.value;
  } catch {
    // A refinement may throw for a type that it did not expect, which is no fault of the schema's.
  }
  throw misfit(shown.join("; "));
}

/** Gives the number at `keys` its other type, and returns whether there is one. */
function retype(root: object, keys: PropertyKey[]): boolean {
  const [holder, other] = [at(root, keys.slice(0, -1)), inOtherType(at(root, keys))];
  // The `length` of a list or of a string is no number of the document's.
  const key = keys[keys.length - 1];
  if (other === undefined || !Object.prototype.propertyIsEnumerable.call(holder, key)) return false;
  return Reflect.set(holder as object, key, other);
}

function inOtherType(found: unknown): number | bigint | undefined {
  if (typeof found === "number") return Number.isSafeInteger(found) ? BigInt(found) : undefined;
  if (typeof found === "bigint") return String(Number(found)) === String(found) ? Number(found) : undefined;
  if (!(found instanceof ExactNumber)) return undefined;
  // A decimal that rounds to a safe integer would pass for a whole number.
  const nearest = found.valueOf();
  return Number.isFinite(nearest) && !Number.isSafeInteger(nearest) ? nearest : undefined;
}

function validate<T>(value: unknown, schema: StandardSchemaV1<unknown, T>): StandardSchemaV1.Result<T> {
  let answer;
  try {
    answer = schema["~standard"].validate(value);
  } catch (cause) {
    throw new Fatal("the schema given to record.json threw instead of reporting an issue", { cause });
  }
  // Zod also answers with a promise when a refinement or a transform throws.
  return refusePromise(answer, "the schema given to record.json is async, or a part of it threw");
}

function byFunction<T>(value: unknown, validate: (value: unknown) => T): T {
  let answer;
  try {
    answer = validate(value);
  } catch (cause) {
    if (cause instanceof Fatal || cause instanceof NotNow || cause instanceof Retry) throw cause;
    // Either of these would fail for every value.
    if (cause instanceof ReferenceError || /^class\b/.test(String(validate))) {
      throw new Fatal(`the function given to record.json cannot run: ${String(cause)}`, { cause });
    }
    throw misfit(cause instanceof Error ? cause.message : "the validator threw", { cause });
  }
  return refusePromise(answer, "the function given to record.json is async");
}

function refusePromise<T>(answer: T | Promise<T>, complaint: string): T {
  if (!(answer instanceof Promise)) return answer;
  // A rejection that nothing handles would end the process before the consumer has drained.
  answer.catch(() => undefined);
  throw new Fatal(complaint);
}

function keysOf({ path = [] }: StandardSchemaV1.Issue): PropertyKey[] {
  return path.map((step) => (typeof step === "object" ? step.key : step));
}

function at(value: unknown, keys: PropertyKey[]): unknown {
  return keys.reduce((inner, key) => (inner as Record<PropertyKey, unknown> | undefined)?.[key], value);
}

function describe(issue: StandardSchemaV1.Issue, value: unknown): string {
  const [{ message }, keys] = [issue, keysOf(issue)];
  const found = at(value, keys);
  // Some libraries quote the text that they found, and a reason goes into logs.
  const why = typeof found === "string" ? message.replaceAll(`"${found}"`, "a string") : message;
  return keys.length > 0 ? `${keys.map(String).join(".")}: ${why}` : why;
}
