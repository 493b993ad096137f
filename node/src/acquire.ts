/** Drives the core's `acquire` steps, and does the waiting between them. */

import { type Handle, Slot, WaitAction } from "./addon.js";
import { Decision } from "./decision.js";
import { awaitTask, native, onTaskComplete, type RuleHandle, values } from "./native.js";
import { startTimer, type Trigger, waitForFirst } from "./timers.js";

/** What the steps of one wait need. */
export interface Wait {
  handle: Handle<"Wait">;
  name: string | undefined;
  rule: RuleHandle | undefined;
  clock: (() => number) | undefined;
  signal: AbortSignal | undefined;
}

/** One listener serves all the waits on a signal, since Node warns of a leak past ten. */
const waitsBySignal = new WeakMap<AbortSignal, Set<() => void>>();

function onAbort(signal: AbortSignal | undefined): Trigger {
  return (done) => {
    if (!signal) return () => {};
    const waits = waitsBySignal.get(signal) ?? new Set();
    if (!waitsBySignal.has(signal)) {
      waitsBySignal.set(signal, waits);
      const wakeAll = () => {
        for (const wake of waits) wake();
      };
      signal.addEventListener("abort", wakeAll, { once: true });
    }
    waits.add(done);
    return () => waits.delete(done);
  };
}

/** Waits for a decision. A pending step always completes, so that its charge can be refunded. */
export async function acquire({ handle, name, rule, clock, signal }: Wait): Promise<Decision> {
  const readStep = (): Decision | [action: WaitAction, durationMs: number] =>
    values[Slot.WaitAction] === WaitAction.Return
      ? new Decision(name, rule)
      : [values[Slot.WaitAction], values[Slot.WaitActionMs]];
  const onTurn: Trigger = (done) => {
    native.awaitTurn(handle);
    return onTaskComplete(done);
  };
  try {
    for (;;) {
      signal?.throwIfAborted();
      native.stepWait(handle, clock?.());
      const step = await awaitTask(readStep);
      signal?.throwIfAborted();
      if (step instanceof Decision) return step;
      const [action, durationMs] = step;
      const triggers = action === WaitAction.Queue ? [onTurn] : [];
      await waitForFirst(onAbort(signal), ...triggers, (done) => startTimer(durationMs, done));
    }
  } catch (error) {
    try {
      native.abandonWait(handle);
      await awaitTask();
    } catch {
      // The caller needs the first error, and the store has counted and logged this one.
    }
    throw error;
  }
}
