/** Middleware for Koa. */

import type { Next, ParameterizedContext } from "koa";
import { getCallSite } from "./http/declaration.js";
import {
  type Framework,
  formatMount,
  formatRoute,
  getMatchedPrefix,
  type Placement,
  type Position,
} from "./http/framework.js";
import type { LimitSet } from "./http/limit-set.js";
import { createMiddleware, rethrow, toError } from "./http/middleware.js";
import { HookResponse } from "./http/on-denied.js";
import { RequestDecision, type RequestState } from "./http/request-state.js";
import {
  applyHeaders,
  DENIAL_CONTENT_TYPE,
  DISCONNECTED_STATUS,
  type Responder,
} from "./http/respond.js";
import type * as http from "./http/types.js";

export type { RequestDecision };

type Context = ParameterizedContext;

/** Runs for a denied request. Unless it sets `ctx.body`, from a callback too, the default body is sent. */
export type OnDenied = (ctx: Context, decision: RequestDecision) => unknown;
/** One limit. All its functions get `ctx`. */
export type Limit = http.Limit<Context, Context, OnDenied>;
/** What {@link rateLimit} takes. */
export type Options = http.Options<Context, Context, OnDenied>;

/** Koa middleware that carries its gate's methods. */
export interface RateLimit extends http.GateMethods<Context, Context, OnDenied, RateLimit> {
  (ctx: Context, next: Next): Promise<void>;
}

declare module "koa" {
  interface DefaultState {
    /** The tightest decision about this request, once it has passed a `rateLimit()`. */
    rateLimit: RequestDecision;
  }
}

/** A route of `@koa/router`, or with no methods a middleware. Nesting adds prefixes to its path. */
interface Entry {
  stack: unknown[];
  methods: string[];
  path: unknown;
  regexp: RegExp;
  opts: { prefix?: string; sensitive?: boolean };
}

/** An app's middleware, which for `@koa/router` leads to that of its routes. */
interface Routing {
  router?: { stack: Entry[]; match(path: string, method: string): { pathAndMethod: Entry[] } };
}

function formatScope({ methods, path }: Entry, mountPath = ""): string {
  if (methods.length > 0) return formatRoute(methods, mountPath + path);
  // The router appends a wildcard to the path of middleware that was given none.
  return formatMount(`${mountPath}${path}`.replace(/\(\[\^\/\]\*\)$|\{\/\*rest\}$/, ""));
}

function listPlacements(middleware: Routing): Placement<Context>[] {
  const placements = middleware.router?.stack.flatMap((entry) =>
    entry.stack.map((handler) => ({ handler, scope: formatScope(entry) })),
  );
  return placements ?? [{ handler: middleware, scope: formatMount("") }];
}

const isRoute = ({ methods }: Entry) => methods.length > 0;

function handlesMethod({ methods }: Entry, method: string): boolean {
  return methods.includes(method);
}

function findRoute(ctx: Context): string | undefined {
  const { path, method } = ctx;
  let route = (ctx.matched as Entry[] | undefined)?.find((entry) => handlesMethod(entry, method));
  for (const { router } of ctx.app.middleware as Routing[]) {
    route ??= router?.match(path, method).pathAndMethod.find(isRoute);
  }
  return route && prependMount(ctx, `${route.path}`);
}

function getPosition({ matched, routerPath, method, mountPath }: Context): Position {
  const entries = (matched as Entry[] | undefined)?.filter(({ path }) => path === routerPath);
  const entry = entries?.find((each) => handlesMethod(each, method)) ?? entries?.[0];
  return { scope: entry ? formatScope(entry, mountPath) : mountPath && formatMount(mountPath) };
}

/** The prefixes of the routers around the running middleware. `ctx.router` is only the outermost. */
function getRouterPrefix({ matched, router, routerPath }: Context): string {
  const entry = (matched as Entry[] | undefined)?.find(({ path }) => path === routerPath);
  if (typeof entry?.path !== "string") return "";
  if (entry.methods.length === 0) return entry.path;
  // A route's pattern goes on past its router's prefix.
  const own = `${entry.opts.prefix ?? ""}/`.replace(/\/+$/, "/");
  const start = own === "/" ? -1 : `${entry.path}/`.indexOf(own);
  return start < 0 ? (router?.opts?.prefix ?? "") : entry.path.slice(0, start) + own;
}

/** `ctx.path` has the routers' prefixes, but not that of `koa-mount`. */
const prependMount = (ctx: Context, path: string) => (ctx.mountPath ?? "") + path;

