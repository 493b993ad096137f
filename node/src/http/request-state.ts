/** JavaScript's reference to the core's state of one request, and the decision that it exposes. */

import {
  type Handle,
  type OpenGate,
  type PendingCondition,
  type RefundCause,
  RequestSlot,
} from "../addon.js";
import { checkType, NUMBER, STRING } from "../arguments.js";
import { createNeedsAsyncError } from "../errors.js";
import {
  awaitTask,
  context,
  copyValues,
  logFailure,
  native,
  values as sharedValues,
} from "../native.js";
import type { Limit } from "./types.js";

// A local constant, unlike an import, lets the compiler read the array directly.
const values = sharedValues;

/** The names of the numeric headers. */
export const HEADER_NAMES = native.getHeaderNames();
const NAMES_BY_MASK = listSubsets(HEADER_NAMES);
const LOWERCASE_NAMES_BY_MASK = listSubsets(HEADER_NAMES.map((name) => name.toLowerCase()));

/** Every subset of `names`, indexed by the bit mask that selects it. */
function listSubsets(names: string[]): string[][] {
  const subsets: string[][] = [[]];
  for (const name of names) subsets.push(...subsets.map((subset) => subset.concat(name)));
  return subsets;
}

/** The last value of each header, and its text. Most repeat from one request to the next. */
const lastHeaderValues = new Float64Array(HEADER_NAMES.length).fill(NaN);
const lastHeaderTexts = HEADER_NAMES.map(() => "");

function formatHeaderValue(index: number, value: number): string {
  if (lastHeaderValues[index] !== value) {
    lastHeaderValues[index] = value;
    // V8 formats a small integer faster than a double.
    lastHeaderTexts[index] = `${(value | 0) === value ? value | 0 : value}`;
  }
  return lastHeaderTexts[index];
}

/** What a request's state needs from a stage that the request has entered. */
export interface EnteredStage {
  readonly id: number;
  readonly limits: readonly Limit<never, never>[];
  readonly hasConditions: boolean;
  readonly gate: { readonly open: OpenGate; readonly clock: (() => number) | undefined };
}

/**
 * The tightest decision about a request, over all the limits that it has passed so far.
 * Until one applies, `limit` and `remaining` are `Infinity`.
 */
export class RequestDecision {
  /** Whether the request may go on. */
  readonly allowed: boolean = true;
  /** The name of the tightest limit, if it has one. */
  readonly name: string | undefined = undefined;
  /** The limit or capacity of the tightest rule. */
  readonly limit: number = Infinity;
  /** What is left of it. */
  readonly remaining: number = Infinity;
  /** 0 if allowed, else the wait until this request would pass; `Infinity` if it never will. */
  readonly retryAfterMs: number = 0;
  /** The time until the key is fully reset. */
  readonly resetAfterMs: number = 0;
  /** The longest that a queue has held this request. */
  readonly delayMs: number = 0;
  /** Whether a store failed, so that `onStoreError` decided. */
  readonly degraded: boolean = false;
  readonly #state: RequestState;

  /** @internal */
  constructor(state: RequestState) {
    this.#state = state;
  }

  /** @internal The state of the decision that a request carries, or else a new one. */
  static getState(carried: unknown): RequestState {
    return carried instanceof RequestDecision ? carried.#state : new RequestState();
  }

  /**
   * Gives the true cost to the limit called `name`, once: less is refunded, and more becomes debt.
   * It does nothing if that limit did not apply, and also works after the response has ended.
   */
  settle(name: string, cost: number): void {
    const stages = this.#state.listSettlements(name, cost);
    if (stages.some(({ gate }) => gate.open.isRemote)) throw createNeedsAsyncError("settle");
    for (const [index, stage] of stages.entries()) this.#state.settle(name, cost, index, stage);
  }

