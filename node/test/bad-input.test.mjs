import assert from "node:assert/strict";
import { test } from "node:test";
import { FixedWindow, Limiter, SlidingLog, setLogger, TokenBucket } from "tidegate";

const YEAR = 365 * 86_400_000;
const withOptions = (options) => () => new Limiter("5/s", options);
const rules = (count) => Array.from({ length: count }, (_, n) => `5/${n + 1}s`).join(";");

const CONSTRUCTIONS = [
  [() => new Limiter(), TypeError, "invalid_type", /rule undefined/],
  [() => new Limiter(5, 60_000), TypeError, "invalid_type", /rule 5/],
  [() => new Limiter(rules(17)), RangeError, "invalid_rule", /16/],
  [() => new Limiter(`5/s${" ".repeat(5000)}`), RangeError, "invalid_rule", /4 KiB/],
  [() => new Limiter("5/day calendar Mars/Olympus"), RangeError, "invalid_rule", /Mars\/Olympus/],
  [() => new FixedWindow(-1, 1000), RangeError, "invalid_count", /limit -1/],
  [() => new FixedWindow(1.5, 1000), RangeError, "invalid_count", /limit 1.5/],
  [() => new FixedWindow(NaN, 1000), RangeError, "invalid_count", /limit NaN/],
  [() => new FixedWindow(1e12 + 1, 1000), RangeError, "invalid_count", /10\^12/],
  [() => new FixedWindow("5", 1000), TypeError, "invalid_type", /limit '5'/],
  [() => new SlidingLog(5), TypeError, "invalid_type", /window undefined/],
  [() => new SlidingLog(5, 0.5), RangeError, "invalid_duration", /1 ms to 10 years/],
  [() => new SlidingLog(5, 11 * YEAR), RangeError, "invalid_duration", /1 ms to 10 years/],
  [() => new SlidingLog(5, NaN), RangeError, "invalid_duration", /window NaN/],
  [() => new TokenBucket(5, 0), RangeError, /^invalid_/, /rate/],
  [() => new TokenBucket(5, Infinity), RangeError, /^invalid_/, /rate/],
  [() => new TokenBucket(5, "fast"), RangeError, /^invalid_/, /fast/],
  [withOptions(null), TypeError, "invalid_type", /options null/],
  [withOptions({ max_keys: 5 }), TypeError, "invalid_option", /"max_keys": write maxKeys/],
  [withOptions({ timeout: 5 }), TypeError, "invalid_option", /"timeout": write timeoutMs/],
  [withOptions({ windowMs: 5 }), TypeError, "invalid_option", /"windowMs": the options are name/],
  [withOptions({ maxMemory: "lots" }), RangeError, "invalid_option", /maxMemory "lots"/],
  [withOptions({ maxKeys: 0 }), RangeError, "invalid_option", /maxKeys 0/],
  [
    withOptions({ onStoreError: "max_keys" }),
    RangeError,
    "invalid_option",
    /onStoreError "max_keys"/,
  ],
  [withOptions({ ban: "a while" }), RangeError, "invalid_duration", /a while/],
  [withOptions({ ban: "1h", banMs: 5 }), TypeError, "invalid_option", /only one/],
  [withOptions({ clock: "fake" }), TypeError, "invalid_type", /clock 'fake'/],
  [withOptions({ store: "redis://127.0.0.1" }), RangeError, "invalid_option", /needs a name/],
  [withOptions({ name: "n", store: "mysql://db" }), RangeError, "invalid_store", /mysql/],
];

for (const [construct, type, code, message] of CONSTRUCTIONS) {
  test(`construction is refused with ${message}: ${construct.toString().slice(6)}`, () => {
    assert.throws(construct, { name: type.name, code, message });
  });
}

const CALLS = [
  [[undefined], "invalid_type", /key undefined/],
  [[{ id: 1 }], "invalid_type", /key \[Object\]/],
  [[1.5], "invalid_type", /key 1.5/],
  [[2 ** 53], "invalid_type", /safe integer/],
  [["key", -1], "invalid_now", /now -1/],
  [["key", NaN], "invalid_now", /now NaN/],
  [["key", Date.now() * 1000], "invalid_now", /wrong unit/],
  [["key", new Date()], "invalid_type", /number of milliseconds/],
  [["key", null], "invalid_type", /now null/],
  [["key", 0, -1], "invalid_count", /cost -1/],
  [["key", 0, 0.5], "invalid_count", /cost 0.5/],
  [["key", 0, NaN], "invalid_count", /cost NaN/],
  [["key", 0, 1e13], "invalid_count", /10\^12/],
  [["key", 0, "2"], "invalid_type", /cost '2'/],
];

for (const [[key, now, cost], code, message] of CALLS) {
  test(`a call is refused with ${message}, and changes nothing`, async () => {
    const limiter = new Limiter("5/s");
    assert.throws(() => limiter.allow(key, now, cost), { code, message });
    assert.throws(() => limiter.hit(key, { now, cost }), { code, message });
    await assert.rejects(limiter.isAllowedAsync(key, now, cost), { code, message });
    await assert.rejects(limiter.peekAsync(key, { now, cost }), { code, message });
    const { keys, allowed, denied } = limiter.stats();
    assert.deepEqual([keys, allowed, denied], [0, 0, 0]);
  });
}

test("arguments in another verb's form are refused, not ignored", async () => {
  const limiter = new Limiter("5/s");
  assert.throws(() => limiter.hit("key", 3), /such as \{ cost: 3 \}/);
  assert.throws(() => limiter.allow("key", { cost: 3 }), /invalid now/);
  assert.throws(() => limiter.hit("key", { points: 3 }), /unknown option "points"/);
  assert.throws(() => limiter.settle("key", limiter.hit("key")), /cost undefined/);
  await assert.rejects(limiter.acquire("key", { timeout: 5 }), /write timeoutMs/);
  await assert.rejects(limiter.acquire("key", { timeoutMs: -1 }), /timeoutMs -1/);
  await assert.rejects(limiter.acquire("key", { cost: -1 }), /cost -1/);
  assert.throws(() => setLogger(console.log), /warn method/);
});

test("a clock that gives no number is an error, not the real time", () => {
  const limiter = new Limiter("5/s", { clock() {} });
  assert.throws(() => limiter.allow("key"), /time from the clock undefined/);
});

test("a misplaced store URL does not show its password", () => {
  const url = "redis://user:hunter2@127.0.0.1";
  for (const options of [url, { name: "n", store: new URL(url) }]) {
    assert.throws(withOptions(options), (error) => !error.message.includes("hunter2"));
  }
});
