/** The shapes of options and results. Times are in milliseconds. */

/** An id whose text identifies it, such as an ObjectId or a UUID object. */
export type KeyObject = { toHexString(): string } | { toJSON(): string };

/** A string, bytes, an integer or an id, which stands for its text, or an array of keys. */
export type Key =
  | string
  | number
  | bigint
  | Uint8Array
  | ArrayBuffer
  | KeyObject
  | readonly (Key | null | undefined)[];

/** Milliseconds, or text such as `"15 minutes"`. */
export type Duration = number | string;

/**
 * What a call is told when its store is down, slow or full: `"local"` keeps limiting on this host,
 * `"allow"` admits, `"deny"` denies, and `"raise"` throws a `StoreError`.
 */
export type OnStoreError = "local" | "allow" | "deny" | "raise";

/**
 * A clock for tests: a function that returns milliseconds since the Unix epoch, or `"host"` for
 * `Date.now`, looked up at each call so that fake timers work.
 */
export type Clock = (() => number) | "host";

/** Where counts are kept. */
export interface StoreOptions {
  /** The name that the counts belong to. Redis needs one; logs and metrics show it. */
  name?: string;
  /** `"memory://"`, `"auto"`, `"shm://NAME"`, or a Redis or Valkey URL. */
  store?: string;
  /** The most keys that a limit keeps in memory: 2,000,000 unless set. */
  maxKeys?: number;
  /** The most memory that the store uses on this host: bytes, or text such as `"256MiB"`. */
  maxMemory?: number | string;
  /** What a call is told when the store fails: `"local"` unless set. */
  onStoreError?: OnStoreError;
  /** The longest that a call waits for a shared store: 250 unless set. */
  timeoutMs?: number;
  /** A clock in place of the store's own. */
  clock?: Clock;
}

/** A ban on keys that go over the limit. */
export interface BanOptions {
  /** How long a key stays denied once a hit of it has been denied, such as `"15 minutes"`. */
  ban?: Duration;
  /** The same as `ban`, in milliseconds. */
  banMs?: number;
}

/** A limiter's options. With a `name` its store is `"auto"` unless set, and without one memory. */
export interface LimiterOptions extends StoreOptions, BanOptions {}

/** The optional parts of `hit` and `peek`. */
export interface CallOptions {
  /** What the call costs: 1 unless set. */
  cost?: number;
  /** Milliseconds since the Unix epoch: the limiter's clock unless set. */
  now?: number;
  /** A rule in place of the limiter's own, such as a customer's plan. */
  rule?: string;
}

/** The true cost of a hit, and when it became known. */
export interface Settlement {
  /** Less than was charged is refunded, and more becomes debt. */
  cost: number;
  /** Milliseconds since the Unix epoch: the limiter's clock unless set. */
  now?: number;
}

/** The optional parts of `acquire`. */
export interface AcquireOptions extends Omit<CallOptions, "now"> {
  /** The longest to wait. A call that would take longer is denied, as soon as that is known. */
  timeoutMs?: number;
  /** Cancels the wait: the promise rejects with the signal's reason, and nothing is spent. */
  signal?: AbortSignal;
}

/** What `allow` answers. As an object it is always truthy: test `allowed`, or use `isAllowed`. */
export interface Allowance {
  /** Whether the call may go ahead. */
  allowed: boolean;
  /** If denied, the wait before a retry (`Infinity` if none would help); else the queue's delay. */
  waitMs: number;
}

/** Where a key stands under one rule. */
export interface RuleStanding {
  /** The rule's limit or capacity. */
  readonly limit: number;
  /** The largest cost that would be admitted right after this call. */
  readonly remaining: number;
  /** 0 if the call fits, else the least time after which it does; `Infinity` if it never will. */
  readonly retryAfterMs: number;
  /** The time until the key is fully reset. */
  readonly resetAfterMs: number;
}

/** What a limit has done: on shared memory in all workers, elsewhere in this process. */
export interface Stats {
  /** Calls that were admitted. */
  allowed: number;
  /** Hits that were denied. */
  denied: number;
  /** Hits that a shadow limit would have denied. */
  wouldDeny: number;
  /** Keys held on this host. Keys in Redis are not counted. */
  keys: number;
  /** States that were left out of the cache that the `"local"` fallback starts from. */
  evictions: number;
  /** Calls that were decided on a shared or merged count, at `maxKeys` or `maxMemory`. */
  overflows: number;
  /** Calls that `onStoreError` had to decide. */
  storeErrors: number;
  /** The kind of store in use. */
  store: "memory" | "shm" | "redis";
}

/** A key and how often it was denied. */
export interface DeniedKey {
  /** The key; past 96 bytes, its start and `…`. */
  key: string;
  /** Denials since the key was first tracked: exact while few keys are denied, never too high. */
  count: number;
}

/** Where Tidegate's log goes. */
export interface Logger {
  /** Denials (at most one line a second for each limit) and the store that was chosen. */
  info?(line: string): void;
  /** Outages, overflows and likely mistakes. */
  warn(line: string): void;
  /** Failures that Tidegate worked around. Without this method they go to `warn`. */
  error?(line: string): void;
}
