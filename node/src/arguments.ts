/** Checks the types of arguments and options. The core checks their values. */

import { createTypeError, createTypeMismatch } from "./errors.js";
import { context, native, type RuleHandle } from "./native.js";
import type { BanOptions, Clock, Duration } from "./types.js";

/** A predicate on an option's type, and the type's description for error messages. */
export type TypeCheck = readonly [test: (value: unknown) => boolean, expected: string];

export const isString = (value: unknown): value is string => typeof value === "string";
export const isNumber = (value: unknown): value is number => typeof value === "number";
export const isFunction = (value: unknown): boolean => typeof value === "function";

export const STRING: TypeCheck = [isString, "a string"];
export const NUMBER: TypeCheck = [isNumber, "a number"];
export const MILLISECONDS: TypeCheck = [isNumber, "a number of milliseconds"];
export const RULE: TypeCheck = [isString, 'text such as "5/minute"'];
export const DURATION: TypeCheck = [
  (value) => isNumber(value) || isString(value),
  'a number of milliseconds, or text such as "15 minutes"',
];

export const STORE_OPTIONS: Record<string, TypeCheck> = {
  name: STRING,
  store: [isString, 'a URL such as "redis://localhost"'],
  maxKeys: NUMBER,
  maxMemory: [(value) => isNumber(value) || isString(value), 'bytes, or text such as "256MiB"'],
  onStoreError: [isString, '"local", "allow", "deny" or "raise"'],
  timeoutMs: MILLISECONDS,
  clock: [(value) => value === "host" || isFunction(value), 'a function or "host"'],
};

export const BAN_OPTIONS: Record<string, TypeCheck> = { ban: DURATION, banMs: MILLISECONDS };

/** The length of a ban, from whichever of its two spellings is set. */
export function getBan({ ban, banMs }: BanOptions): Duration | undefined {
  if (ban === undefined || banMs === undefined) return ban ?? banMs;
  throw createTypeError("invalid_option", "ban and banMs are the same option; give only one");
}

/** Throws unless `value` passes the type check. `name` identifies it in the error. */
export function checkType(name: string, value: unknown, [test, expected]: TypeCheck): void {
  if (!test(value)) throw createTypeMismatch(name, value, expected);
}

/** Throws unless `options` is an object of `known` options. `undefined` means an option is unset. */
export function checkOptions(
  options: unknown,
  known: Record<string, TypeCheck>,
  example: string,
): void {
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw createTypeMismatch("options", options, `an object such as ${example}`);
  }
  for (const name in options) {
    if (!Object.hasOwn(known, name)) throw createUnknownOptionError(name, Object.keys(known));
    const value = (options as Record<string, unknown>)[name];
    if (value !== undefined) checkType(name, value, known[name]);
  }
}

function createUnknownOptionError(name: string, known: string[]): TypeError {
  const normalize = (text: string) => text.toLowerCase().replace(/[-_]|m?s$/g, "");
  const suggestion = known.find((option) => normalize(option) === normalize(name));
  const fix = suggestion ? `write ${suggestion}` : `the options are ${known.join(", ")}`;
  return createTypeError("invalid_option", `unknown option ${JSON.stringify(name)}: ${fix}`);
}

/** A function that reads `clock`; none where the store's own clock applies. */
export function createClockReader(clock: Clock | undefined): (() => number) | undefined {
  if (typeof clock !== "function") return clock && (() => Date.now());
  return () => {
    const now = clock();
    checkType("time from the clock", now, MILLISECONDS);
    return now;
  };
}

const MAX_CACHED_RULES = 1000;
const rules = new Map<string, RuleHandle>();

/** Parses `text`, through a cache: an application uses few distinct rules. */
export function parseRule(text: string): RuleHandle {
  let rule = rules.get(text);
  if (rule === undefined) {
    checkType("rule", text, RULE);
    rule = native.parseRule(context, text);
    if (rules.size >= MAX_CACHED_RULES) rules.clear();
    rules.set(text, rule);
  }
  return rule;
}
