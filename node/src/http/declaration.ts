/**
 * What this process knows about each `rateLimit()` call before its middleware is found in an app.
 *
 * Call sites and sequence numbers stay in the process. No stored name contains one.
 */

import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { LimitConfig } from "../addon.js";
import { parseRule } from "../arguments.js";
import { native } from "../native.js";

/** The source position of a call. */
export interface CallSite {
  file: string;
  id: string;
}

/** The position from which `callee` was called. */
export function getCallSite(callee: (...args: never[]) => unknown): CallSite {
  const { prepareStackTrace, stackTraceLimit } = Error;
  const holder: { stack?: NodeJS.CallSite[] } = {};
  // `Reflect.set` does not throw where the built-ins are frozen.
  Reflect.set(Error, "prepareStackTrace", (_: Error, frames: NodeJS.CallSite[]) => frames);
  Reflect.set(Error, "stackTraceLimit", 1);
  Error.captureStackTrace(holder, callee);
  const frame = Array.isArray(holder.stack) ? holder.stack[0] : undefined;
  Reflect.set(Error, "prepareStackTrace", prepareStackTrace);
  Reflect.set(Error, "stackTraceLimit", stackTraceLimit);
  const file = frame?.getFileName() ?? "";
  return { file, id: `${file}:${frame?.getLineNumber()}:${frame?.getColumnNumber()}` };
}

let declarationCount = 0;
/** The value of `declarationCount` when the process received its first request. */
let startupCount: number | undefined;
/** The value of `declarationCount` when the running synchronous code began, if it has grown since. */
let countBeforeTick: number | undefined;

/** The call sites that have been seen to run for each request. */
const repeatedCallSites = new Set<string>();
/** The number of limits declared at start-up, by {@link Declaration.descriptions}. */
const startupCounts = new Map<string, number>();
/** The number of limits that are not repeated, by description and rule. */
const totalCounts = new Map<string, number>();

const REQUEST_CHANNEL = "http.server.request.start";
subscribe(REQUEST_CHANNEL, endStartup);

function endStartup(): void {
  startupCount ??= declarationCount;
  // Node skips the next subscriber if one is removed during a publication.
  Promise.resolve().then(() => unsubscribe(REQUEST_CHANNEL, endStartup));
}

let hasSeenApp = false;

/** The number of declarations that precede the first request of an app that is first seen now. */
export function countDeclarationsBeforeApp(): number {
  const count = hasSeenApp ? declarationCount : (startupCount ?? declarationCount);
  hasSeenApp = true;
  return count;
}

export const getDeclarationCount = (): number => declarationCount;

export const isRepeatedCallSite = ({ id }: CallSite): boolean => repeatedCallSites.has(id);

export function addCounts(counts: Map<string, number>, keys: string[], amount = 1): void {
  for (const key of keys) counts.set(key, (counts.get(key) ?? 0) + amount);
}

/** One evaluation of `rateLimit()` or `limit()`. */
export class Declaration {
  readonly sequenceNumber: number;
  /** For each limit with no name, what its stored name contains beside its scope and its rule. */
  readonly descriptions: string[] = [];
  /** The same with the rules; empty once the declaration is known to be repeated. */
  #signatures: string[] = [];

  /** `application` identifies the application's name and store. */
  constructor(
    readonly callSite: CallSite,
    application: unknown,
    limits: LimitConfig[],
  ) {
    if (countBeforeTick === undefined) {
      countBeforeTick = declarationCount;
      // Fake timers replace `queueMicrotask`.
      Promise.resolve().then(() => {
        countBeforeTick = undefined;
      });
    }
    this.sequenceNumber = ++declarationCount;
    if (isRepeatedCallSite(callSite)) return;
    for (const { name, rule, key, paths, methods, perRoute, shadow } of limits) {
      if (name !== undefined) continue;
      const description = JSON.stringify([application, key, paths, methods, !perRoute, !shadow]);
      this.descriptions.push(description);
      this.#signatures.push(description + (rule && native.formatRule(parseRule(rule))));
    }
    addCounts(totalCounts, this.#signatures);
    if (startupCount === undefined) addCounts(startupCounts, this.descriptions);
  }

  /** Whether its options alone distinguish its limits from all others in the process. */
  isUnique(): boolean {
    return this.#signatures.every((signature) => totalCounts.get(signature) === 1);
  }

  /** Whether start-up declared limits like its own beyond the `foundCounts` of one app. */
  hasPeersOutside(foundCounts: Map<string, number>): boolean {
    return this.descriptions.some(
      (description) => (startupCounts.get(description) ?? 0) > (foundCounts.get(description) ?? 0),
    );
  }

  /** Whether a request evaluated it, given the number of declarations that precede its app's first. */
  isMadeByRequest(initialCount: number): boolean {
    const threshold = Math.min(initialCount, countBeforeTick ?? Infinity);
    return this.sequenceNumber > threshold || isRepeatedCallSite(this.callSite);
  }

  markRepeated(): void {
    repeatedCallSites.add(this.callSite.id);
    addCounts(totalCounts, this.#signatures, -1);
    this.#signatures = [];
  }
}
