import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { createRequire } from "node:module";
import { test } from "node:test";
import * as tidegate from "tidegate";

const { FixedWindow, LeakyBucket, Limiter, SlidingCounter, SlidingLog, TokenBucket } = tidegate;

test("import and require give the same classes", () => {
  const required = createRequire(import.meta.url)("tidegate");
  assert.ok(Object.keys(required).includes("StoreError"));
  const imported = new Map(Object.entries(tidegate));
  for (const name of Object.keys(required)) assert.equal(imported.get(name), required[name], name);
});

test("each class builds its algorithm", () => {
  for (const [limiter, text] of [
    [new FixedWindow(5, 60_000), "5/minute fixed"],
    [new SlidingLog(500, "1 minute"), "500/minute log"],
    [new SlidingCounter(5, 1500), "5/1500ms counter"],
    [new TokenBucket(20, "5/s"), "5/s burst 20"],
    [new LeakyBucket(20, 1 / 3), "1/3s queue 20"],
  ]) {
    assert.ok(limiter instanceof Limiter);
    assert.equal(limiter.rule, new Limiter(text).rule);
  }
});

test("allow gives the wait before a retry, or the delay in a queue", () => {
  const queue = new LeakyBucket(2, "1/s");
  assert.deepEqual(
    [0, 0, 0].map((now) => queue.allow("key", now)),
    [
      { allowed: true, waitMs: 0 },
      { allowed: true, waitMs: 1000 },
      { allowed: false, waitMs: 1000 },
    ],
  );
  assert.deepEqual(queue.allow("key", 0, 3), { allowed: false, waitMs: Infinity });
});

test("the verbs count together on the limiter's own clock", () => {
  const limiter = new Limiter("3/hour");
  assert.equal(limiter.isAllowed("key"), true);
  assert.equal(limiter.allow("key").allowed, true);
  assert.equal(limiter.peek("key").remaining, 1);
  assert.equal(limiter.hit("key").remaining, 0);
  assert.equal(limiter.isAllowed("key"), false);
  limiter.reset("key");
  assert.equal(limiter.isAllowed("key"), true);
});

test("a decision has the limiter's name and each rule's figures, and later calls leave it alone", () => {
  const limiter = new Limiter("10/s; 4/minute", { name: "plan" });
  const decision = limiter.hit("key", { cost: 3, now: 0 });
  limiter.hit("key", { now: 0 });
  const tightest = { limit: 4, remaining: 1, retryAfterMs: 0, resetAfterMs: 60_000 };
  assert.deepEqual(
    { ...decision },
    { allowed: true, ...tightest, delayMs: 0, degraded: false, name: "plan" },
  );
  assert.deepEqual(decision.rules, [
    { limit: 10, remaining: 7, retryAfterMs: 0, resetAfterMs: 1000 },
    tightest,
  ]);
});

test("a decision on 16 rules is settled under each", () => {
  const rule = Array.from({ length: 16 }, (_, n) => `100/${n + 1} hours`).join("; ");
  const limiter = new Limiter(rule);
  limiter.settle("key", limiter.hit("key", { cost: 50 }), 20);
  assert.deepEqual(
    limiter.peek("key").rules.map(({ remaining }) => remaining),
    Array(16).fill(80),
  );
});

test("only an admitted hit can be settled: once, by its own limiter, for its own key", () => {
  const limiter = new Limiter("5/hour");
  const decision = limiter.hit("key", { cost: 5 });
  const refuses = (settle, message) =>
    assert.throws(settle, { code: "invalid_settlement", message });
  refuses(() => limiter.settle("key", limiter.hit("key"), 0), /denied/);
  refuses(() => limiter.settle("new", limiter.peek("new"), 0), /charged nothing/);
  refuses(() => limiter.settle("other", decision, 0), /another key/);
  refuses(() => new Limiter("5/hour").settle("key", decision, 0), /another limiter/);
  assert.throws(() => limiter.settle("key", decision, -1), { code: "invalid_count" });
  assert.throws(() => limiter.settle("key", { ...decision }, 0), { code: "invalid_type" });
  limiter.settle("key", decision, 3);
  refuses(() => limiter.settle("key", decision, 0), /settled already/);
  assert.equal(limiter.peek("key").remaining, 2);
});

test("an integer key is its decimal text", () => {
  const limiter = new Limiter("3/hour");
  assert.deepEqual(
    [42, 42n, "42", 42].map((key) => limiter.isAllowed(key)),
    [true, true, true, false],
  );
});

test("a key's digest is that of its UTF-8, with lone surrogates as Python passes them", () => {
  const digest = (bytes) => createHash("sha256").update(bytes).digest("hex").slice(0, 32);
  assert.equal(tidegate.keyId("é😀\ufffd"), digest("é😀\ufffd"));
  assert.equal(tidegate.keyId("a\ud800😀"), digest(Buffer.from("61eda080f09f9880", "hex")));
});

test("the host clock follows a fake Date", (t) => {
  const limiter = new Limiter("1/minute", { clock: "host" });
  const now = t.mock.method(Date, "now", () => 0);
  assert.equal(limiter.isAllowed("key"), true);
  assert.deepEqual(limiter.allow("key"), { allowed: false, waitMs: 60_000 });
  now.mock.mockImplementation(() => 60_000);
  assert.equal(limiter.hit("key").allowed, true);
});

test("sweep drops the expired keys", () => {
  const limiter = new Limiter("1/s");
  for (const key of ["a", "b"]) limiter.allow(key, 0);
  assert.equal(limiter.sweep(1000), 0);
  assert.equal(limiter.sweep(120_000), 2);
  assert.equal(limiter.stats().keys, 0);
});

test("a blocked key is still blocked after a flood of ten times maxKeys", () => {
  tidegate.setLogger({ warn() {} });
  const limiter = new Limiter("5/hour", { maxKeys: 1000 });
  limiter.hit("abuser", { cost: 5 });
  for (let key = 0; key < 10_000; key++) limiter.allow(key);
  assert.equal(limiter.isAllowed("abuser"), false);
  assert.deepEqual([limiter.stats().keys, limiter.stats().overflows], [1000, 9001]);
});

test("new keys share counts past maxMemory", () => {
  tidegate.setLogger({ warn() {} });
  for (const maxMemory of ["64KiB", 65536]) {
    const limiter = new Limiter("2/hour", { maxMemory });
    const degraded = Array.from({ length: 2000 }, (_, key) => limiter.hit(key).degraded);
    assert.deepEqual([degraded.indexOf(true), degraded.lastIndexOf(false)], [732, 731]);
  }
});

test("stats, topDenied and metrics say who was denied, and metrics hold no key", () => {
  const limiter = new Limiter("1/hour", { name: "seen" });
  for (const key of ["ann", "bob", "bob", "bob", "ann", "cyd"]) limiter.allow(key);
  const counts = { allowed: 3, denied: 3, wouldDeny: 0, keys: 3, evictions: 0, storeErrors: 0 };
  assert.deepEqual(limiter.stats(), { ...counts, overflows: 0, store: "memory" });
  assert.deepEqual(limiter.topDenied(1), [{ key: "bob", count: 2 }]);
  assert.match(tidegate.metrics(), /denied.*limit="seen".* 3\n|limit="seen".*denied.* 3\n/);
  assert.doesNotMatch(tidegate.metrics(), /bob/);
});
