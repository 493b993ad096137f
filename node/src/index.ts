/** An exact, fast rate limiter for threads, workers and hosts. Start at {@link Limiter}. */

export { FixedWindow, LeakyBucket, SlidingCounter, SlidingLog, TokenBucket } from "./algorithms.js";
export { Decision } from "./decision.js";
export { type ErrorCode, StoreError, type StoreErrorCode, type TidegateError } from "./errors.js";
export { Limiter } from "./limiter.js";
export { setLogger } from "./native.js";
export { keyId, metrics } from "./observe.js";
export type * from "./types.js";
