/** What an adapter tells the shared middleware about its framework. */

import type { Socket } from "node:net";
import type { PackageName } from "./versions.js";

export type RequestHeaders = Readonly<Record<string, string | string[] | undefined>>;

/** Where one of an app's functions is mounted. */
export interface Placement<Request> {
  handler: unknown;
  /** From {@link formatRoute} or {@link formatMount}. */
  scope: string;
  /** Whether a search of another part of the app could find more handlers in this scope. */
  isPartial?: boolean;
  /** Where `scope` lacks a mount pattern, derives the whole scope from a request that reached it. */
  resolveScope?: (request: Request) => string;
}

/** The result of searching an app's routing table. */
export interface Search<Request> {
  placements: Placement<Request>[];
  /** Whether the app is known to have handlers that this search cannot see. */
  hasHiddenHandlers?: boolean;
}

/** Where a running middleware is, as far as its request shows. */
export interface Position {
  /** The route or mount; `undefined` if there is none. */
  scope: string | undefined;
  /** Whether the framework calls the middleware itself, so that no handler has declared it. */
  isMounted?: boolean;
  /** Stands for the app where {@link Framework.getApp} has none. */
  owner?: object;
}

/** How to read a framework's `Request`. Only what a limit needs is read. */
export interface Framework<Request> {
  packageName: PackageName;
  /** Whether it sends headers' names in lower case, and so is quicker when given them so. */
  lowercasesHeaders: boolean;
  /** The request's headers, by their names in lower case. */
  getHeaders(request: Request): RequestHeaders;
  getSocket(request: Request): Socket | undefined;
  /** The client's address as the framework reports it. */
  getClientAddress(request: Request): string | undefined;
  /** Whether that address may be the leftmost of `X-Forwarded-For`, which the client writes. */
  trustsEveryone(request: Request): boolean;
  getMethod(request: Request): string;
  /** The path that the framework routes on. */
  getPath(request: Request): string;
  /** The prefix that the middleware is mounted at. */
  getMount(request: Request): string | undefined;
  /** The whole pattern of the route that will handle the request, if one matches. */
  findRoute(request: Request): string | undefined;
  /** The object that identifies the whole app, if there is one. */
  getApp(request: Request): object | undefined;
  /** The nested apps that the request has entered, outermost first; the app itself by default. */
  listEnteredApps?(request: Request): object[];
  /** Lists the handlers of `app`, where the framework shows them. */
  search?(app: object): Search<Request>;
  /** The position of a `middleware` that no search has found. */
  getPosition(request: Request, middleware: object): Position;
}

/** A documentation address: a framework that trusts it as a proxy trusts every address. */
export const PROBE_ADDRESS = "192.0.2.1";

/** The scope of middleware over the whole app. */
export const APP_SCOPE = "app";

/** A route with more methods than this takes them all, and Node versions list different ones. */
const MAX_LISTED_METHODS = 6;

/** The scope of a route's own middleware, such as `POST /login`. */
export function formatRoute(methods: string[], pattern: unknown): string {
  const names = new Set(methods.map((method) => method.toUpperCase()));
  if (names.has("GET")) names.delete("HEAD");
  return `${names.size > MAX_LISTED_METHODS ? "ALL" : [...names].sort()} ${pattern}`;
}

/** The scope of middleware over everything below `pattern`, such as `app /api`. */
export function formatMount(pattern: string): string {
  const prefix = pattern.replace(/\/\*?$/, "");
  return prefix ? `${APP_SCOPE} ${prefix}` : APP_SCOPE;
}

/** Whether `scope` is from {@link formatMount}. */
export const isMount = (scope: string): boolean => scope.startsWith(APP_SCOPE);

/** The start of `path` that a prefix matches, which may be a pattern such as `/:org`. */
export function getMatchedPrefix(path: string, pattern: string): string {
  const depth = pattern.replace(/\{.*?\}|\(.*?\)|\/$/g, "").split("/").length;
  return path.split("/", depth).join("/");
}
