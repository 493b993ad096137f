/** The options and methods that every framework's middleware has. */

import type { Decision } from "../decision.js";
import type { BanOptions, DeniedKey, Key, OnStoreError, Stats, StoreOptions } from "../types.js";

/** A value, or a promise of one. */
export type Awaitable<T> = T | PromiseLike<T>;

/** A function of `Input`. As a method's type, it also accepts one of an app's own subtype of it. */
type Callback<Input, Result> = { invoke(input: Input): Result }["invoke"];

/** What a limit counts by, other than a function's result. */
export type KeyKind = "ip" | "global" | `header:${string}`;

/** One limit. `Request` and `Response` are what the framework gives its functions. */
export interface Limit<Request, Response, OnDenied = unknown> extends BanOptions {
  /** Text such as `"100/minute"`, or a function that returns it, or `null` for no limit. */
  rule: string | Callback<Request, Awaitable<string | null>>;
  /**
   * What to count by: `"ip"` (the default), `"global"`, `"header:NAME"` or a function. A request
   * without the header, or for which the function returns nothing, counts by its address.
   */
  key?: KeyKind | Callback<Request, Awaitable<Key | null | undefined | false>>;
  /** What a request is charged: 1 unless set. */
  cost?: number | Callback<Request, Awaitable<number>>;
  /** Limits of one name share a budget. `peek`, `reset` and `settle` find a limit by it. */
  name?: string;
  /** The paths that it covers, such as `"/login"` or `"/api/*"`: all unless set. */
  path?: string | readonly string[];
  /** The methods that it covers: all unless set. `GET` covers `HEAD`. */
  methods?: string | readonly string[];
  /** Gives each route pattern that it covers a budget of its own. */
  perRoute?: boolean;
  /** If true for a request, the limit does not apply to it. */
  skip?: Callback<Request, unknown>;
  /** If false for a response, the charge is refunded. An aborted request stays charged. */
  countWhen?: Callback<Response, unknown>;
  /** Counts and logs what it would deny, but denies nothing and sets no headers. */
  shadow?: boolean;
  /** The `message` in the body of its 429. */
  message?: string;
  /** Runs for each request that this limit denies, in place of the gate's. */
  onDenied?: OnDenied;
  /** What a request is told when the store fails, in place of the gate's choice. */
  onStoreError?: OnStoreError;
}

/** A set of response headers. */
export type HeaderSet = "ratelimit" | "x-ratelimit" | "draft-10";

/** What applies to all the limits of a middleware. Its store is `TIDEGATE_STORE`, else `"auto"`. */
export interface GateOptions<OnDenied> extends StoreOptions {
  /** The application's name, which keeps its counts apart from others'. Redis needs one. */
  name?: string;
  /** The number of proxies in front of the server, or their addresses, CIDRs and `"unix"`. */
  trustedProxies?: number | string | readonly string[];
  /** The header that `trustedProxies` write the address to, such as `"CF-Connecting-IP"`. */
  clientAddressHeader?: string;
  /** How many leading bits of an IPv6 address make one client: 56 unless set. */
  ipv6Prefix?: number;
  /** Addresses and CIDRs that no limit applies to. */
  exemptAddresses?: string | readonly string[];
  /** The headers to send: `["ratelimit", "x-ratelimit"]` unless set. `false` or `[]` for none. */
  headers?: HeaderSet | readonly HeaderSet[] | false;
  /** Runs for each denied request, with the status and headers already set. It may answer. */
  onDenied?: OnDenied;
  /** If false, options are still checked but nothing is limited. */
  enabled?: boolean;
}

/** Several limits. Those that use no functions are decided first; each group is all or nothing. */
export interface Limits<Request, Response, OnDenied> {
  /** The limits, each as its options or as its rule alone. */
  limits: readonly (string | Limit<Request, Response, OnDenied>)[];
}

/**
 * A rule, one limit, or a list of `limits`, with the gate's options beside them.
 *
 * Beside `limits`, `name` is the application's. Beside `rule` it is the limit's.
 */
export type Options<Request, Response, OnDenied> =
  | string
  | (GateOptions<OnDenied> &
      (Limit<Request, Response, OnDenied> | Limits<Request, Response, OnDenied>));

/** A key that a gate's limit denied, and how often. */
export interface DeniedGateKey extends DeniedKey {
  /** The limit's name, or else its scope and description. */
  limit: string;
}

/** The optional parts of a gate's `peek`. */
export interface PeekOptions {
  /** The rule to measure by, where the limit takes its rule from a function. */
  rule?: string;
}

/** What a middleware carries beside limiting. On Redis, use the `Async` variants. */
export interface GateMethods<Request, Response, OnDenied, Middleware> {
  /** Another middleware with this one's gate options and named budgets, and these limits. */
  limit(
    limit: string | Limit<Request, Response, OnDenied> | Limits<Request, Response, OnDenied>,
  ): Middleware;
  /** Where `key` (an address, a header's value or a function's result) stands under a limit. */
  peek(name: string, key: Key, options?: PeekOptions): Decision;
  /** {@link peek} on any store. */
  peekAsync(name: string, key: Key, options?: PeekOptions): Promise<Decision>;
  /** Forgets what `key` has used of the limit called `name`, and lifts its ban. */
  reset(name: string, key: Key): void;
  /** {@link reset} on any store. */
  resetAsync(name: string, key: Key): Promise<void>;
  /** Forgets every key and counter of these limits. It is meant for tests. */
  clear(): void;
  /** {@link clear} on any store. */
  clearAsync(): Promise<void>;
  /** The counters of these limits, added up: a request under two of them counts twice. */
  stats(): Stats;
  /** Up to `count` (10 unless given) of the keys that were denied most, most first. */
  topDenied(count?: number): DeniedGateKey[];
  /** The digest by which logs show a header's value or a function's result. */
  keyId(value: Key): string;
  /** Releases the store, which the app's other middleware with the same store options share. */
  close(): void;
}
