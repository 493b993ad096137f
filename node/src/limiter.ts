/** The limiter. Each method makes one native call, and reads its result from the shared values. */

import { acquire } from "./acquire.js";
import { type Handle, Slot } from "./addon.js";
import {
  BAN_OPTIONS,
  checkOptions,
  checkType,
  createClockReader,
  getBan,
  MILLISECONDS,
  NUMBER,
  parseRule,
  RULE,
  STORE_OPTIONS,
  type TypeCheck,
} from "./arguments.js";
import { Decision, type TakenReservation } from "./decision.js";
import { createNeedsAsyncError } from "./errors.js";
import { convertKey } from "./keys.js";
import {
  awaitTask,
  entryPoints,
  native,
  type RuleHandle,
  values as sharedValues,
} from "./native.js";
import type {
  AcquireOptions,
  Allowance,
  CallOptions,
  DeniedKey,
  Key,
  LimiterOptions,
  Settlement,
  Stats,
} from "./types.js";

// Local constants, unlike imports, let the compiler reach these directly.
const values = sharedValues;
const { check, hit, peek, settle } = entryPoints;

type NativeMethod = typeof native.hit;

const LIMITER_OPTIONS = { ...STORE_OPTIONS, ...BAN_OPTIONS };
const CALL_OPTIONS = { cost: NUMBER, now: MILLISECONDS, rule: RULE };
const SETTLEMENT = { cost: NUMBER, now: MILLISECONDS };
const SIGNAL: TypeCheck = [
  (value) => typeof (value as AbortSignal | null)?.throwIfAborted === "function",
  "an AbortSignal",
];
const ACQUIRE_OPTIONS = { cost: NUMBER, rule: RULE, timeoutMs: MILLISECONDS, signal: SIGNAL };

const readAllowed = (): boolean => values[Slot.SignedWaitMs] >= 0;
const readAllowance = (): Allowance => ({
  allowed: values[Slot.SignedWaitMs] >= 0,
  waitMs: Math.abs(values[Slot.SignedWaitMs]),
});

function parseCallRule(options: CallOptions | undefined): RuleHandle | undefined {
  if (options === undefined) return undefined;
  checkOptions(options, CALL_OPTIONS, "{ cost: 3 }");
  return options.rule === undefined ? undefined : parseRule(options.rule);
}

/** @internal A rule that a subclass has built from numbers. */
export class BuiltRule {
  constructor(readonly handle: RuleHandle) {}
}

/**
 * A rate limiter.
 *
 * ```js
 * const plan = new Limiter("10/s; 1000/hour");
 * if (plan.isAllowed("user:42")) work();
 * ```
 *
 * Each method that can wait for a store has an `Async` variant, which works on every store. On Redis the
 * synchronous methods throw, since they would block the event loop.
 */
export class Limiter {
  /** Its name, if it was given one. */
  readonly name: string | undefined;
  readonly #handle: Handle<"SharedLimiter">;
  readonly #isRemote: boolean;
  readonly #clock: (() => number) | undefined;
  /** Whether a call with a key alone needs nothing but that key. */
  readonly #isPlain: boolean;

  /** @param rule Text such as `"100/minute"`, `"5/s burst 20"` or `"10/s; 1000/hour"`. */
  constructor(rule: string, options: LimiterOptions = {}) {
    const source: unknown = rule;
    const parsed = source instanceof BuiltRule ? source.handle : parseRule(rule);
    checkOptions(options, LIMITER_OPTIONS, '{ name: "login" }');
    const config = { ...options, ban: getBan(options), hasClock: options.clock != null };
    const { handle, isRemote } = native.openLimiter(parsed, config);
    this.name = options.name;
    this.#handle = handle;
    this.#isRemote = isRemote;
    this.#clock = createClockReader(options.clock);
    this.#isPlain = !isRemote && !this.#clock;
  }

