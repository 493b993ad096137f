/** The errors that Tidegate throws. Each has a stable `code`. */

import { inspect } from "node:util";

/** The `code` of a {@link StoreError}. */
export type StoreErrorCode =
  | "store_closed"
  | "store_damaged"
  | "store_full"
  | "store_refused"
  | "store_timeout"
  | "store_unavailable"
  | "store_unusable";

/** The `code` of any error that Tidegate throws. */
export type ErrorCode =
  | StoreErrorCode
  | "invalid_count"
  | "invalid_duration"
  | "invalid_now"
  | "invalid_option"
  | "invalid_rate"
  | "invalid_rule"
  | "invalid_settlement"
  | "invalid_store"
  | "invalid_type"
  | "needs_async"
  | "unknown_limit"
  | "unsupported_platform"
  | "unsupported_version";

/** Any error that Tidegate throws: a `TypeError`, a `RangeError` or a {@link StoreError}. */
export interface TidegateError extends Error {
  /** A stable name for the cause. */
  readonly code: ErrorCode;
}

/** A store is misconfigured, unreachable, damaged or full. The message never holds a password. */
export class StoreError extends Error {
  override readonly name = "StoreError";
  /** A stable name for the cause, such as `"store_full"`. */
  readonly code: StoreErrorCode;

  constructor(message: string, code: StoreErrorCode) {
    super(message);
    this.code = code;
  }
}

/** The core's names for options, outside the quotes in which it shows users' own text. */
const CORE_NAMES =
  /"(?:[^"\\]|\\.)*"|\b(max_keys|max_memory|on_store_error|trusted_proxies|ipv6_prefix|exempt_addresses|count_when|client_address_header|per_route)\b/g;

/** A message of the core's, with options spelled as they are here. */
export function toCamelCase(message: string): string {
  return message.replace(CORE_NAMES, (match, name?: string) =>
    name ? name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()) : match,
  );
}

/** Builds the errors that the addon throws. */
export function createError(isStoreError: boolean, code: string, text: string): Error {
  const message = toCamelCase(text);
  if (isStoreError) return new StoreError(message, code as StoreErrorCode);
  return Object.assign(new RangeError(message), { code });
}

/** A `TypeError` with a `code`. */
export function createTypeError(code: ErrorCode, message: string): TypeError {
  return Object.assign(new TypeError(message), { code });
}

/** A value as a message shows it. An object's contents may be secret, so they are left out. */
function formatValue(value: unknown): string {
  const text = typeof value === "string" ? value.replace(/\/\/.*@/s, "//…@") : value;
  return inspect(text, { depth: -1, maxStringLength: 80, breakLength: Infinity });
}

/** The error for a `value` called `name` that is not `expected`. */
export function createTypeMismatch(name: string, value: unknown, expected: string): TypeError {
  return createTypeError(
    "invalid_type",
    `invalid ${name} ${formatValue(value)}: it must be ${expected}`,
  );
}

/** The error for a call that would block the event loop until Redis replies. */
export function createNeedsAsyncError(method: string): TypeError {
  const message = `${method}() would block the event loop on Redis; await ${method}Async() instead`;
  return createTypeError("needs_async", message);
}
