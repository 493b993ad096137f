/** Invokes a stage's callbacks for one request, synchronously unless one returns a promise. */

import type { StageCallback } from "../addon.js";
import { checkType, NUMBER } from "../arguments.js";
import { createTypeMismatch } from "../errors.js";
import { convertKey, type NativeKey } from "../keys.js";
import type { Limit } from "./types.js";

/** The results of one limit's callbacks. */
export interface LimitInput {
  skip: boolean;
  rule: string | undefined;
  key: NativeKey | undefined;
  cost: number | undefined;
}

/** Validates a callback's `result`, and stores it in `input`. */
type Recorder = (result: unknown, input: LimitInput) => void;

/** One callback of one limit. */
export interface Callback<Request> {
  limitIndex: number;
  kind: StageCallback["kind"];
  invoke(request: Request): unknown;
  record: Recorder;
}

const RECORDERS: Record<StageCallback["kind"], Recorder> = {
  skip(result, input) {
    input.skip = Boolean(result);
  },
  rule(result, input) {
    // A failed lookup returns `undefined`, which must not lift the limit.
    if (result !== null && typeof result !== "string") {
      throw createTypeMismatch(
        "result of a rule function",
        result,
        "rule text, or null for no limit",
      );
    }
    input.skip = result === null;
    input.rule = result ?? undefined;
  },
  key(result, input) {
    const isAbsent = result === undefined || result === null || result === false;
    input.key = isAbsent ? undefined : convertKey(result);
  },
  cost(result, input) {
    checkType("result of a cost function", result, NUMBER);
    input.cost = result as number;
  },
};

/** Finds the application's function for a callback that the core lists. */
export function bindCallback<Request>(
  { limitIndex, kind }: StageCallback,
  limits: readonly Limit<Request, never>[],
): Callback<Request> {
  const invoke = limits[limitIndex][kind] as Callback<Request>["invoke"];
  return { limitIndex, kind, invoke, record: RECORDERS[kind] };
}

function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as PromiseLike<unknown> | undefined)?.then === "function";
}

/** The result of a callback that threw. No recorder but that of `skip` accepts it. */
const FAILURE = Symbol();

/**
 * `callback` for a request that has its response already, where it may lack what the callback
 * expects. If it fails, a `skip` does not skip, and a `rule` or `cost` leaves its limit out.
 */
export function tolerateFailure<Request>(callback: Callback<Request>): Callback<Request> {
  return {
    ...callback,
    invoke(request) {
      try {
        const result = callback.invoke(request);
        return isThenable(result) ? result.then(undefined, () => FAILURE) : result;
      } catch {
        return FAILURE;
      }
    },
    record(result, input) {
      if (callback.kind === "skip") {
        input.skip = result !== FAILURE && Boolean(result);
        return;
      }
      try {
        callback.record(result, input);
      } catch {
        input.skip = true;
      }
    },
  };
}

/** Records the results of `callbacks` in `inputs`, omitting those of a limit that is skipped. */
export function invokeCallbacks<Request>(
  callbacks: Callback<Request>[],
  request: Request,
  inputs: LimitInput[],
  start = 0,
): Promise<void> | undefined {
  for (let index = start; index < callbacks.length; index++) {
    const { limitIndex, invoke, record } = callbacks[index];
    const input = inputs[limitIndex];
    if (input.skip) continue;
    const result = invoke(request);
    if (isThenable(result)) {
      return Promise.resolve(result).then((awaited) => {
        record(awaited, input);
        return invokeCallbacks(callbacks, request, inputs, index + 1);
      });
    }
    record(result, input);
  }
  return undefined;
}
