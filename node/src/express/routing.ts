/** Reads the routing tables of Express 4 and 5, which have no public interface. */

import type { Request } from "express";
import {
  formatMount,
  formatRoute,
  getMatchedPrefix,
  type Placement,
  type Position,
  type Search,
} from "../http/framework.js";

interface Route {
  path: unknown;
  methods: Record<string, boolean | undefined>;
  stack: { handle: unknown; method?: string }[];
}

/** An entry in a router's stack. */
interface Layer {
  name: string;
  handle: Router & Partial<App>;
  route?: Route;
  /** Express 4. */
  regexp?: RegExp & { fast_slash?: boolean };
  keys?: { name: string | number }[];
  /** Express 5. */
  matchers?: ((path: string) => false | { path: string })[];
  slash?: boolean;
  /** Express 5.3 and later. */
  rawPath?: unknown;
}

interface Router {
  stack?: Layer[];
}

interface App {
  set: unknown;
  parent?: App;
  mountpath: unknown;
  lazyrouter?: unknown;
  _router?: Router;
  router?: Router;
}

/** Stands for a mount pattern that the router does not keep. */
const UNKNOWN_MOUNT = "/?";

/** The layers of a router or an app. Express 4 throws if an app is asked for `router`. */
function listLayers(handle: Layer["handle"]): Layer[] {
  const router = handle.set ? (handle.lazyrouter ? handle._router : handle.router) : handle;
  return Array.isArray(router?.stack) ? router.stack : [];
}

/** The apps from the outermost to the one that is handling `req`. */
export function listEnteredApps(req: Request): App[] {
  const apps: App[] = [];
  for (let app = req.app as unknown as App | undefined; app; app = app.parent) apps.unshift(app);
  return apps;
}

const trimSlash = (pattern: unknown) => `${pattern}`.replace(/\/$/, "");

function getAppPrefix({ parent, mountpath }: App): string {
  return parent ? getAppPrefix(parent) + trimSlash(mountpath) : "";
}

/** The request's path from the root of `app`. */
function getPathInApp(req: Request, app: App): string {
  const path = req.baseUrl + req.path;
  return path.slice(getMatchedPrefix(path, getAppPrefix(app)).length) || "/";
}

/** The start of `path` that `layer` matches. Unlike `layer.match`, it changes nothing. */
function matchLayer({ slash, regexp, matchers = [] }: Layer, path: string): string | undefined {
  if (slash || regexp?.fast_slash) return "";
  if (regexp) return regexp.exec(path)?.[0];
  try {
    return matchers.flatMap((match) => match(path) || [])[0]?.path;
  } catch {
    // A parameter is malformed, so Express answers 400.
    return undefined;
  }
}

/** The pattern that `layer` was mounted at, if the router keeps it. */
function getMountPattern({ slash, rawPath, regexp, keys = [] }: Layer): string | undefined {
  if (slash || regexp?.fast_slash) return "";
  if (rawPath !== undefined) return trimSlash(rawPath);
  const names = keys.values();
  return regexp?.source
    .replace(/^\^|\\\/\?\(\?=\\\/\|\$\)/g, "")
    .replaceAll("\\", "")
    .replace(/\(\?:(\/?)\(\[\^\/\]\+\?\)\)/g, (_, slash) => `${slash}:${names.next().value?.name}`);
}

/** The pattern of a `layer` that matches `prefix`. A segment that can vary is a parameter. */
function inferMountPattern(layer: Layer, prefix: string): string {
  const segments = trimSlash(prefix).split("/");
  const inferSegment = (segment: string, index: number) => {
    const probe = segments.with(index, `${segment}0`).join("/");
    return matchLayer(layer, probe) === probe ? "*" : segment.toLowerCase();
  };
  return getMountPattern(layer) ?? segments.map(inferSegment).join("/");
}

