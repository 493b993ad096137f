/** Waiting, on the global timers so that fake ones work. */

/** A longer timeout overflows, and fires at once. */
const MAX_TIMEOUT_MS = 2 ** 31 - 1;

/** Calls `done` after `ms`, which may be infinite. The result cancels that. */
export function startTimer(ms: number, done: () => void): () => void {
  let timer: NodeJS.Timeout;
  const wait = (remainingMs: number) => {
    const excessMs = remainingMs - MAX_TIMEOUT_MS;
    timer =
      excessMs > 0
        ? setTimeout(wait, MAX_TIMEOUT_MS, excessMs)
        : setTimeout(done, Math.ceil(remainingMs));
  };
  wait(ms);
  return () => clearTimeout(timer);
}

/** Starts something that will call `done`, and returns how to cancel it. */
export type Trigger = (done: () => void) => () => void;

/** Resolves when the first of `triggers` is done, and cancels them all. */
export async function waitForFirst(...triggers: Trigger[]): Promise<void> {
  let cancels: (() => void)[] = [];
  await new Promise<void>((resolve) => {
    cancels = triggers.map((start) => start(resolve));
  });
  for (const cancel of cancels) cancel();
}
