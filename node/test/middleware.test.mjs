// What holds in every framework, and cannot be seen by tests/http from outside one running app.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { setLogger } from "tidegate";
import { FRAMEWORKS, serve } from "./support/frameworks.mjs";
import { until } from "./support/run.mjs";
import { freePort } from "./support/stores.mjs";

const HERE = "127.0.0.1";
const warnings = [];
setLogger({ warn: (line) => warnings.push(line) });

for (const [framework, { rateLimit, build }] of Object.entries(FRAMEWORKS)) {
  async function start(
    t,
    everywhere,
    routes = { "/": [] },
    handle = async (decision) => ({ ...decision }),
  ) {
    return serve(t, await build(everywhere, Object.entries(routes), handle));
  }

  describe(framework, () => {
    test("separate middleware share a budget only if they share a name", async (t) => {
      const named = () => [rateLimit({ rule: "1/hour", name: "login" })];
      const unnamed = () => [rateLimit("1/hour")];
      const app = await start(t, [], {
        "/a": named(),
        "/b": named(),
        "/c": unnamed(),
        "/d": unnamed(),
      });
      assert.deepEqual(await app.statuses("/a", "/b", "/c", "/d", "/d"), [200, 429, 200, 200, 429]);
    });

    test("two apps from one factory share nothing", async (t) => {
      const factory = () =>
        start(t, [rateLimit("2/hour")], { "/": [rateLimit({ rule: "1/hour", name: "n" })] });
      for (const app of [await factory(), await factory()]) {
        assert.deepEqual(await app.statuses("/", "/"), [200, 429]);
      }
    });

    test("a gate peeks, resets, counts and clears, also for the middleware that it made", async (t) => {
      const gate = rateLimit({ limits: ["100/hour"] });
      const app = await start(t, [gate], { "/": [gate.limit({ rule: "1/hour", name: "login" })] });
      assert.equal(gate.peek("login", HERE).remaining, 1);
      assert.deepEqual(await app.statuses("/", "/"), [200, 429]);
      assert.equal((await gate.peekAsync("login", HERE)).allowed, false);
      assert.deepEqual(gate.topDenied(), [{ limit: "login", key: HERE, count: 1 }]);
      assert.deepEqual([gate.stats().allowed, gate.stats().denied], [3, 1]);
      gate.reset("login", HERE);
      assert.deepEqual(await app.statuses("/", "/"), [200, 429]);
      gate.clear();
      assert.deepEqual(await app.statuses("/"), [200]);
      assert.throws(() => gate.peek("logn", HERE), { code: "unknown_limit" });
    });

    test("the clock drives the decision and its headers", async (t) => {
      let now = 1_000_000;
      const app = await start(t, [rateLimit({ rule: "1/minute", clock: () => now })]);
      const expected = {
        limit: 1,
        remaining: 0,
        retryAfterMs: 0,
        resetAfterMs: 60_000,
        delayMs: 0,
      };
      assert.deepEqual(JSON.parse((await app.get()).text), {
        allowed: true,
        ...expected,
        degraded: false,
      });
      now += 37_000;
      const { status, headers, text } = await app.get();
      const names = ["retry-after", "x-ratelimit-reset", "cache-control", "content-type"];
      assert.deepEqual(
        [status, ...names.map((name) => headers.get(name))],
        [429, "23", "1060", "no-store", "application/json"],
      );
      assert.equal(JSON.parse(text).retry_after, 23);
    });

    test("a middleware that a request meets twice charges it once", async (t) => {
      for (const options of [{}, { path: "/" }, { key: async () => "user" }]) {
        const limit = rateLimit({ rule: "2/hour", ...options });
        const app = await start(t, [limit], { "/": [limit] });
        assert.deepEqual(await app.statuses("/", "/", "/"), [200, 200, 429]);
      }
    });

    test("a disabled gate calls no function and limits nothing, and settling still works", async (t) => {
      const gate = rateLimit({
        enabled: false,
        limits: [{ rule: "0/s", name: "tokens", key: assert.fail }],
      });
      const app = await start(t, [gate], undefined, async (decision) => [
        decision.settle("tokens", 5),
      ]);
      const { status, headers } = await app.get();
      assert.deepEqual([status, headers.get("ratelimit-limit")], [200, null]);
    });

    test("a handler settles a limit once, by a name that exists", async (t) => {
      const gate = rateLimit({ rule: "100/hour", name: "tokens", cost: 40, shadow: true });
      const app = await start(t, [gate], { "/": [rateLimit("5/s")] }, async (decision) => {
        await assert.rejects(decision.settleAsync("token", 1), { code: "unknown_limit" });
        decision.settle("tokens", 10);
        assert.throws(() => decision.settle("tokens", 0), { code: "invalid_settlement" });
        return {};
      });
      assert.deepEqual(await app.statuses("/"), [200]);
      assert.equal(gate.peek("tokens", HERE).remaining, 90);
    });

    test("whatever a function throws or wrongly returns, the handler is not reached", async (t) => {
      const throwing = (value) => () => {
        throw value;
      };
      const limits = [
        { key: throwing(undefined) },
        { key: throwing("route") },
        { key: () => Promise.reject(null) },
        { key: () => ({ id: 1 }) },
        { rule: () => undefined },
        { rule: () => "often" },
        { cost: async () => NaN },
        { cost: () => "3" },
      ];
      const routes = limits.map((limit, n) => [`/${n}`, [rateLimit({ rule: "5/s", ...limit })]]);
      const app = await start(t, [], Object.fromEntries(routes));
      assert.deepEqual(
        await app.statuses(...routes.map(([path]) => path)),
        limits.map(() => 500),
      );
    });

    test("a handler's error still has the headers", async (t) => {
      const app = await start(t, [rateLimit("5/hour")], undefined, () =>
        Promise.reject(new Error()),
      );
      const { status, headers } = await app.get();
      assert.deepEqual([status, headers.get("ratelimit-remaining")], [500, "4"]);
    });

    test("a skipped limit calls none of its other functions", async (t) => {
      const limit = {
        rule: assert.fail,
        key: assert.fail,
        cost: assert.fail,
        skip: async () => true,
      };
      assert.deepEqual(await (await start(t, [rateLimit(limit)])).statuses("/"), [200]);
    });

    test("key and cost are not called when rule returns null", async (t) => {
      for (const rule of [() => null, async () => null]) {
        const app = await start(t, [rateLimit({ rule, key: assert.fail, cost: assert.fail })]);
        assert.deepEqual(await app.statuses("/"), [200]);
      }
    });

    test("a repeated middleware charges once when its state has no snapshot", async (t) => {
      const manyLimits = Array.from({ length: 40 }, (_, index) => `${41 - index}/hour`);
      for (const options of [
        { limits: [{ rule: "2/hour", name: "reserved" }] },
        { limits: ["2/hour"], headers: ["draft-10"] },
        { limits: manyLimits },
      ]) {
        const [first, limit] = [rateLimit("9/hour"), rateLimit(options)];
        const app = await start(t, [first, limit], { "/": [first, limit] });
        assert.deepEqual(await app.statuses("/", "/", "/"), [200, 200, 429]);
        assert.equal(first.stats().allowed, 3);
      }
    });

    test("joined limits keep the strictest onStoreError", async (t) => {
      const store = `redis://${HERE}:${await freePort()}`;
      for (const policies of [
        ["allow", "deny"],
        ["deny", "allow"],
      ]) {
        const limits = policies.map((onStoreError) => ({
          rule: "5/hour",
          name: "joined",
          onStoreError,
        }));
        const app = await start(t, [rateLimit({ name: "shop", store, limits })]);
        assert.deepEqual(await app.statuses("/"), [503]);
      }
    });

    test("an onDenied that only watches leaves the default denial, and one that throws is an error", async (t) => {
      const seen = [];
      const watching = rateLimit({
        rule: "0/s",
        onDenied: async (...given) => void seen.push(given.at(-1).allowed),
      });
      const failing = rateLimit({ rule: "0/s", onDenied: () => Promise.reject(undefined) });
      const app = await start(t, [], { "/": [watching], "/failing": [failing] });
      assert.equal(JSON.parse((await app.get()).text).error, "rate_limited");
      assert.deepEqual(seen, [false]);
      assert.notEqual((await app.get("/failing")).status, 200);
    });

    test("the decision names its tightest limit, over all the middleware", async (t) => {
      const names = [];
      const onDenied = (...given) => void names.push(given.at(-1).name);
      const limits = [
        { rule: "9/hour", name: "wide" },
        { rule: "3/hour", name: "site" },
      ];
      const routes = { "/loose": [rateLimit("5/hour")], "/tight": [rateLimit("1/hour")] };
      const app = await start(t, [rateLimit({ limits, onDenied })], routes, async ({ name }) => [
        names.push(name),
      ]);
      assert.deepEqual(
        await app.statuses("/tight", "/loose", "/loose", "/loose"),
        [200, 200, 200, 429],
      );
      assert.deepEqual(names, [undefined, "site", "site", "site"]);
    });

    test("a countWhen that throws is logged, and the request stays charged", async (t) => {
      const countWhen = () => assert.fail(`no verdict in ${framework}`);
      const app = await start(t, [rateLimit({ rule: "1/hour", countWhen })]);
      await app.get();
      await until(() => warnings.some((line) => line.includes(`no verdict in ${framework}`)));
      assert.deepEqual(await app.statuses("/"), [429]);
    });

    test("with Redis down the app starts and limits, or under deny answers a bare 503", async (t) => {
      const site = {
        name: "shop",
        store: `redis://${HERE}:${await freePort()}`,
        limits: ["1/hour"],
      };
      const routes = {
        "/": [rateLimit(site)],
        "/paid": [rateLimit({ ...site, onStoreError: "deny" })],
      };
      const app = await start(t, [rateLimit("100/hour")], routes);
      assert.deepEqual(await app.statuses("/", "/"), [200, 429]);
      const { status, headers } = await app.get("/paid");
      assert.deepEqual([status, headers.get("ratelimit-limit")], [503, null]);
      assert.throws(() => routes["/"][0].clear(), { code: "needs_async" });
    });

    test("a denial refunds earlier limits, except app-wide ones by address", async (t) => {
      for (const [options, isAppWide, expected] of [
        [{}, true, [429, 429]],
        [{ key: "global" }, true, [200, 200]],
        [{ key: "global", name: "reserved" }, true, [200, 200]],
        [{}, false, [200, 200]],
      ]) {
        const first = [rateLimit({ rule: "3/hour", ...options })];
        const [everywhere, own] = isAppWide ? [first, []] : [[], first];
        const strict = [...own, rateLimit("9/hour"), rateLimit("1/day")];
        const app = await start(t, everywhere, { "/strict": strict, "/": own });
        assert.deepEqual(await app.statuses("/strict", "/strict", "/strict"), [200, 429, 429]);
        assert.deepEqual(await app.statuses("/", "/", "/"), [...expected, 429]);
      }
    });

    test("perRoute gives each route pattern a budget, and unmatched paths one", async (t) => {
      const gate = rateLimit({ rule: "1/hour", name: "each", perRoute: true });
      const app = await start(t, [gate], { "/a/:id": [], "/b": [] });
      const statuses = await app.statuses("/a/1", "/a/2", "/b", "/x", "/y");
      assert.deepEqual(statuses, [200, 429, 200, 404, 429]);
      assert.equal(gate.peek("each", `/a/:id ${HERE}`).remaining, 0);
    });

    test("a mistake fails at start-up, naming it", () => {
      for (const [given, message] of [
        [[], /options undefined/],
        [["5/mintue"], /mintue/],
        [["5/s", { key: "global" }], /one argument/],
        [[{}], /rule undefined/],
        [[{ windowMs: 1000, max: 5 }], /"windowMs"/],
        [[{ limits: [{ rule: "5/s", count_when() {} }] }], /write countWhen/],
        [[{ limits: [{ rule: "5/s", store: "auto" }] }], /"store"/],
        [[{ limits: ["5/s"], key: "global" }], /key cannot stand beside limits/],
        [[{ limits: ["5/s"], rule: "6/s" }], /rule cannot stand beside limits/],
        [[{ limits: ["5/s", undefined] }], /undefined/],
        [[{ rule: "5/s", key: "user" }], /"user"/],
        [[{ rule: "5/s", methods: ["PSOT"] }], /PSOT/],
        [[{ rule: "5/s", path: [] }], /not empty/],
        [[{ rule: "5/s", path: /login/ }], /invalid path/],
        [[{ rule: "5/s", trustedProxies: true }], /trustedProxies true/],
        [[{ rule: "5/s", trustedProxies: -1 }], /trustedProxies.*-1/],
        [
          [{ rule: "5/s", clientAddressHeader: "X-Real-IP" }],
          /clientAddressHeader.*trustedProxies/,
        ],
        [[{ rule: "5/s", enabled: "false" }], /true or false/],
        [[{ rule: "5/mintue", enabled: false }], /mintue/],
        [[{ rule: "5/s", store: `redis://${HERE}` }], /needs a name/],
      ]) {
        assert.throws(() => rateLimit(...given), { code: /^invalid_/, message });
      }
    });
  });
}
