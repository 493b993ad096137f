// Usage: node --expose-gc churn.mjs STORE SECONDS. It does what churn.py does.

import { setTimeout as sleep } from "node:timers/promises";
import { Limiter } from "tidegate";

const [store, seconds] = process.argv.slice(2);
const options = { store, timeoutMs: 30_000, onStoreError: "raise" };
const RULES = ["2/s", "2/s fixed", "2/s counter", "2/s burst 2", "2/s queue 2; 5/2s"];
const limiters = RULES.map((rule) => new Limiter(rule, { name: `node ${rule}`, ...options }));

async function visit(number) {
  const [limiter, key] = [limiters[number % limiters.length], `user:${number}`];
  await limiter.settleAsync(key, await limiter.hitAsync(key), { cost: 2 });
  return (await limiter.hitAsync(key, { cost: 2 })).allowed;
}

let keys = 0;
let denied = 0;
const end = performance.now() + seconds * 1000;
while (performance.now() < end) {
  const nextBatch = sleep(100);
  const batch = Array.from({ length: 50 }, (_, index) => visit(keys + index));
  denied += (await Promise.all(batch)).filter((allowed) => !allowed).length;
  keys += batch.length;
  await new Limiter("1/s", { name: `node ${keys}`, ...options }).hitAsync("dropped without close");
  // Garbage that V8 has not yet cared to collect would look like growth.
  if (keys % 2500 === 0) globalThis.gc();
  await nextBatch;
}
console.log(JSON.stringify({ keys, denied }));