  /** {@link settle} on any store. */
  async settleAsync(name: string, cost: number): Promise<void> {
    const stages = this.#state.listSettlements(name, cost);
    await Promise.all(
      stages.map(async (stage, index) => this.#state.settle(name, cost, index, stage)),
    );
  }
}

/** A response's method that sets a header. */
export type SetHeader<Target> = (this: Target, name: string, value: string) => unknown;

type Mutable<T> = { -readonly [Field in keyof T]: T[Field] };
type StateHandle = Handle<"SharedState">;

const EMPTY: readonly never[] = [];

/** One request's state, shared by all the middleware that handles it. */
export class RequestState {
  readonly decision = new RequestDecision(this);
  /** 200, 429 or 503; 0 until a limit applies. */
  status = 0;
  /** The default response's body, if the request is denied. */
  body: string | undefined = undefined;
  /** The denying limit's own hook, if it has one. */
  onDenied: unknown = undefined;
  /** Whether the application responded before the request had passed every stage. */
  isAnswered = false;
  /** Whether the client disconnected in a queue, so that the handler must not run. */
  isDisconnected = false;
  #headerNames: readonly string[] = EMPTY;
  #headerValues: readonly string[] = EMPTY;
  /** These references also keep alive the native stages that the snapshot names by id. */
  #stages: EnteredStage[] | undefined = undefined;
  /** How many times a stage was entered and has no result, as when a callback throws. */
  #unrecordedCount = 0;
  #mayHaveConditions = false;
  /** The core's state: as a snapshot until it needs a handle. */
  #snapshot: readonly number[] = EMPTY;
  #handle: StateHandle | undefined = undefined;

