import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { Worker } from "node:worker_threads";
import { keyId, Limiter, setLogger } from "tidegate";
import { ROOT, runAlone, until } from "./support/run.mjs";
import { segment, uniqueName } from "./support/stores.mjs";

test("making and dropping 100,000 limiters leaks nothing", async () => {
  const { stdout } = await runAlone(async () => {
    const { Limiter, metrics } = await import("tidegate");
    const { setImmediate: turn } = await import("node:timers/promises");
    async function wave() {
      for (let made = 0; made < 20_000; made++) {
        new Limiter("5/minute").hit("key");
        if (made % 100 === 0) await turn();
      }
      for (let round = 0; round < 3; round++) await turn(globalThis.gc());
      return process.memoryUsage.rss();
    }
    const sizes = [await wave(), await wave(), await wave(), await wave(), await wave()];
    console.log(JSON.stringify({ grown: sizes[4] - sizes[1], listed: metrics() }));
  });
  const { grown, listed } = JSON.parse(stdout);
  assert.doesNotMatch(listed, /5\/minute/);
  assert.ok(grown < 16 * 2 ** 20, `grew by ${grown} bytes`);
});

async function admittedByWorkers(options) {
  const source = `const { parentPort, workerData } = require("node:worker_threads");
    const limiter = new (require(${JSON.stringify(ROOT)}).Limiter)("100/hour", workerData);
    parentPort.postMessage(Array.from({ length: 500 }).filter(() => limiter.isAllowed("key")).length);`;
  const workers = [1, 2, 3].map(() => new Worker(source, { eval: true, workerData: options }));
  const counts = await Promise.all(workers.map((worker) => once(worker, "message")));
  return counts.reduce((sum, [count]) => sum + count, 0);
}

const store = segment();

test("worker threads share a limit only through an explicit shm://", async () => {
  assert.equal(await admittedByWorkers({ name: uniqueName() }), 300);
  assert.equal(await admittedByWorkers({ name: uniqueName(), store, timeoutMs: 30_000 }), 100);
});

test("two instances of the package in one thread keep their own results", async () => {
  await runAlone(async () => {
    const { default: assert } = await import("node:assert/strict");
    const require = (await import("node:module")).createRequire(`${process.cwd()}/`);
    const instances = [3, 7].map((limit) => {
      const { Limiter } = require("tidegate");
      // Test runners reset the module registry, but cannot unload an addon.
      for (const path of Object.keys(require.cache)) {
        if (path.endsWith(".js")) delete require.cache[path];
      }
      return { limit, limiter: new Limiter(`${limit}/hour`), Limiter };
    });
    assert.notEqual(instances[0].Limiter, instances[1].Limiter);
    for (const { limit, limiter } of instances) {
      assert.equal(limiter.hit("key").remaining, limit - 1);
      assert.equal((await limiter.acquire("key")).remaining, limit - 2);
    }
  });
});

test("terminating a worker thread with pending tasks leaves the process running", async () => {
  const source = `const { parentPort } = require("node:worker_threads");
    const limiter = new (require(${JSON.stringify(ROOT)}).Limiter)("1/hour");
    for (let call = 0; call < 10; call++) limiter.acquire("key");
    setImmediate(() => parentPort.postMessage("waiting"));`;
  for (let round = 0; round < 3; round++) {
    const worker = new Worker(source, { eval: true });
    await once(worker, "message");
    assert.equal(await worker.terminate(), 1);
  }
  assert.equal(new Limiter("1/hour").isAllowed("key"), true);
});

test("keys around the stack buffer's length stay distinct", () => {
  const limiter = new Limiter("1/hour");
  for (let length = 500; length < 520; length++) {
    for (const suffix of ["a", "b", "😀", "😁", "\ud800", "\ud801", "\ufffd", "\0"]) {
      assert.equal(limiter.isAllowed("k".repeat(length) + suffix), true, `${length} ${suffix}`);
    }
  }
});

test("a warning reaches standard error, even if the process exits at once", async () => {
  const { stderr } = await runAlone(async () => {
    const { Limiter } = await import("tidegate");
    const limiter = new Limiter("5/hour", { maxKeys: 10 });
    limiter.hit("denied", { cost: 6 });
    for (let key = 0; key < 5000; key++) limiter.allow(key);
    process.exit();
  });
  assert.match(stderr, /^tidegate: .*maxKeys.*\n$/);
});

test("a logger with info hears of a denial by the key's digest, and not of each one", async (t) => {
  const lines = [];
  setLogger({ info: (line) => lines.push(line), warn() {} });
  t.after(() => setLogger(null));
  const limiter = new Limiter("1/hour", { name: "noisy" });
  for (let call = 0; call < 1000; call++) limiter.allow("secret\nkey");
  const denials = () =>
    lines.filter((line) => line.includes(`"noisy" denied key ${keyId("secret\nkey")}`));
  await until(() => denials().length > 0);
  assert.ok(denials().length < 100);
  assert.doesNotMatch(lines.join(), /secret/);
});
