// Fills one limiter with keys, and prints its bytes a key or its slowest call in milliseconds.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { Limiter } from "tidegate";
import { finish, readKeys, settings } from "./method.mjs";
import { stores } from "./stores.mjs";

const keys = readKeys(settings.keys);
const create = (name) => stores[name]({ rule: settings.rule, limit: 100, windowMs: 3_600_000 });

async function residentAfter(decide) {
  for (let index = 0; index < keys.count; index++) await decide([keys.at(index)]);
  // Pages go back to the system in the background, a moment after a collection.
  for (let round = 0; round < 3; round++) await setTimeout(200, globalThis.gc());
  return process.memoryUsage.rss();
}

async function size() {
  // A first pass grows the young generation, which is no part of a key's cost.
  const before = await residentAfter(() => 0);
  // Global, so that it is not collected before the reading.
  globalThis.decide = create(settings.name);
  return ((await residentAfter(globalThis.decide)) - before) / keys.count;
}

function longestOf(call) {
  let longest = 0;
  for (let index = 0; index < keys.count; index++) {
    const key = keys.at(index);
    const start = performance.now();
    call(key, index);
    longest = Math.max(longest, performance.now() - start);
  }
  return longest;
}

function slowest() {
  if (settings.name !== "ours") {
    // The peers drop keys on a timer, outside any call, and are not charged for that.
    const decide = create(settings.name);
    return longestOf((key) => decide([key]));
  }
  const limiter = new Limiter(settings.rule);
  const growing = longestOf((key) => limiter.allow(key));
  // Time is handed in, so as not to wait for it: a quarter of an hour of steady traffic.
  const [now, step] = [Date.now(), 900_000 / keys.count];
  const expiring = longestOf((_, index) => limiter.allow("steady", now + index * step));
  assert.equal(limiter.stats().keys, 1, "the keys did not expire");
  return Math.max(growing, expiring);
}

finish(await { size, slowest }[settings.measure]());
