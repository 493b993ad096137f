/** Middleware for Hono on Node. */

import type { IncomingMessage, ServerResponse } from "node:http";
import type { Context, MiddlewareHandler, Next } from "hono";
import { getCallSite } from "./http/declaration.js";
import {
  type Framework,
  formatMount,
  formatRoute,
  getMatchedPrefix,
  type Position,
  type RequestHeaders,
} from "./http/framework.js";
import type { LimitSet } from "./http/limit-set.js";
import { createMiddleware, rethrow, toError } from "./http/middleware.js";
import { RequestDecision, type RequestState, type SetHeader } from "./http/request-state.js";
import { DENIAL_CONTENT_TYPE, DISCONNECTED_STATUS, prepareDenial } from "./http/respond.js";
import type * as http from "./http/types.js";

export type { RequestDecision };

/** Runs for a denied request. Unless it returns a `Response`, the default one is sent. */
export type OnDenied = (c: Context, decision: RequestDecision) => unknown;
/** One limit. Its functions get `c`, and `countWhen` gets the `Response`. */
export type Limit = http.Limit<Context, Response, OnDenied>;
/** What {@link rateLimit} takes. */
export type Options = http.Options<Context, Response, OnDenied>;

/** Hono middleware that carries its gate's methods. */
export interface RateLimit
  extends MiddlewareHandler,
    http.GateMethods<Context, Response, OnDenied, RateLimit> {}

declare module "hono" {
  interface ContextVariableMap {
    /** The tightest decision about this request, once it has passed a `rateLimit()`. */
    rateLimit: RequestDecision;
  }
}

/** What `@hono/node-server` gives an app. `app.request()` gives neither. */
function getNodeBindings(c: Context): { incoming?: IncomingMessage; outgoing?: ServerResponse } {
  return c.env?.server ?? c.env ?? {};
}

const getSocket = (c: Context) => getNodeBindings(c).incoming?.socket;

/** Reads the few headers that are needed, where `c.req.header()` would copy them all. */
const BY_NAME: ProxyHandler<Context["req"]> = { get: (req, name: string) => req.header(name) };

/** Before 4.8 a route has no `basePath`, so any of its leading segments may be the prefix. */
function getBasePath({ req }: Context): string {
  const route = req.matchedRoutes[req.routeIndex];
  return route?.basePath ?? route?.path.replace(/\/[^/]*$/, "") ?? "";
}

type Route = Context["req"]["matchedRoutes"][number];

const isMount = ({ method, path }: Route) => method === "ALL" && path.endsWith("*");

/** The first route from here on that has a handler, which unlike middleware takes no `next`. */
function findRoute({ req }: Context): string | undefined {
  const routes = req.matchedRoutes.slice(req.routeIndex);
  const route = routes.find((each) => unwrap(each).length < 2);
  return (route ?? routes.findLast((each) => !isMount(each)))?.path;
}

/** `app.route()` wraps the handlers of an app that has its own `onError`. */
function unwrap({ handler }: Pick<Route, "handler">): Route["handler"] {
  const key = Reflect.ownKeys(handler).find((name) => /composed_?handler/i.test(String(name)));
  return key ? unwrap({ handler: Reflect.get(handler, key) }) : handler;
}

function getPosition({ req }: Context, middleware: object): Position {
  const route = req.matchedRoutes[req.routeIndex];
  if (!route) return { scope: undefined };
  const scope = isMount(route) ? formatMount(route.path) : formatRoute([route.method], route.path);
  return { scope, isMounted: unwrap(route) === middleware, owner: route };
}

const hono: Framework<Context> = {
  packageName: "hono",
  lowercasesHeaders: true,
  getHeaders: (c) => new Proxy(c.req, BY_NAME) as unknown as RequestHeaders,
  getSocket,
  getClientAddress: (c) => getSocket(c)?.remoteAddress,
  trustsEveryone: () => false,
  getMethod: (c) => c.req.method,
  getPath: (c) => c.req.path,
  getMount: (c) => getMatchedPrefix(c.req.path, getBasePath(c)),
  findRoute,
  // A context does not lead to its app, so the server stands for it.
  getApp: (c) => Object(getSocket(c)).server,
  getPosition,
};

const responder = {
  getHeaderSetter: (c: Context): SetHeader<Context> => c.header,
  removeHeader: (c: Context, name: string) => c.header(name, undefined),
};

function setHeaders(c: Context, state: RequestState): void {
  try {
    state.setHeaders(c.res.headers, c.res.headers.set);
  } catch {
    // A response from `fetch` cannot be changed. Hono's slower way makes a copy.
    state.setHeaders(c, responder.getHeaderSetter(c));
  }
}

function adapt(limitSet: LimitSet<Context>, gateHook?: OnDenied) {
  async function runOnDenied(c: Context, state: RequestState): Promise<Response> {
    prepareDenial(responder, c);
    state.setHeaders(c, responder.getHeaderSetter(c));
    c.status(state.status as 429 | 503);
    const onDenied = (state.onDenied as OnDenied | undefined) ?? gateHook;
    const response = await onDenied?.(c, state.decision);
    // Not `instanceof`: the Node server replaces the global class.
    if ("headers" in Object(response)) return response as Response;
    return c.newResponse(state.body ?? null, undefined, { "Content-Type": DENIAL_CONTENT_TYPE });
  }

  return async function rateLimit(c: Context, next: Next): Promise<void> {
    const state = RequestDecision.getState(c.get("rateLimit"));
    c.set("rateLimit", state.decision);
    try {
      const pending = limitSet.run(c, state);
      if (pending) await pending;
    } catch (error) {
      state.setHeaders(c, responder.getHeaderSetter(c));
      throw toError(error);
    }
    if (state.isDisconnected) {
      c.res = new Response(null, { status: DISCONNECTED_STATUS });
    } else if (state.body === undefined) {
      await next();
    } else {
      c.res = await runOnDenied(c, state).catch(rethrow);
      if (!c.res.headers.has("Cache-Control")) prepareDenial(responder, c);
    }
    // Afterwards, since a handler may return a `Response` of its own making.
    if (c.finalized) setHeaders(c, state);
    // Hono 4.0 makes its 404 only after a lone middleware has returned.
    else state.setHeaders(c, responder.getHeaderSetter(c));
    const applyConditions = state.takeConditions();
    if (!applyConditions) return;
    const { outgoing } = getNodeBindings(c);
    if (outgoing) outgoing.once("finish", () => applyConditions(c.res));
    else await applyConditions(c.res);
  };
}

/**
 * Limits the requests that reach it.
 *
 * ```js
 * app.use(rateLimit("100/minute"));
 * app.post("/login", rateLimit("5/minute"), handler);
 * ```
 */
export function rateLimit(options: Options): RateLimit;
export function rateLimit(...args: unknown[]): RateLimit {
  return createMiddleware(hono, adapt, getCallSite(rateLimit), args);
}
