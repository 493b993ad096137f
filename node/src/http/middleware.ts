/** What every adapter does alike: making middleware that carries its gate's methods. */

import { checkOptions, checkType, NUMBER, RULE, STRING } from "../arguments.js";
import { Decision } from "../decision.js";
import { createNeedsAsyncError } from "../errors.js";
import { convertKey } from "../keys.js";
import { awaitTask, native } from "../native.js";
import { keyId } from "../observe.js";
import type { Key } from "../types.js";
import { bindMiddleware } from "./app.js";
import { type CallSite, getCallSite } from "./declaration.js";
import type { Framework } from "./framework.js";
import { Gate } from "./gate.js";
import { LimitSet } from "./limit-set.js";
import { parseLimits, rejectExtraArguments, splitOptions } from "./options.js";
import type { GateMethods, Limit, PeekOptions } from "./types.js";
import { checkInstalledVersion } from "./versions.js";

/** Makes a framework's own kind of function for `limitSet`. */
export type Adapt<Request, OnDenied> = (limitSet: LimitSet<Request>, onDenied?: OnDenied) => object;

/** The middleware for the arguments of a `rateLimit()` call at `callSite`. */
export function createMiddleware<Request, OnDenied, Middleware>(
  framework: Framework<Request>,
  adapt: Adapt<Request, OnDenied>,
  callSite: CallSite,
  [input, ...extra]: unknown[],
): Middleware {
  if (callSite.file) checkInstalledVersion(framework.packageName, callSite.file);
  rejectExtraArguments(extra);
  const [options, firstLimits] = splitOptions<Request, never, OnDenied>(input);
  const gate = new Gate(framework, options);
  if (!Object(input).limits) gate.nameBesideRule = firstLimits[0].name;
  const methods = { ...createGateMethods(gate), limit };

  function create(declaredAt: CallSite, limits: Limit<Request, never>[]): Middleware {
    const limitSet = new LimitSet(gate, declaredAt, limits);
    const middleware = Object.assign(adapt(limitSet, options.onDenied), methods);
    limitSet.middleware = middleware;
    bindMiddleware(middleware, limitSet);
    return middleware as Middleware;
  }

  function limit(limits: unknown, ...ignored: unknown[]): Middleware {
    rejectExtraArguments(ignored);
    return create(getCallSite(limit), parseLimits(limits));
  }

  return create(callSite, firstLimits);
}

function createGateMethods<Request>(
  gate: Gate<Request>,
): Omit<GateMethods<never, never, never, never>, "limit"> {
  function peek(name: string, key: Key, options: PeekOptions = {}) {
    checkType("name", name, STRING);
    checkOptions(options, { rule: RULE }, '{ rule: "5/minute" }');
    native.peekGate(gate.getAdminHandle(), name, convertKey(key), gate.clock?.(), options.rule);
    return awaitTask(() => new Decision(name, undefined));
  }

  function reset(name: string, key: Key) {
    checkType("name", name, STRING);
    native.resetGate(gate.getAdminHandle(), name, convertKey(key));
    return awaitTask();
  }

  function clear() {
    native.clearGate(gate.getAdminHandle());
    return awaitTask();
  }

  /** A local store completes the task at once. */
  function requireLocal<Args extends unknown[], T>(name: string, method: (...args: Args) => T) {
    return (...args: Args) => {
      if (gate.open.isRemote) throw createNeedsAsyncError(name);
      return method(...args) as Awaited<T>;
    };
  }

  return {
    peek: requireLocal("peek", peek),
    reset: requireLocal("reset", reset),
    clear: requireLocal("clear", clear),
    peekAsync: async (name, key, options) => peek(name, key, options),
    resetAsync: async (name, key) => reset(name, key),
    clearAsync: async () => clear(),
    stats: () => native.getGateStats(gate.getAdminHandle()),
    topDenied(count = 10) {
      checkType("count", count, NUMBER);
      return native.getGateTopDenied(gate.getAdminHandle(), count);
    },
    keyId,
    close: () => native.closeGate(gate.open.handle),
  };
}

/**
 * Wraps a non-object `thrown` in an `Error`: Express treats `next(undefined)` and `next("route")`
 * as success.
 */
export function toError(thrown: unknown): Error {
  if (typeof thrown === "object" && thrown !== null) return thrown as Error;
  return new Error(`a limit's function threw ${String(thrown)}`, { cause: thrown });
}

/** Throws `thrown` as an `Error`: Koa 2 never responds to a rejection with `undefined`. */
export function rethrow(thrown: unknown): never {
  throw toError(thrown);
}
