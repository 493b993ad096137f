// Many calls in flight on one Redis.
import assert from "node:assert/strict";
import { Limiter } from "tidegate";
import { alternate, finish, settings, timed } from "./method.mjs";
import { RateLimiterRedis, Redis } from "./peers/index.mjs";

const { url, rule, limit, inFlight, calls } = settings;

const timer = (decide) => () => {
  let left = calls;
  async function caller() {
    while (left-- > 0) await decide(`user:${Math.floor(Math.random() * 10_000)}`);
  }
  return timed(calls, () => Promise.all(Array.from({ length: inFlight }, caller)));
};

function peer(enableAutoPipelining) {
  const storeClient = new Redis(url, { enableAutoPipelining });
  const limiter = new RateLimiterRedis({ storeClient, points: limit, duration: 3600 });
  // A denial rejects, and so ends the run.
  return timer((key) => limiter.consume(key));
}

const ours = new Limiter(rule, {
  name: `node ${rule}`,
  store: url,
  onStoreError: "raise",
  timeoutMs: 10_000,
});

finish(
  await alternate({
    ours: timer(async (key) => assert.ok((await ours.allowAsync(key)).allowed)),
    peer: peer(false),
    "pipelined peer": peer(true),
  }),
);
