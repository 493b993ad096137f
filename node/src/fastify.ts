/** A plugin and hook for Fastify. */

import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from "fastify";
import { createTypeError } from "./errors.js";
import { createHook, createResponseHook, type OnDenied, runBeforeSend } from "./fastify/hooks.js";
import { forEachRoute, type Hook, recordPlugin, search } from "./fastify/routing.js";
import { App } from "./http/app.js";
import { getCallSite } from "./http/declaration.js";
import { type Framework, formatRoute, getMatchedPrefix, PROBE_ADDRESS } from "./http/framework.js";
import type { LimitSet } from "./http/limit-set.js";
import { createMiddleware, toError } from "./http/middleware.js";
import type { RequestDecision } from "./http/request-state.js";
import type * as http from "./http/types.js";
import { checkVersion } from "./http/versions.js";

export type { OnDenied, RequestDecision };

/** What a limit's functions get. Any route's parameters can be read from it. */
type Request = FastifyRequest<{
  Params: Record<string, string | undefined>;
  Querystring: Record<string, string | string[] | undefined>;
}>;
type Done = Parameters<Hook>[2];

/** One limit. Its functions get `request`, and `countWhen` gets `reply`. */
export type Limit = http.Limit<Request, FastifyReply, OnDenied>;
/** What {@link rateLimit} takes. */
export type Options = http.Options<Request, FastifyReply, OnDenied>;

/** A plugin for `register`, which is also a hook for a route. It carries its gate's methods. */
export interface RateLimit extends http.GateMethods<Request, FastifyReply, OnDenied, RateLimit> {
  // biome-ignore lint/suspicious/noExplicitAny: one signature must fit a plugin and every hook
  (requestOrApp: any, replyOrOptions: any, done: (error?: Error) => void): void;
}

declare module "fastify" {
  interface FastifyRequest {
    /** The tightest decision about this request, once it has passed a `rateLimit()`. */
    rateLimit: RequestDecision;
  }
  interface FastifyInstance {
    /** The first `rateLimit` plugin that was registered, for its gate's methods. */
    rateLimit: RateLimit;
  }
}

/** Without these, Fastify would keep a plugin's hooks from every route outside the plugin. */
const PLUGIN_MARKS = {
  [Symbol.for("skip-override")]: true,
  [Symbol.for("fastify.display-name")]: "tidegate",
};

const trustByServer = new WeakMap<object, boolean>();

/** Fastify does not show its `trustProxy`, so this probes it with a synthetic request. */
function trustsEveryone(request: FastifyRequest): boolean {
  let trusts = trustByServer.get(request.server);
  if (trusts === undefined) {
    const headers = { "x-forwarded-for": `leftmost${`,${PROBE_ADDRESS}`.repeat(99)}` };
    const raw = { headers, socket: { remoteAddress: PROBE_ADDRESS } };
    trusts = Object.create(request, { raw: { value: raw } }).ip === "leftmost";
    trustByServer.set(request.server, trusts);
  }
  return trusts;
}

/** The target as the router reads it, so that a prefix can be counted off in segments. */
function getPath({ url, server }: FastifyRequest): string {
  if (!url.includes("//")) return url;
  const path = url.replace(/^https?:\/\/[^/?]*/i, "");
  const { ignoreDuplicateSlashes, routerOptions } = server.initialConfig;
  const mergesSlashes = ignoreDuplicateSlashes || routerOptions?.ignoreDuplicateSlashes;
  return mergesSlashes ? path.replace(/\/+/g, "/") : path;
}

const fastify: Framework<FastifyRequest> = {
  packageName: "fastify",
  lowercasesHeaders: true,
  getHeaders: (request) => request.headers,
  getSocket: (request) => request.raw.socket,
  getClientAddress: (request) => request.ip,
  trustsEveryone,
  getMethod: (request) => request.method,
  getPath,
  getMount: (request) => getMatchedPrefix(getPath(request), request.server.prefix),
  findRoute: (request) => request.routeOptions.url,
  getApp: (request) => request.server.server,
  search,
  getPosition({ routeOptions: { method, url } }) {
    const methods = [method].flat().map((name) => (name === "HEAD" ? "GET" : name));
    return { scope: url && formatRoute(methods, url) };
  },
};

function checkRoute(route: RouteOptions): void {
  if (route.config && "rateLimit" in route.config) {
    const fix = 'write { onRequest: rateLimit("5/minute") } in its options';
    throw createTypeError(
      "invalid_option",
      `the route ${route.url} has config.rateLimit, which limits nothing; ${fix}`,
    );
  }
}

/** Registers all the app's middleware, so that limits which need a name fail at start-up. */
function registerMiddleware({ server }: FastifyInstance): void {
  const app = App.get(server);
  if (!app.needsSearch(server, 0)) return;
  for (const limitSet of app.assignScopes(server, search(server))) limitSet.registerInScope();
}