const koa: Framework<Context> = {
  packageName: "koa",
  lowercasesHeaders: false,
  getHeaders: (ctx) => ctx.req.headers,
  getSocket: (ctx) => ctx.req.socket,
  getClientAddress: (ctx) => ctx.request.ip,
  trustsEveryone: ({ app }) =>
    app.proxy && !(app.maxIpsCount > 0) && app.proxyIpHeader.toLowerCase() === "x-forwarded-for",
  getMethod: (ctx) => ctx.method,
  getPath: (ctx) => prependMount(ctx, ctx.path),
  getMount: (ctx) => prependMount(ctx, getMatchedPrefix(ctx.path, getRouterPrefix(ctx))),
  findRoute,
  getApp: (ctx) => ctx.app,
  search: (app: { middleware?: Routing[] }) => ({
    placements: app.middleware?.flatMap(listPlacements) ?? [],
  }),
  getPosition,
};

const responder: Responder<Context> = {
  getHeaderSetter: (ctx) => ctx.set,
  removeHeader: (ctx, name) => ctx.remove(name),
  getRawResponse: (ctx) => ctx.res,
};

/** Koa answers an error with none of the response's headers, but with the error's own. */
function addHeaders(error: unknown, state: RequestState): void {
  if (!(error instanceof Error)) return;
  const headers = { ...Reflect.get(error, "headers") };
  state.setHeaders(undefined, (name, value) => Reflect.set(headers, name, value));
  Reflect.set(error, "headers", headers);
}

/** `@koa/router` takes `/API/login` to the route `/api/login`, but past the middleware of `/api`. */
function ignoreCase(router: Routing["router"], middleware: unknown): void {
  for (const entry of router?.stack ?? []) {
    const { stack, methods, opts, regexp } = entry;
    if (methods.length > 0 || opts.sensitive || !stack.includes(middleware)) continue;
    if (!regexp.ignoreCase) entry.regexp = new RegExp(regexp, `${regexp.flags}i`);
  }
}

async function sendDenial(ctx: Context, state: RequestState, gateHook?: OnDenied): Promise<void> {
  const onDenied = (state.onDenied as OnDenied | undefined) ?? gateHook;
  function setDefaultBody(): void {
    ctx.set("Content-Type", DENIAL_CONTENT_TYPE);
    ctx.body = state.body;
  }

  ctx.status = state.status;
  if (!onDenied) return setDefaultBody();
  const response = new HookResponse(onDenied, 0);
  const prototype = Object.getPrototypeOf(ctx.response);
  let hasFinished = false;
  Object.defineProperty(ctx.response, "body", {
    configurable: true,
    get: () => Reflect.get(prototype, "body", ctx.response),
    set(body) {
      // Until the response is sent, outer middleware may replace the body.
      if (!hasFinished || ctx.headerSent) response.begin();
      Reflect.set(prototype, "body", body, ctx.response);
    },
  });
  await onDenied(ctx, state.decision);
  if (ctx.respond !== false) await response.finish(setDefaultBody);
  hasFinished = true;
}

function adapt(limitSet: LimitSet<Context>, onDenied?: OnDenied) {
  const routers = new WeakSet<object>();

  return async function rateLimit(ctx: Context, next: Next): Promise<void> {
    const { router } = ctx;
    if (router && !routers.has(router)) {
      routers.add(router);
      ignoreCase(router, rateLimit);
    }
    const state = RequestDecision.getState(ctx.state.rateLimit);
    ctx.state.rateLimit = state.decision;
    try {
      try {
        const pending = limitSet.run(ctx, state);
        if (pending) await pending;
      } catch (error) {
        throw toError(error);
      } finally {
        applyHeaders(responder, ctx, state);
      }
      if (state.isDisconnected) ctx.status = DISCONNECTED_STATUS;
      else
        await (state.body === undefined ? next() : sendDenial(ctx, state, onDenied).catch(rethrow));
    } catch (error) {
      addHeaders(error, state);
      throw error;
    }
  };
}

/**
 * Limits the requests that reach it.
 *
 * ```js
 * app.use(rateLimit("100/minute"));
 * router.post("/login", rateLimit("5/minute"), handler);
 * ```
 */
export function rateLimit(options: Options): RateLimit;
export function rateLimit(...args: unknown[]): RateLimit {
  return createMiddleware(koa, adapt, getCallSite(rateLimit), args);
}
