// Compiled, not run: the types as `require` finds them.
import tidegate = require("tidegate");

const limiter: tidegate.Limiter = new tidegate.TokenBucket(20, "5/s", { ban: "1 hour" });
const decision: tidegate.Decision = limiter.hit(42, { cost: 3 });
limiter.settle(42, decision, { cost: decision.rules[0].remaining, now: 0 });
limiter.acquire("key", { signal: AbortSignal.timeout(5) }).then(({ delayMs }) => delayMs.toFixed());
tidegate.setLogger(console);

// @ts-expect-error: the option is timeoutMs
new tidegate.Limiter("5/s", { timeout: 5 });
// @ts-expect-error: a copy cannot be settled
limiter.settle(42, { ...decision }, 1);

limiter.hit([{ toHexString: () => "65a1" }, new Uint8Array(4)]);
export const isTimeout = (error: tidegate.StoreError) => error.code === "store_timeout";
// @ts-expect-error: no such code
export const isMisspelled = (error: tidegate.StoreError) => error.code === "store_timout";
// @ts-expect-error: no such code
export const isUnknown = (error: tidegate.TidegateError) => error.code === "invalid_rules";
