/**
 * Waits for an `onDenied` hook that answers from a callback.
 *
 * When a hook returns with no response, it either only observes or will respond later, and nothing
 * at run time tells the two apart. So the default body waits for a timeout, unless the hook's
 * source shows that no callback can reach the response.
 */

import { log } from "../native.js";
import { startTimer } from "../timers.js";

const RESPONSE_TIMEOUT_MS = 1000;

/** The parameter list and the body, in the source of any kind of function. */
const SIGNATURE = /^(?:async\s+)?([\w$]+)\s*=>(.*)$|^[^(]*\(([^)]*)\)\s*(?:=>)?(.*)$/s;

/** Whether `hook` could keep its parameter at `index` after it returns. True where in doubt. */
function mayRetainParameter(hook: object, index: number): boolean {
  const match = SIGNATURE.exec(Function.prototype.toString.call(hook));
  const declared = match?.[1] ?? match?.[3] ?? "...";
  // A destructured request cannot lead to the response unless it names `res`.
  const parameters = index > 0 ? declared.replace(/^\s*\{(?![^}]*\bres\b)[^{}]*\}/, "_") : declared;
  const body = match?.[2] ?? match?.[4] ?? "";
  if (/[^\w$,\s]/.test(parameters) || /\barguments\b|\.res\b|\[native code\]/.test(body)) {
    return true;
  }
  const name = parameters.split(",")[index]?.trim().replaceAll("$", "\\$");
  if (!name) return false;
  const identifier = `(?<![\\w$])${name}(?![\\w$])`;
  const hasClosure = /=>|\bfunction\b/.test(body);
  return new RegExp(hasClosure ? identifier : `${identifier}(?!\\s*\\??\\.)`).test(body);
}

const retainsResponseByHook = new WeakMap<object, boolean>();

/** Tracks whether one call of an `onDenied` hook has begun a response. */
export class HookResponse {
  #hasBegun = false;
  #hasExpired = false;
  #stopWaiting: (() => void) | undefined;

  /** `responseIndex` is the index of the parameter through which `hook` responds. */
  constructor(
    readonly hook: object,
    readonly responseIndex: number,
  ) {}

  /** Records that the hook responds. Returns false if the default body has been sent instead. */
  begin(): boolean {
    if (this.#hasExpired) {
      warnOfLateResponse(this.hook);
      return false;
    }
    this.#hasBegun = true;
    this.#stopWaiting?.();
    return true;
  }

  /** Call once the hook has returned. Runs `sendDefault` unless the hook responds in time. */
  async finish(sendDefault: () => void): Promise<void> {
    if (!this.#hasBegun && this.#mayRespondLater()) {
      await new Promise<void>((resolve) => {
        const cancelTimer = startTimer(RESPONSE_TIMEOUT_MS, resolve);
        this.#stopWaiting = () => {
          cancelTimer();
          resolve();
        };
      });
    }
    if (this.#hasBegun) return;
    sendDefault();
    this.#hasExpired = true;
  }

  #mayRespondLater(): boolean {
    const { hook, responseIndex } = this;
    const result = retainsResponseByHook.get(hook) ?? mayRetainParameter(hook, responseIndex);
    retainsResponseByHook.set(hook, result);
    return result;
  }
}

const reportedHooks = new WeakSet<object>();

function warnOfLateResponse(hook: object): void {
  if (reportedHooks.has(hook)) return;
  reportedHooks.add(hook);
  const cause = "onDenied responded after the default body was sent, so its response was discarded";
  log("warn", `${cause}; return a promise that resolves once it has responded`);
}
