/** Converts values to keys, for limiters and key functions alike. Python's keys are the same. */

import { types } from "node:util";
import { createTypeMismatch } from "./errors.js";
import { native } from "./native.js";

/** A key as the addon reads it. A string equals the bytes of its UTF-8. */
export type NativeKey = string | Uint8Array;

/** Also stops the recursion on an array that contains itself. */
const MAX_DEPTH = 8;

const EXPECTED =
  "a string, a safe integer, a bigint, bytes, an id such as a UUID, or an array of these";

/** Strings and bytes as they are, an integer or an id as its text, and an array's joined items. */
export function convertKey(key: unknown): NativeKey {
  return typeof key === "string" ? key : encodeKey(key, 0);
}

function encodeKey(key: unknown, depth: number): NativeKey {
  if (typeof key === "string" || types.isUint8Array(key)) return key;
  if (Number.isSafeInteger(key) || typeof key === "bigint") return String(key);
  if (types.isAnyArrayBuffer(key)) return new Uint8Array(key);
  if (Array.isArray(key)) {
    const encodeItem = (item: unknown) =>
      item === null || item === undefined ? null : encodeKey(item, depth + 1);
    if (key.length > 0 && depth < MAX_DEPTH) return native.joinKeys(Array.from(key, encodeItem));
    throw createTypeMismatch("key", key, `an array with items, nested at most ${MAX_DEPTH} deep`);
  }
  if (typeof key === "object" && typeof key?.toString === "function") {
    const text: unknown = key.toString();
    if (typeof text === "string" && !isTypeName(text, key)) return text;
  }
  throw createTypeMismatch("key", key, EXPECTED);
}

/** Whether `text` would be the same for every object of the class of `value`. */
function isTypeName(text: string, value: object): boolean {
  return text === "" || text.startsWith("[object ") || text === value.constructor?.name;
}