/** Adds the hooks that run the stages of `limitSet` for every route in the scope of `app`. */
function addHooks(app: FastifyInstance, limitSet: LimitSet<FastifyRequest>, onDenied?: OnDenied) {
  /** The routes that take OPTIONS, and that have the hooks to count a preflight later; or no route. */
  const deferringUrls = new Set<string | undefined>([undefined]);
  const isDeferred = (request: FastifyRequest) =>
    request.method === "OPTIONS" &&
    request.headers.origin !== undefined &&
    request.headers["access-control-request-method"] !== undefined &&
    deferringUrls.has(request.routeOptions.url);
  // Under `preflightContinue`, @fastify/cors answers from a route of its own.
  const isForCorsRoute = (request: FastifyRequest) =>
    Reflect.get(request, "corsPreflightEnabled") && request.routeOptions.url?.endsWith("*");

  const earlyHook = createHook((request, state) => limitSet.runEarly(request, state), onDenied);
  const lateHook = createHook((request, state) => {
    if (!isDeferred(request)) return limitSet.runLate(request, state);
    return isForCorsRoute(request) ? undefined : limitSet.run(request, state);
  }, onDenied);
  const responseHook = createResponseHook(limitSet, isDeferred, onDenied);

  const hasAppResponseHook = limitSet.late?.limits.some(({ key }) => typeof key !== "function");
  app.addHook("onRequest", function rateLimit(request, reply, done) {
    if (!isDeferred(request)) return earlyHook(request, reply, done);
    if (request.is404 && !hasAppResponseHook) runBeforeSend(reply, responseHook);
    done();
  });
  if (hasAppResponseHook) app.addHook("onSend", responseHook);
  forEachRoute(app, (route) => {
    checkRoute(route);
    const takesOptions = [route.method].flat().includes("OPTIONS");
    // After all of the route's other hooks, any of which may authenticate.
    if (takesOptions || limitSet.late) route.preHandler = [route.preHandler ?? [], lateHook].flat();
    if (!takesOptions) return;
    deferringUrls.add(route.url);
    if (!hasAppResponseHook) route.onSend = [route.onSend ?? [], responseHook].flat();
  });
}

function adapt(limitSet: LimitSet<FastifyRequest>, onDenied?: OnDenied) {
  const routeHook = createHook((request, state) => limitSet.run(request, state), onDenied);

  function install(app: FastifyInstance): void {
    checkVersion("fastify", app.version);
    if (!recordPlugin(app, pluginOrHook) && limitSet.late) {
      const fix =
        "import tidegate/fastify before calling Fastify(), or await the plugin before any route";
      throw createTypeError(
        "invalid_option",
        `limits with functions would miss the earlier routes; ${fix}`,
      );
    }
    limitSet.gate.join(App.get(app.server));
    if (!app.hasRequestDecorator("rateLimit")) app.decorateRequest("rateLimit");
    if (!app.hasDecorator("rateLimit"))
      app.decorate("rateLimit", { getter: () => pluginOrHook as RateLimit });
    app.addHook("onReady", async () => registerMiddleware(app));
    addHooks(app, limitSet, onDenied);
  }

  function pluginOrHook(first: FastifyInstance | FastifyRequest, second: object, done: Done) {
    if (!("addHook" in first)) return routeHook(first, second as FastifyReply, done);
    runPluginSetup(done, () => {
      const [option] = Object.keys(second);
      if (option)
        throw createTypeError(
          "invalid_option",
          `register() would ignore the option ${option}; give it to rateLimit()`,
        );
      install(first);
    });
  }

  return Object.assign(pluginOrHook, PLUGIN_MARKS);
}

/** Hands what `start` throws to Fastify, which would otherwise not catch it. */
function runPluginSetup(done: Done, start: () => void): void {
  try {
    start();
  } catch (error) {
    done(toError(error));
    return;
  }
  done();
}

/**
 * Limits a whole app or one route.
 *
 * ```js
 * await app.register(rateLimit({ limits: ["100/minute"] }));
 * app.post("/login", { onRequest: rateLimit("5/minute") }, handler);
 * ```
 */
export function rateLimit(options: Options): RateLimit;
/** The same as a plugin with options: `app.register(rateLimit, { rule: "100/minute" })`. */
export function rateLimit(
  app: FastifyInstance,
  options: Exclude<Options, string>,
  done: (error?: Error) => void,
): void;
export function rateLimit(...args: unknown[]): RateLimit | undefined {
  if (!("addHook" in Object(args[0])))
    return createMiddleware(fastify, adapt, getCallSite(rateLimit), args);
  const [app, options, done] = args as [FastifyInstance, object, Done];
  let plugin: RateLimit;
  try {
    plugin = createMiddleware(fastify, adapt, { file: "", id: "plugin" }, [options]);
  } catch (error) {
    return void done(toError(error));
  }
  return void plugin(app, {}, done);
}
Object.assign(rateLimit, PLUGIN_MARKS);