  /** Its rule, as text. */
  get rule(): string {
    return native.getRuleText(this.#handle);
  }

  /**
   * Charges `key` if its cost fits, and says how long to wait.
   *
   * @param now Milliseconds since the Unix epoch: the limiter's clock unless given.
   * @param cost 1 unless given.
   */
  allow(key: Key, now?: number, cost?: number): Allowance {
    this.#check("allow", key, now, cost);
    return readAllowance();
  }

  /** {@link allow} as a plain boolean. */
  isAllowed(key: Key, now?: number, cost?: number): boolean {
    this.#check("isAllowed", key, now, cost);
    return readAllowed();
  }

  /** {@link allow} with a full decision, which can be settled. */
  hit(key: Key, options?: CallOptions): Decision {
    if (typeof key === "string" && options === undefined && this.#isPlain) {
      hit(this.#handle, key);
      return new Decision(this.name, undefined);
    }
    this.#requireLocal("hit");
    return new Decision(this.name, this.#decide(hit, key, options));
  }

  /** Whether a hit would pass, and where `key` stands. It charges nothing. */
  peek(key: Key, options?: CallOptions): Decision {
    this.#requireLocal("peek");
    return new Decision(this.name, this.#decide(peek, key, options));
  }

  /**
   * Gives the true cost of an admitted hit, once: less is refunded, and more becomes debt.
   * It throws for a decision that was denied, is settled, or is another limiter's or key's.
   */
  settle(key: Key, decision: Decision, cost: number | Settlement): void {
    this.#requireLocal("settle");
    this.#settle(settle, key, decision, cost);
  }

  /** Lifts the ban of `key`, and forgets what it has used: under `rule` if given, else all. */
  reset(key: Key, options?: Pick<CallOptions, "rule">): void {
    this.#requireLocal("reset");
    this.#reset(native.reset, key, options);
  }

  /** {@link allow} on any store. */
  async allowAsync(key: Key, now?: number, cost?: number): Promise<Allowance> {
    if (!this.#isRemote) return this.allow(key, now, cost);
    this.#checkWith(native.checkAsync, key, now, cost);
    return awaitTask(readAllowance);
  }

  /** {@link isAllowed} on any store. A promise is always truthy: remember to await it. */
  async isAllowedAsync(key: Key, now?: number, cost?: number): Promise<boolean> {
    if (!this.#isRemote) return this.isAllowed(key, now, cost);
    this.#checkWith(native.checkAsync, key, now, cost);
    return awaitTask(readAllowed);
  }

  /** {@link hit} on any store. */
  async hitAsync(key: Key, options?: CallOptions): Promise<Decision> {
    if (!this.#isRemote) return this.hit(key, options);
    return this.#decideAsync(native.hitAsync, key, options);
  }

  /** {@link peek} on any store. */
  async peekAsync(key: Key, options?: CallOptions): Promise<Decision> {
    if (!this.#isRemote) return this.peek(key, options);
    return this.#decideAsync(native.peekAsync, key, options);
  }

  /** {@link settle} on any store. */
  async settleAsync(key: Key, decision: Decision, cost: number | Settlement): Promise<void> {
    const { fail } = this.#settle(native.settleAsync, key, decision, cost);
    await awaitTask()?.catch(fail);
  }

  /** {@link reset} on any store. */
  async resetAsync(key: Key, options?: Pick<CallOptions, "rule">): Promise<void> {
    this.#reset(native.resetAsync, key, options);
    await awaitTask();
  }

  /**
   * Waits until `key` is admitted, first come first served among this limiter's callers, on any
   * store. It resolves to a denial, and spends nothing, if that would take longer than `timeoutMs`.
   */
  async acquire(key: Key, options: AcquireOptions = {}): Promise<Decision> {
    checkOptions(options, ACQUIRE_OPTIONS, "{ timeoutMs: 5000 }");
    const { cost, timeoutMs, signal } = options;
    const rule = options.rule === undefined ? undefined : parseRule(options.rule);
    const handle = native.beginWait(this.#handle, convertKey(key), cost, rule, timeoutMs);
    return acquire({ handle, name: this.name, rule, clock: this.#clock, signal });
  }

  /** The same as {@link acquire}, which never blocks. */
  acquireAsync(key: Key, options?: AcquireOptions): Promise<Decision> {
    return this.acquire(key, options);
  }

  /** Drops this host's expired keys, and returns how many. Calls do this in small steps anyway. */
  sweep(now?: number): number {
    return native.sweep(this.#handle, this.#getTime(now));
  }

  /** What it has decided so far, and how many keys it holds. */
  stats(): Stats {
    return native.getStats(this.#handle);
  }

  /** Up to `count` of the keys that were denied most, most first. */
  topDenied(count = 10): DeniedKey[] {
    checkType("count", count, NUMBER);
    return native.getTopDenied(this.#handle, count);
  }

  /** Releases connections and mappings. Later calls on a shared store are errors. */
  close(): void {
    native.closeLimiter(this.#handle);
  }

  #getTime(now: number | undefined): number | undefined {
    if (now === undefined) return this.#clock?.();
    checkType("now", now, MILLISECONDS);
    return now;
  }

  #requireLocal(methodName: string): void {
    if (this.#isRemote) throw createNeedsAsyncError(methodName);
  }

  #check(methodName: string, key: Key, now: number | undefined, cost: number | undefined): void {
    if (typeof key === "string" && now === undefined && cost === undefined && this.#isPlain) {
      check(this.#handle, key);
    } else {
      this.#requireLocal(methodName);
      this.#checkWith(check, key, now, cost);
    }
  }

  #checkWith(method: NativeMethod, key: Key, now?: number, cost?: number): void {
    if (cost !== undefined) checkType("cost", cost, NUMBER);
    method(this.#handle, convertKey(key), this.#getTime(now), cost);
  }

  /** Calls `method`, and returns the rule of `options`. */
  #decide(method: NativeMethod, key: Key, options?: CallOptions): RuleHandle | undefined {
    const rule = parseCallRule(options);
    method(this.#handle, convertKey(key), this.#getTime(options?.now), options?.cost, rule);
    return rule;
  }

  #decideAsync(
    method: NativeMethod,
    key: Key,
    options?: CallOptions,
  ): Decision | Promise<Decision> {
    const rule = this.#decide(method, key, options);
    return awaitTask(() => new Decision(this.name, rule));
  }

  #settle(
    method: NativeMethod,
    key: Key,
    decision: Decision,
    actual: number | Settlement,
  ): TakenReservation {
    const settlement = typeof actual === "object" && actual !== null ? actual : { cost: actual };
    checkOptions(settlement, SETTLEMENT, "{ cost: 3 }");
    const { cost } = settlement;
    checkType("cost", cost, NUMBER);
    const [text, now] = [convertKey(key), this.#getTime(settlement.now)];
    const reservation = Decision.takeReservation(decision);
    try {
      method(this.#handle, text, now, cost, reservation.rule);
    } catch (error) {
      reservation.fail(error);
    }
    return reservation;
  }

  #reset(method: typeof native.reset, key: Key, options: Pick<CallOptions, "rule"> = {}): void {
    checkOptions(options, { rule: RULE }, '{ rule: "5/minute" }');
    method(this.#handle, convertKey(key), parseCallRule(options));
  }
}
