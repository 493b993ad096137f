import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Limiter } from "tidegate";
import { onEachStore } from "./support/stores.mjs";

const cases = (name) =>
  JSON.parse(readFileSync(new URL(`../../tests/cases/${name}.json`, import.meta.url)));
const ms = (micros) => (micros === null ? Infinity : micros / 1000);
const HOUR = 3_600_000;

onEachStore((fresh) => {
  for (const { name, rule, calls } of cases("decisions").cases) {
    test(name, async () => {
      const [full, quick] = [new Limiter(rule, fresh()), new Limiter(rule, fresh())];
      for (const call of calls) {
        const [now, { cost, allowed, remaining }] = [ms(call.now_us), call];
        const [retry, reset, delay] = [call.retry_after_us, call.reset_after_us, call.delay_us].map(
          ms,
        );
        const got = await full.hitAsync("key", { now, cost });
        assert.deepEqual(
          [got.allowed, got.remaining, got.retryAfterMs, got.resetAfterMs, got.delayMs],
          [allowed, remaining, retry, reset, delay],
          JSON.stringify(call),
        );
        const waitMs = allowed ? delay : retry;
        assert.deepEqual(await quick.allowAsync("key", now, cost), { allowed, waitMs });
      }
    });
  }

  const today = Date.UTC(2027, 0, 2, 12);
  for (const modifier of ["", "fixed", "counter", "log", "burst 100", "queue 100", "; 200/day"]) {
    test(`settling 100/hour ${modifier} refunds less and charges more`, async () => {
      const limiter = new Limiter(`100/hour ${modifier}`, { ...fresh(), clock: () => today });
      await limiter.settleAsync("key", await limiter.hitAsync("key", { cost: 40 }), 10);
      assert.equal((await limiter.peekAsync("key")).remaining, 90);
      await limiter.settleAsync("key", await limiter.hitAsync("key", { cost: 10 }), 150);
      assert.equal((await limiter.hitAsync("key", { cost: 0 })).allowed, false);
    });
  }

  test("the largest bucket's charge is refunded exactly", async () => {
    const rule = "999999999989/3650 days burst 999999999989";
    const limiter = new Limiter(rule, { ...fresh(), clock: () => Date.UTC(2199, 0) });
    await limiter.settleAsync("key", await limiter.hitAsync("key", { cost: 999999999989 }), 7);
    assert.equal((await limiter.peekAsync("key")).remaining, 999999999982);
  });

  test("a refund never credits a later window", async () => {
    const limiter = new Limiter("10/hour fixed", fresh());
    const early = await limiter.hitAsync("key", { cost: 10, now: 0 });
    await limiter.hitAsync("key", { cost: 10, now: HOUR });
    await limiter.settleAsync("key", early, { cost: 0, now: HOUR });
    assert.equal(await limiter.isAllowedAsync("key", HOUR), false);
  });

  test("of two settlements at once, one is refused", async () => {
    const limiter = new Limiter("10/hour", fresh());
    await limiter.hitAsync("key", { cost: 5 });
    const decision = await limiter.hitAsync("key", { cost: 4 });
    const both = await Promise.allSettled(
      [1, 1].map((cost) => limiter.settleAsync("key", decision, cost)),
    );
    assert.deepEqual(
      both.map(({ reason }) => reason?.code),
      [undefined, "invalid_settlement"],
    );
    assert.equal((await limiter.peekAsync("key")).remaining, 4);
  });

  test("a ban outlasts the window, is not extended, and is lifted by reset", async () => {
    const limiter = new Limiter("1/s", { ...fresh(), ban: "1 hour" });
    assert.equal(await limiter.isAllowedAsync("key", 0), true);
    assert.deepEqual(await limiter.allowAsync("key", 0), { allowed: false, waitMs: HOUR });
    assert.deepEqual(await limiter.allowAsync("key", 5000), {
      allowed: false,
      waitMs: HOUR - 5000,
    });
    await limiter.resetAsync("key");
    assert.equal(await limiter.isAllowedAsync("key", 5000), true);
  });

  test("a calendar day ends at local midnight, also when it has 23 hours", async () => {
    const limiter = new Limiter("1/day calendar America/New_York", fresh());
    const midnight = Date.parse("2027-03-14T00:00:00-05:00");
    assert.equal((await limiter.hitAsync("key", { now: midnight })).resetAfterMs, 23 * HOUR);
    assert.equal(await limiter.isAllowedAsync("key", midnight + 23 * HOUR - 0.001), false);
    assert.equal(await limiter.isAllowedAsync("key", midnight + 23 * HOUR), true);
  });

  test("a change of plan keeps what was used, and a hit settles under its own plan", async () => {
    const limiter = new Limiter("2/hour", fresh());
    await limiter.hitAsync("key", { cost: 2 });
    const rule = "10/hour; 50/day";
    const decision = await limiter.hitAsync("key", { rule, cost: 5 });
    assert.deepEqual(
      decision.rules.map(({ remaining }) => remaining),
      [3, 45],
    );
    await limiter.settleAsync("key", decision, 1);
    assert.equal((await limiter.peekAsync("key", { rule })).remaining, 7);
  });

  test("distinct strings are distinct keys", async () => {
    const limiter = new Limiter("1/hour", fresh());
    const ends = [
      "",
      "a",
      "é",
      "\0",
      "\ud800",
      "\ud801",
      "\udc00",
      "\ufffd",
      "😀",
      "😁",
      "\udc00\ud800",
    ];
    // The lengths around 256 bytes cross from the stack buffer to the heap.
    const starts = [0, 248, 249, 250, 251, 252, 253, 254, 255, 256, 70_000].map((n) =>
      "k".repeat(n),
    );
    const keys = starts.flatMap((start) => ends.map((end) => start + end));
    const hitAll = () => Promise.all(keys.map((key) => limiter.isAllowedAsync(key)));
    assert.deepEqual(new Set(await hitAll()), new Set([true]));
    assert.deepEqual(new Set(await hitAll()), new Set([false]));
  });

  test("of 500 calls at once under a limit of 100, exactly 100 pass", async () => {
    const limiter = new Limiter("100/hour", fresh());
    const decisions = await Promise.all(Array.from({ length: 500 }, () => limiter.hitAsync("key")));
    const left = decisions.filter(({ allowed }) => allowed).map(({ remaining }) => remaining);
    assert.deepEqual(
      left.sort((one, other) => one - other),
      [...Array(100).keys()],
    );
  });

  test("an aborted acquire spends nothing, even with its call under way", async () => {
    const limiter = new Limiter("5/hour", fresh());
    const abort = new AbortController();
    const waiting = limiter.acquire("key", { cost: 3, signal: abort.signal });
    abort.abort();
    await assert.rejects(waiting, { name: "AbortError" });
    assert.equal((await limiter.peekAsync("key")).remaining, 5);
  });

  test("acquire waits until there is room", async () => {
    const limiter = new Limiter("1/20ms", fresh());
    const decisions = await Promise.all([1, 2, 3, 4].map(() => limiter.acquire("key")));
    assert.deepEqual(
      decisions.map(({ allowed }) => allowed),
      [true, true, true, true],
    );
  });
});

const { same, refused } = cases("rules");

test("rule text is read as people type it", () => {
  for (const [rule, spellings] of Object.entries(same)) {
    for (const text of spellings)
      assert.equal(new Limiter(text).rule, new Limiter(rule).rule, text);
  }
});

test("rule text that could mean two things, or nothing, is refused", () => {
  for (const text of Object.keys(refused)) {
    assert.throws(() => new Limiter(text), { name: "RangeError", code: "invalid_rule" }, text);
  }
});
