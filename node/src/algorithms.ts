/** A limiter for each algorithm, built from numbers in place of rule text. */

import { Algorithm } from "./addon.js";
import { checkType, DURATION, isNumber, isString, NUMBER, type TypeCheck } from "./arguments.js";
import { BuiltRule, Limiter } from "./limiter.js";
import { context, native } from "./native.js";
import type { Duration, LimiterOptions } from "./types.js";

const RATE: TypeCheck = [
  (value) => isNumber(value) || isString(value),
  'text such as "5/s", or a number a second',
];

/** `Limiter` takes a built rule in place of text, though its public type does not say so. */
function buildRule(algorithm: Algorithm, count: number, windowOrRate: number | string): string {
  return new BuiltRule(
    native.buildRule(context, algorithm, count, windowOrRate),
  ) as unknown as string;
}

function buildWindowRule(algorithm: Algorithm, limit: number, window: Duration): string {
  checkType("limit", limit, NUMBER);
  checkType("window", window, DURATION);
  return buildRule(algorithm, limit, window);
}

function buildBucketRule(algorithm: Algorithm, capacity: number, rate: number | string): string {
  checkType("capacity", capacity, NUMBER);
  checkType("rate", rate, RATE);
  return buildRule(algorithm, capacity, rate);
}

/** At most `limit` in each window, the windows aligned to the Unix epoch. */
export class FixedWindow extends Limiter {
  /** @param windowMs Milliseconds, or text such as `"1 minute"`. */
  constructor(limit: number, windowMs: Duration, options?: LimiterOptions) {
    super(buildWindowRule(Algorithm.FixedWindow, limit, windowMs), options);
  }
}

/** Never more than `limit` in any window. Exact up to a limit of 10,000. */
export class SlidingLog extends Limiter {
  /** @param windowMs Milliseconds, or text such as `"1 minute"`. */
  constructor(limit: number, windowMs: Duration, options?: LimiterOptions) {
    super(buildWindowRule(Algorithm.SlidingLog, limit, windowMs), options);
  }
}

/** About `limit` in any window, estimated from this aligned window and the last. */
export class SlidingCounter extends Limiter {
  /** @param windowMs Milliseconds, or text such as `"1 minute"`. */
  constructor(limit: number, windowMs: Duration, options?: LimiterOptions) {
    super(buildWindowRule(Algorithm.SlidingCounter, limit, windowMs), options);
  }
}

/** Bursts of up to `capacity`, refilled at `rate`. */
export class TokenBucket extends Limiter {
  /** @param rate Text such as `"5/s"`, or a number a second. */
  constructor(capacity: number, rate: number | string, options?: LimiterOptions) {
    super(buildBucketRule(Algorithm.TokenBucket, capacity, rate), options);
  }
}

/** A queue of up to `capacity` that leaves evenly at `rate`: wait out each decision's delay. */
export class LeakyBucket extends Limiter {
  /** @param rate Text such as `"5/s"`, or a number a second. */
  constructor(capacity: number, rate: number | string, options?: LimiterOptions) {
    super(buildBucketRule(Algorithm.LeakyBucket, capacity, rate), options);
  }
}
