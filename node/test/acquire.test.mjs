import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as turn } from "node:timers/promises";
import { Limiter } from "tidegate";

/** A limiter on fake timers, and a function that moves them on in steps of 100 ms. */
function onFakeTime(t, rule) {
  t.mock.timers.enable({ apis: ["setTimeout", "Date"] });
  async function pass(ms) {
    for (let passed = 0; passed <= ms; passed += 100) {
      if (passed > 0) t.mock.timers.tick(100);
      for (let turns = 0; turns < 5; turns++) await turn();
    }
  }
  return [new Limiter(rule, { clock: "host" }), pass];
}

test("waiters are served in order, so a large cost is not starved by small ones", async (t) => {
  const [limiter, pass] = onFakeTime(t, "10/s burst 5");
  const served = [];
  for (const cost of [5, 4, 1, 2]) {
    limiter.acquire("key", { cost }).then(() => served.push([cost, Date.now()]));
  }
  await pass(1000);
  assert.deepEqual(served, [
    [5, 0],
    [4, 400],
    [1, 500],
    [2, 700],
  ]);
});

test("a leaky bucket's delay is waited out", async (t) => {
  const [limiter, pass] = onFakeTime(t, "5/s queue 10");
  const served = [1, 2, 3].map(() =>
    limiter.acquire("key").then(({ delayMs }) => [Date.now(), delayMs]),
  );
  await pass(500);
  assert.deepEqual(await Promise.all(served), [
    [0, 0],
    [200, 0],
    [400, 0],
  ]);
});

test("a wait that would pass the timeout is denied at once", async () => {
  const limiter = new Limiter("1/hour");
  limiter.hit("key");
  assert.equal((await limiter.acquire("key", { timeoutMs: 600_000 })).allowed, false);
  assert.equal((await limiter.acquire("key", { cost: 2 })).retryAfterMs, Infinity);
});

test("a waiter that is stuck behind another times out", async (t) => {
  const [limiter, pass] = onFakeTime(t, "1/s burst 5");
  limiter.hit("key", { cost: 4 });
  const ahead = limiter.acquire("key", { cost: 5 });
  const behind = limiter
    .acquire("key", { timeoutMs: 500 })
    .then(({ allowed }) => [allowed, Date.now()]);
  await pass(4000);
  assert.deepEqual(await behind, [false, 500]);
  assert.equal((await ahead).allowed, true);
});

test("an abort gives its place in a queue to the next waiter", async (t) => {
  const [limiter, pass] = onFakeTime(t, "1/s queue 10");
  const abort = new AbortController();
  limiter.hit("key");
  const aborted = limiter.acquire("key", { signal: abort.signal });
  const next = limiter.acquire("key").then(() => Date.now());
  await pass(300);
  abort.abort(new Error("no longer needed"));
  await assert.rejects(aborted, /no longer needed/);
  await pass(2000);
  assert.equal(await next, 1000);
});

test("one signal cancels many waits, however long, without a warning", async (t) => {
  const warn = t.mock.method(process, "emitWarning");
  const limiter = new Limiter("1/year queue 5");
  const abort = new AbortController();
  limiter.hit("key");
  const waits = Array.from({ length: 50 }, () => limiter.acquire("key", { signal: abort.signal }));
  await new Promise((resolve) => setTimeout(resolve, 20));
  abort.abort();
  const outcomes = await Promise.allSettled(waits);
  assert.deepEqual(new Set(outcomes.map(({ reason }) => reason?.name)), new Set(["AbortError"]));
  assert.equal(limiter.peek("key").remaining, 4);
  assert.equal(warn.mock.callCount(), 0);
});

test("an acquired decision can be settled", async () => {
  const limiter = new Limiter("10/hour");
  limiter.settle("key", await limiter.acquire("key", { cost: 8 }), 1);
  assert.equal(limiter.peek("key").remaining, 9);
});
