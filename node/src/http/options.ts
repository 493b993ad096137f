/** Splits what `rateLimit()` was given into a gate's options and its limits, and checks types. */

import type { GateConfig, LimitConfig } from "../addon.js";
import {
  BAN_OPTIONS,
  checkOptions,
  checkType,
  getBan,
  isFunction,
  isNumber,
  isString,
  NUMBER,
  STORE_OPTIONS,
  STRING,
  type TypeCheck,
} from "../arguments.js";
import { createTypeError } from "../errors.js";
import { context, native } from "../native.js";
import type { GateOptions, Limit } from "./types.js";

/** The indexes of a stage's limits must fit in the shared values. */
const MAX_LIMITS = 1000;

const isStrings = (value: unknown) =>
  isString(value) || (Array.isArray(value) && value.every(isString));
const STRINGS: TypeCheck = [isStrings, "a string or an array of strings"];
/** An empty list would read as "none" but cover everything. */
const NON_EMPTY_STRINGS: TypeCheck = [
  (value) => isStrings(value) && (value as string[]).length > 0,
  "a string or an array of strings, not empty; leave it out to cover all",
];
const FUNCTION: TypeCheck = [isFunction, "a function"];
const BOOLEAN: TypeCheck = [(value) => typeof value === "boolean", "true or false"];
const RULE: TypeCheck = [
  (value) => isString(value) || isFunction(value),
  'text such as "5/minute", or a function of the request',
];
const LIST: TypeCheck = [
  (value) => Array.isArray(value) && value.length <= MAX_LIMITS,
  `an array of up to ${MAX_LIMITS} limits`,
];

const LIMIT_OPTIONS: Record<string, TypeCheck> = {
  rule: RULE,
  key: [RULE[0], '"ip", "global", "header:NAME" or a function of the request'],
  cost: [(value) => isNumber(value) || isFunction(value), "a number or a function of the request"],
  name: STRING,
  path: NON_EMPTY_STRINGS,
  methods: NON_EMPTY_STRINGS,
  perRoute: BOOLEAN,
  skip: FUNCTION,
  countWhen: FUNCTION,
  shadow: BOOLEAN,
  ...BAN_OPTIONS,
  message: STRING,
  onDenied: FUNCTION,
  onStoreError: STORE_OPTIONS.onStoreError,
};

const GATE_OPTIONS: Record<string, TypeCheck> = {
  ...STORE_OPTIONS,
  trustedProxies: [
    (value) => isNumber(value) || isStrings(value),
    'the number of proxies in front of the server, or a list such as ["10.0.0.0/8"]',
  ],
  clientAddressHeader: STRING,
  ipv6Prefix: NUMBER,
  exemptAddresses: STRINGS,
  headers: [
    (value) => value === false || isStrings(value),
    'a list such as ["ratelimit"], or false',
  ],
  onDenied: FUNCTION,
  enabled: BOOLEAN,
};

const EXAMPLE = '{ rule: "5/minute" }';

function parseLimit<Request, Response>(input: unknown): Limit<Request, Response> {
  const limit = (isString(input) ? { rule: input } : input) as Limit<Request, Response>;
  checkOptions(limit, LIMIT_OPTIONS, EXAMPLE);
  checkType("rule", limit.rule, RULE);
  return { ...limit };
}

/** The limits in a rule, a limit, or `{ limits }`. */
export function parseLimits<Request, Response>(input: unknown): Limit<Request, Response>[] {
  const { limits, ...others } = Object(input);
  if (limits === undefined) return [parseLimit(isString(input) ? input : others)];
  const [misplaced] = Object.keys(others).filter((name) => others[name] !== undefined);
  if (misplaced) {
    const fix = misplaced in LIMIT_OPTIONS ? "move it into each limit" : "give it to rateLimit()";
    throw createTypeError(
      "invalid_option",
      `the option ${misplaced} cannot stand beside limits; ${fix}`,
    );
  }
  checkType("limits", limits, LIST);
  return Array.from(limits, parseLimit<Request, Response>);
}

/** The gate's options in what `rateLimit()` was given, and the limits. */
export function splitOptions<Request, Response, OnDenied>(
  input: unknown,
): [GateOptions<OnDenied>, Limit<Request, Response>[]] {
  if (isString(input)) return [{}, parseLimits(input)];
  checkOptions(input, { ...LIMIT_OPTIONS, limits: LIST, ...GATE_OPTIONS }, EXAMPLE);
  const [gate, rest]: Record<string, unknown>[] = [{}, {}];
  for (const [option, value] of Object.entries(input as object)) {
    (option in GATE_OPTIONS ? gate : rest)[option] = value;
  }
  if (!rest.limits) {
    rest.name = gate.name;
    // Redis needs an application's name, and the limit's will do.
    if (!native.needsName(context, gate.store as string | undefined)) gate.name = undefined;
  }
  return [gate, parseLimits(rest)];
}

/** Throws if a function that takes one argument was given more, which it would ignore. */
export function rejectExtraArguments(extra: unknown[]): void {
  if (extra.length === 0) return;
  const example = '{ rule: "5/minute", key: "header:X-API-Key" }';
  throw createTypeError(
    "invalid_option",
    `a limit takes one argument; write it like rateLimit(${example})`,
  );
}

function toStringList(
  value: number | string | readonly string[] | undefined,
): string[] | undefined {
  return value === undefined ? undefined : [value].flat().map(String);
}

/** A gate's options as the addon reads them. */
export function toGateConfig(options: GateOptions<unknown>): GateConfig {
  return {
    ...options,
    trustedProxies: toStringList(options.trustedProxies),
    exemptAddresses: toStringList(options.exemptAddresses),
    headers: toStringList(options.headers === false ? [] : options.headers),
    enabled: options.enabled ?? true,
    hasClock: options.clock != null,
  };
}

/** A limit's options as the addon reads them. */
export function toLimitConfig<Request, Response>(limit: Limit<Request, Response>): LimitConfig {
  const { rule, key = "ip", cost = 1 } = limit;
  return {
    ...limit,
    rule: isString(rule) ? rule : undefined,
    key: isString(key) ? key : undefined,
    cost: isNumber(cost) ? cost : undefined,
    paths: toStringList(limit.path),
    methods: toStringList(limit.methods),
    hasSkip: limit.skip !== undefined,
    hasCountWhen: limit.countWhen !== undefined,
    ban: getBan(limit),
  };
}