  /** Returns whether the request had entered `stage` before. */
  enterStage(stage: EnteredStage): boolean {
    this.#unrecordedCount++;
    if (this.#stages?.includes(stage)) return true;
    if (this.#stages) this.#stages.push(stage);
    else this.#stages = [stage];
    return false;
  }

  hasEntered(stage: EnteredStage): boolean {
    return this.#stages?.includes(stage) ?? false;
  }

  /** Returns the `state` argument of the next native call. A snapshot goes in the shared values. */
  toArgument(): StateHandle | undefined {
    const snapshot = this.#snapshot;
    for (let index = 0; index < snapshot.length; index++) {
      values[RequestSlot.Tail + index] = snapshot[index];
    }
    values[RequestSlot.TailEnd] = RequestSlot.Tail + snapshot.length;
    return this.#handle;
  }

  /** Reads the result of `checkStage` for `stage`. */
  readResult(stage: EnteredStage, lowercasesHeaders: boolean): void {
    this.#unrecordedCount--;
    this.#mayHaveConditions ||= stage.hasConditions;
    if (values[RequestSlot.NeedsHandle] === 1) this.#handle = native.takeRequestState(context);
    this.#snapshot = this.#handle ? EMPTY : readTail();
    if (values[RequestSlot.Status] === 0) return;
    this.#readDecision(stage);
    this.#readHeaders(lowercasesHeaders ? LOWERCASE_NAMES_BY_MASK : NAMES_BY_MASK);
    if (this.status !== 200) this.body = native.getDenialBody(context, this.#handle) ?? "";
  }

  #readDecision({ limits }: EnteredStage): void {
    const decision: Mutable<RequestDecision> = this.decision;
    const tightestIndex = values[RequestSlot.TightestIndex] | 0;
    this.status = values[RequestSlot.Status] | 0;
    decision.allowed = this.status === 200;
    if (tightestIndex >= 0) {
      decision.name = limits[tightestIndex].name;
      if (!decision.allowed) this.onDenied = limits[tightestIndex].onDenied;
    }
    decision.limit = values[RequestSlot.Limit];
    decision.remaining = values[RequestSlot.Remaining];
    decision.retryAfterMs = values[RequestSlot.RetryAfterMs];
    decision.resetAfterMs = values[RequestSlot.ResetAfterMs];
    decision.delayMs = values[RequestSlot.DelayMs];
    decision.degraded = values[RequestSlot.Degraded] === 1;
  }

  #readHeaders(namesByMask: string[][]): void {
    const names = namesByMask[values[RequestSlot.HeaderMask] | 0];
    const headerValues = new Array<string>(names.length);
    for (let index = 0; index < names.length; index++) {
      headerValues[index] = formatHeaderValue(index, values[RequestSlot.Headers + index]);
    }
    this.#headerNames = names;
    this.#headerValues = headerValues;
    if (values[RequestSlot.HasListHeaders] === 0) return;
    const lists = native.getListHeaders(this.#handle as StateHandle);
    this.#headerNames = [...names, ...lists.map(([name]) => name)];
    headerValues.push(...lists.map(([, value]) => value));
  }

  /** Calls the method `set` of `target` with each header that the response should have. */
  setHeaders<Target>(target: Target, set: SetHeader<Target>): void {
    const names = this.#headerNames;
    for (let index = 0; index < names.length; index++) {
      set.call(target, names[index], this.#headerValues[index]);
    }
  }

  /** The stage of each reservation of the limit called `name`. Throws if there is no such limit. */
  listSettlements(name: string, cost: number): EnteredStage[] {
    checkType("name", name, STRING);
    checkType("cost", cost, NUMBER);
    const gates =
      this.#unrecordedCount > 0 ? this.#stages?.map(({ gate }) => gate.open.handle) : undefined;
    native.listSettlements(context, this.toArgument(), name, cost, gates);
    return readTail().map((id) => this.#getStage(id));
  }

  /** Runs the settlement at `index` in the result of {@link listSettlements}. */
  settle(
    name: string,
    cost: number,
    index: number,
    { gate }: EnteredStage,
  ): Promise<void> | undefined {
    native.runSettlement(this.#handle as StateHandle, name, cost, index, gate.clock?.());
    return awaitTask();
  }

  /** Refunds the charges of a request that will not reach its handler. A failure is only logged. */
  refund(cause: RefundCause): Promise<void> | undefined {
    // A state that has anything to refund at this point has a handle.
    const handle = this.#handle;
    if (!handle) return undefined;
    const report = (error: unknown) => logFailure("a refund failed", error);
    native.takeRefunds(handle, cause);
    const pending = readTail().flatMap((stageId) => {
      try {
        native.runNextRefund(handle, this.#getStage(stageId).gate.clock?.());
        return awaitTask()?.catch(report) ?? [];
      } catch (error) {
        report(error);
        return [];
      }
    });
    return pending.length === 0 ? undefined : Promise.all(pending).then(() => {});
  }

  /** A function to call with the finished response, if any `countWhen` has yet to be invoked. */
  takeConditions(): ((response: unknown) => Promise<unknown>) | undefined {
    if (!this.#mayHaveConditions || !this.#handle) return undefined;
    this.#mayHaveConditions = false;
    const conditions = native.takeConditions(this.#handle);
    if (conditions.length === 0) return undefined;
    return (response) =>
      Promise.all(conditions.map((each) => this.#applyCondition(each, response)));
  }

  async #applyCondition(condition: PendingCondition, response: unknown): Promise<void> {
    const { limits, gate } = this.#getStage(condition.stageId);
    const { countWhen } = limits[condition.limitIndex];
    try {
      const isCounted = Boolean(await countWhen?.(response as never));
      const handle = this.#handle as StateHandle;
      native.settleCondition(handle, condition.index, isCounted, gate.clock?.());
      await awaitTask();
    } catch (error) {
      logFailure("a request stays charged, since countWhen or its refund failed", error);
    }
  }

  #getStage(id: number): EnteredStage {
    return this.#stages?.find((stage) => stage.id === id) as EnteredStage;
  }
}

/** Copies the variable-length result of the last native call. */
export function readTail(): number[] {
  return copyValues(RequestSlot.Tail, values[RequestSlot.TailEnd] | 0);
}
