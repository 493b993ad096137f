/** A limiter's decision, read from the shared values. */

import { RuleField, Slot } from "./addon.js";
import { createTypeMismatch } from "./errors.js";
import { copyValues, type RuleHandle, values as sharedValues } from "./native.js";
import type { RuleStanding } from "./types.js";

// A local constant, unlike an import, lets the compiler read the array directly.
const values = sharedValues;

function readRuleStatus(start: number): RuleStanding {
  return {
    limit: values[start + RuleField.Limit],
    remaining: values[start + RuleField.Remaining],
    retryAfterMs: values[start + RuleField.RetryAfterMs],
    resetAfterMs: values[start + RuleField.ResetAfterMs],
  };
}

/** A reservation that a `settle` call has taken from its decision. */
export interface TakenReservation {
  /** The rule that the hit was given in place of the limiter's own. */
  rule: RuleHandle | undefined;
  /** Restores the reservation after a validation error, which changes nothing. Rethrows `error`. */
  fail(error: unknown): never;
}

/**
 * Whether a call may go ahead, and where its key stands.
 *
 * With several rules it describes the denying rule with the longest wait, else the rule with the
 * least remaining. As an object it is always truthy: test `allowed`.
 */
export class Decision implements RuleStanding {
  /** Whether the call may go ahead. */
  declare readonly allowed: boolean;
  /** The limit or capacity of the rule that this decision describes. */
  declare readonly limit: number;
  /** The largest cost that would be admitted right after this call. */
  declare readonly remaining: number;
  /** 0 if allowed, else the least time after which this call is; `Infinity` if it never will be. */
  declare readonly retryAfterMs: number;
  /** The time until the key is fully reset. */
  declare readonly resetAfterMs: number;
  /** How long to wait before doing the work. 0 except in a leaky bucket. */
  declare readonly delayMs: number;
  /** Whether the store failed, so that `onStoreError` decided. */
  declare readonly degraded: boolean;
  /** The limiter's name, if it has one. */
  declare readonly name: string | undefined;
  #rules: RuleStanding[] | undefined;
  #reservation: number[] | undefined;
  #rule: RuleHandle | undefined;

  /** @internal Reads the result of the last native call. */
  constructor(name: string | undefined, rule: RuleHandle | undefined) {
    this.allowed = values[Slot.RetryAfterMs] === 0;
    this.limit = values[Slot.Limit];
    this.remaining = values[Slot.Remaining];
    this.retryAfterMs = values[Slot.RetryAfterMs];
    this.resetAfterMs = values[Slot.ResetAfterMs];
    this.delayMs = values[Slot.DelayMs];
    this.degraded = values[Slot.Degraded] === 1;
    this.name = name;
    const ruleCount = values[Slot.RuleCount] | 0;
    const end = values[Slot.TailEnd] | 0;
    let index: number = Slot.Tail;
    if (ruleCount > 1) {
      this.#rules = [];
      for (; this.#rules.length < ruleCount; index += RuleField.Length) {
        this.#rules.push(readRuleStatus(index));
      }
    }
    if (index < end) this.#reservation = copyValues(index, end);
    this.#rule = rule;
  }

  /** Each rule's own status, in the order of the rule's text. */
  get rules(): readonly RuleStanding[] {
    const { limit, remaining, retryAfterMs, resetAfterMs } = this;
    return this.#rules ?? [{ limit, remaining, retryAfterMs, resetAfterMs }];
  }

  /** @internal Moves the reservation of `decision` to the shared values, for the next native call. */
  static takeReservation(decision: Decision): TakenReservation {
    if (!(decision instanceof Decision)) {
      throw createTypeMismatch("decision", decision, "the very object that hit or acquire gave");
    }
    const reservation = decision.#reservation;
    decision.#reservation = undefined;
    values[Slot.RetryAfterMs] = decision.retryAfterMs;
    values[Slot.RuleCount] = decision.#rules?.length ?? 1;
    values[Slot.TailEnd] = Slot.Tail + (reservation?.length ?? 0);
    if (reservation) values.set(reservation, Slot.Tail);
    return {
      rule: decision.#rule,
      fail(error) {
        if (error instanceof RangeError) decision.#reservation ??= reservation;
        throw error;
      },
    };
  }
}