/** The joined patterns of nested `mounts`, which `path` has passed. */
function inferPrefix([layer, ...inner]: Layer[], path: string): string {
  if (!layer) return "";
  const prefix = matchLayer(layer, path);
  if (prefix === undefined) return UNKNOWN_MOUNT;
  const own = (layer.matchers?.length ?? 0) > 1 ? UNKNOWN_MOUNT : inferMountPattern(layer, prefix);
  return own + inferPrefix(inner, path.slice(trimSlash(prefix).length) || "/");
}

/** Lists the handlers of `root` and its routers. Those of a mounted app are hidden in a closure. */
export function search(root: object): Search<Request> {
  const app = root as App;
  const appPrefix = getAppPrefix(app);
  const placements: Placement<Request>[] = [];
  let hasHiddenHandlers = app.parent !== undefined;

  function add(handler: unknown, mounts: Layer[], format: (prefix: string) => string): void {
    const patterns = mounts.map(getMountPattern);
    const isKnown = !patterns.includes(undefined);
    placements.push({
      handler,
      scope: format(appPrefix + patterns.map((pattern) => pattern ?? UNKNOWN_MOUNT).join("")),
      isPartial: !isKnown || (app.parent !== undefined && trimSlash(app.mountpath) === ""),
      resolveScope: isKnown
        ? undefined
        : (req) => format(appPrefix + inferPrefix(mounts, getPathInApp(req, app))),
    });
  }

  function visit(handle: Layer["handle"], mounts: Layer[]): void {
    for (const layer of listLayers(handle)) {
      const { route } = layer;
      hasHiddenHandlers ||= layer.name === "mounted_app";
      if (!route) {
        add(unwrap(layer.handle), [...mounts, layer], formatMount);
        if (!mounts.includes(layer)) visit(layer.handle, [...mounts, layer]);
        continue;
      }
      for (const handler of new Set(route.stack.map(({ handle }) => unwrap(handle)))) {
        const entries = route.stack.filter(({ handle }) => unwrap(handle) === handler);
        const methods = entries.map(({ method }) => method ?? "all");
        add(handler, mounts, (prefix) => formatRoute(methods, `${prefix}${route.path}`));
      }
    }
  }

  visit(app as Layer["handle"], []);
  return { placements, hasHiddenHandlers };
}

/** The function that OpenTelemetry, or another user of shimmer, has wrapped in `handler`. */
function unwrap(handler: unknown): unknown {
  const original = Reflect.get(Object(handler), "__original");
  return original ? unwrap(original) : handler;
}

function handlesMethod({ methods }: Route, method: string): boolean {
  return Boolean(methods._all || methods[method] || (method === "head" && methods.get));
}

function matchRoute(
  handle: Layer["handle"],
  path: string,
  accepts: (route: Route) => boolean,
): string | undefined {
  for (const layer of listLayers(handle)) {
    if (layer.route && !accepts(layer.route)) continue;
    const prefix = matchLayer(layer, path);
    if (prefix === undefined) continue;
    if (layer.route) return `${layer.route.path}`;
    const rest = path.slice(trimSlash(prefix).length) || "/";
    const isHidden = layer.name === "mounted_app" && prefix !== "";
    const inner = isHidden ? "/*" : matchRoute(layer.handle, rest, accepts);
    if (inner !== undefined) return inferPrefix([layer], path) + inner;
  }
  return undefined;
}

function findPattern(req: Request, accepts: (route: Route) => boolean): string | undefined {
  const app = req.app as unknown as App | undefined;
  const pattern = app && matchRoute(app as Layer["handle"], getPathInApp(req, app), accepts);
  return app && pattern && getAppPrefix(app) + pattern;
}

/** The pattern of the first route that matches. All of a mounted app is one route from outside. */
export function findRoute(req: Request): string | undefined {
  const method = req.method.toLowerCase();
  return findPattern(req, (route) => handlesMethod(route, method));
}

export function getPosition(req: Request): Position {
  const route: Route | undefined = req.route;
  if (!route) return { scope: undefined };
  const pattern = findPattern(req, (other) => other === route) ?? route.path;
  return { scope: formatRoute(Object.keys(route.methods), pattern) };
}
