// The values that are keys, in limiters and in key functions.
import assert from "node:assert/strict";
import { test } from "node:test";
import { keyId, Limiter } from "tidegate";
import { FRAMEWORKS, serve } from "./support/frameworks.mjs";

class ObjectId {
  constructor(hex) {
    this.hex = hex;
  }
  toString() {
    return this.hex;
  }
}

class User {
  toString() {
    return "User";
  }
}

/** The keys of one row are equal, and differ from those of every other. */
const ROWS = [
  ["user", Buffer.from("user"), new TextEncoder().encode("user").buffer],
  [Uint8Array.of(0xff), Uint8Array.of(1, 0xff).subarray(1)],
  [Uint8Array.of(0xfe), Buffer.of(0xfe)],
  [new ObjectId("65a1"), "65a1"],
  [["a", 1], [Buffer.from("a"), "1"], '["a","1"]'],
  [["a,1"], [new ObjectId("a,1")]],
  [
    ["a", null],
    ["a", undefined],
  ],
  [
    ["a", "null"],
    ["a", "null"],
  ],
  [
    [["a"], 1],
    [["a"], 1n],
  ],
];

const cyclic = [];
cyclic.push(cyclic);
const NOT_KEYS = [{}, new User(), new Map(), Object.create(null), () => {}, [], [{}], cyclic, true];

test("a limiter takes bytes, ids and arrays", async () => {
  const limiter = new Limiter("1/hour");
  for (const [first, ...others] of ROWS) {
    assert.equal(limiter.isAllowed(first), true);
    for (const key of others) {
      assert.deepEqual([limiter.hit(key).allowed, keyId(key)], [false, keyId(first)]);
    }
    await limiter.resetAsync(others[0]);
    assert.equal((await limiter.acquire(first, { timeoutMs: 0 })).allowed, true);
  }
  for (const key of NOT_KEYS) assert.throws(() => limiter.hit(key), { code: "invalid_type" });
});

test("a key function takes the same", async (t) => {
  const { rateLimit, build } = FRAMEWORKS["Express 5"];
  const keys = [...ROWS.flat(), ...NOT_KEYS];
  const gate = rateLimit({ rule: "1/hour", name: "user", key: () => keys.shift() });
  const app = await serve(
    t,
    build([gate], [["/", []]], async () => ({})),
  );
  assert.deepEqual(await app.statuses(...keys.map(() => "/")), [
    ...ROWS.flatMap((row) => row.map((_, index) => (index === 0 ? 200 : 429))),
    ...NOT_KEYS.map(() => 500),
  ]);
  for (const [key] of ROWS) assert.equal(gate.peek("user", key).remaining, 0);
});
