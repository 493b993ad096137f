/** Middleware for Express 4 and 5. */

import type { NextFunction, Request, Response } from "express";
import { findRoute, getPosition, listEnteredApps, search } from "./express/routing.js";
import { getCallSite } from "./http/declaration.js";
import { type Framework, PROBE_ADDRESS } from "./http/framework.js";
import type { LimitSet } from "./http/limit-set.js";
import { createMiddleware, toError } from "./http/middleware.js";
import { HookResponse } from "./http/on-denied.js";
import { RequestDecision, type RequestState } from "./http/request-state.js";
import { applyHeaders, DENIAL_CONTENT_TYPE, type Responder } from "./http/respond.js";
import type * as http from "./http/types.js";

export type { RequestDecision };

/** Runs for a denied request. Unless it responds, from a callback too, the default body is sent. */
export type OnDenied = (req: Request, res: Response, decision: RequestDecision) => unknown;
/** One limit. Its functions get `req`, and `countWhen` gets `res`. */
export type Limit = http.Limit<Request, Response, OnDenied>;
/** What {@link rateLimit} takes. */
export type Options = http.Options<Request, Response, OnDenied>;

/** Express middleware that carries its gate's methods. */
export interface RateLimit extends http.GateMethods<Request, Response, OnDenied, RateLimit> {
  // Plain types, so that a route's handlers still get their parameters' types from its path.
  (req: object, res: object, next: NextFunction): void;
}

declare global {
  namespace Express {
    interface Request {
      /** The tightest decision about this request, once it has passed a `rateLimit()`. */
      rateLimit: RequestDecision;
    }
  }
}

const express: Framework<Request> = {
  packageName: "express",
  lowercasesHeaders: false,
  getHeaders: (req) => req.headers,
  getSocket: (req) => req.socket,
  getClientAddress: (req) => req.ip ?? req.socket.remoteAddress,
  trustsEveryone: (req) => Boolean(req.app?.get("trust proxy fn")?.(PROBE_ADDRESS, 99)),
  getMethod: (req) => req.method,
  getPath: (req) => req.path ?? req.url,
  getMount: (req) => req.baseUrl,
  findRoute,
  getApp: (req) => listEnteredApps(req)[0],
  listEnteredApps,
  search,
  getPosition,
};

const responder: Responder<Response> = {
  getHeaderSetter: (res) => res.setHeader,
  removeHeader: (res, name) => res.removeHeader(name),
  getRawResponse: (res) => res,
};

function sendDenial(res: Response, { body }: RequestState): void {
  if (res.headersSent) return;
  res.setHeader("Content-Type", DENIAL_CONTENT_TYPE);
  res.end(body);
}

/** The methods that begin a response, possibly before `headersSent` shows it. */
const RESPONSE_METHODS = ["render", "sendFile", "download", "write", "end"];
/** The methods that throw once the headers have been sent. */
const HEADER_METHODS = ["setHeader", "setHeaders", "appendHeader", "removeHeader", "writeHead"];

/** Makes each of the `names` methods of `res` do nothing unless `shouldRun` returns true. */
function guardMethods(res: Response, names: string[], shouldRun: () => boolean): void {
  for (const name of names) {
    const method = Reflect.get(res, name);
    Reflect.set(res, name, (...args: unknown[]) => (shouldRun() ? method.apply(res, args) : res));
  }
}

async function runOnDenied(
  req: Request,
  res: Response,
  state: RequestState,
  onDenied: OnDenied,
): Promise<void> {
  const response = new HookResponse(onDenied, 1);
  guardMethods(res, RESPONSE_METHODS, () => response.begin());
  res.once("pipe", () => response.begin());
  await onDenied(req, res, state.decision);
  await response.finish(() => {
    sendDenial(res, state);
    guardMethods(res, HEADER_METHODS, () => !res.headersSent);
  });
}

function adapt(limitSet: LimitSet<Request>, gateHook?: OnDenied) {
  function applyDecision(
    req: Request,
    res: Response,
    next: NextFunction,
    state: RequestState,
  ): void {
    try {
      applyHeaders(responder, res, state);
    } catch (error) {
      // An earlier middleware has begun the response. Checking first would slow every request.
      if (!res.headersSent) throw error;
    }
    if (state.body === undefined) {
      next();
      return;
    }
    res.statusCode = state.status;
    const onDenied = (state.onDenied as OnDenied | undefined) ?? gateHook;
    if (res.headersSent) {
      res.end();
    } else if (onDenied) {
      runOnDenied(req, res, state, onDenied).catch((error) => next(toError(error)));
    } else {
      sendDenial(res, state);
    }
  }

  return function rateLimit(req: Request, res: Response, next: NextFunction): void {
    const state = RequestDecision.getState(req.rateLimit);
    req.rateLimit = state.decision;
    let pending: Promise<void> | undefined;
    try {
      pending = limitSet.run(req, state);
    } catch (error) {
      pending = Promise.reject(error);
    }
    if (!pending) {
      applyDecision(req, res, next, state);
      return;
    }
    pending.then(
      () => state.isDisconnected || applyDecision(req, res, next, state),
      (error) => applyDecision(req, res, () => next(toError(error)), state),
    );
  };
}

/**
 * Limits the requests that reach it.
 *
 * ```js
 * app.post("/login", rateLimit("5/minute"), handler);
 * app.use("/api", rateLimit({ limits: ["1000/minute", { rule: "5/s", key: "header:X-API-Key" }] }));
 * ```
 */
export function rateLimit(options: Options): RateLimit;
export function rateLimit(...args: unknown[]): RateLimit {
  return createMiddleware(express, adapt, getCallSite(rateLimit), args);
}
