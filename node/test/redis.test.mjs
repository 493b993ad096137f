import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { inspect } from "node:util";
import { Limiter, StoreError, setLogger } from "tidegate";
import { runAlone, until } from "./support/run.mjs";
import { freePort, Redis, redisServer, uniqueName } from "./support/stores.mjs";

const warnings = [];
setLogger({ warn: (line) => warnings.push(line) });

const limiterOn = (store, options) =>
  new Limiter("2/hour", { name: uniqueName(), store, ...options });

async function ownServer(t, ...options) {
  const redis = await new Redis().start(...options);
  t.after(() => redis.stop());
  return redis;
}

describe("with Redis up", () => {
  const redis = redisServer();

  test("a verb that would block names its twin", () => {
    const limiter = limiterOn(redis.url);
    for (const verb of ["allow", "isAllowed", "hit", "peek", "settle", "reset"]) {
      const message = new RegExp(`await ${verb}Async`);
      assert.throws(() => limiter[verb]("key"), {
        name: "TypeError",
        code: "needs_async",
        message,
      });
    }
  });

  test("a closed limiter rejects with a StoreError", async () => {
    const limiter = limiterOn(redis.url);
    limiter.close();
    await assert.rejects(limiter.hitAsync("key"), { name: "StoreError", code: "store_closed" });
  });

  test("a pending call holds the process open, and an idle limiter does not", async () => {
    const { stdout } = await runAlone(
      async (store, name) => {
        const { Limiter } = await import("tidegate");
        globalThis.kept = new Limiter("2/hour", { name, store, timeoutMs: 30_000 });
        globalThis.kept.hitAsync("key").then((decision) => console.log(decision.remaining));
      },
      redis.url,
      uniqueName(),
    );
    assert.equal(stdout, "1\n");
  });

  test("worker threads that end with calls under way leave the process sound", async () => {
    const { stdout } = await runAlone(
      async (store, name) => {
        const { Worker } = await import("node:worker_threads");
        const { once } = await import("node:events");
        const options = { name, store, timeoutMs: 30_000 };
        const flood = `const { Limiter } = require("tidegate");
        const limiter = new Limiter("1000000/hour", ${JSON.stringify(options)});
        for (let key = 0; key < 64; key++) (async () => {
          for (let call = 0; call < 10_000; call++) {
            await limiter.hitAsync(key);
            if (call === 2) require("node:worker_threads").parentPort.postMessage("busy");
          }
        })();`;
        // Only the workers have loaded the library, so it is theirs to unload.
        for (let round = 0; round < 4; round++) {
          const workers = [1, 2].map(() => new Worker(flood, { eval: true, execArgv: [] }));
          await Promise.all(workers.map((worker) => once(worker, "message")));
          await Promise.all(workers.map((worker) => worker.terminate()));
        }
        const { Limiter } = await import("tidegate");
        console.log(
          (await new Limiter("1000000/hour", options).peekAsync(0)).remaining < 1_000_000,
        );
      },
      redis.url,
      uniqueName(),
    );
    assert.equal(stdout, "true\n");
  });
});

test("with Redis down, onStoreError decides", async () => {
  const store = `redis://127.0.0.1:${await freePort()}`;
  async function outcomes(onStoreError) {
    const limiter = limiterOn(store, { onStoreError });
    const decisions = [];
    for (let call = 0; call < 3; call++) decisions.push(await limiter.hitAsync("key"));
    assert.ok(decisions.every(({ degraded }) => degraded));
    return decisions.map(({ allowed }) => allowed);
  }
  assert.deepEqual(await outcomes(undefined), [true, true, false]);
  assert.deepEqual(await outcomes("allow"), [true, true, true]);
  assert.deepEqual(await outcomes("deny"), [false, false, false]);
  await assert.rejects(outcomes("raise"), StoreError);
  await until(() => warnings.some((line) => line.includes("onStoreError=deny")));
});

test("a frozen Redis blocks no event loop, and counting resumes when it thaws", async (t) => {
  const redis = await ownServer(t);
  const limiter = limiterOn(redis.url, { timeoutMs: 500 });
  const isShared = async () => !(await limiter.peekAsync("key")).degraded;
  await until(isShared);
  redis.process.kill("SIGSTOP");
  const [call, timer] = [
    limiter.hitAsync("key"),
    new Promise((resolve) => setImmediate(resolve, "ran")),
  ];
  assert.equal(await Promise.race([call, timer]), "ran");
  assert.equal((await call).degraded, true);
  redis.process.kill("SIGCONT");
  await until(isShared);
});

test("a wrong password is a StoreError that does not show it", async (t) => {
  const { port } = await ownServer(t, "--requirepass", "right");
  const limiter = limiterOn(`redis://:hunter2@127.0.0.1:${port}`, { timeoutMs: 30_000 });
  const error = await limiter.hitAsync("key").catch((error) => error);
  assert.ok(error instanceof StoreError);
  assert.equal(error.code, "store_refused");
  assert.doesNotMatch(inspect([error, limiter, warnings], { showHidden: true }), /hunter2/);
});
