// Which limits with no name are the same limit, in one process and across processes.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import express5 from "express";
import express4 from "express4";
import { FRAMEWORKS, serve } from "./support/frameworks.mjs";
import { runAlone } from "./support/run.mjs";
import { redisServer, uniqueName } from "./support/stores.mjs";

const redis = redisServer();
const createSite = () => ({ name: uniqueName(), store: redis.url, timeoutMs: 30_000 });
const handle = async () => ({});
const sendOk = (_, res) => res.end();

/** Runs an app for each framework. `rules` has each route's rule, or else its middleware's label. */
async function runWorker(sites, rules, paths) {
  const { FRAMEWORKS, serve } = await import("./node/test/support/frameworks.mjs");
  const statuses = {};
  for (const [name, { rateLimit, build }] of Object.entries(FRAMEWORKS)) {
    const createLimit = (rule) => rateLimit({ ...sites[name], limits: [rule] });
    const shared = createLimit("2/day");
    const routes = Object.entries(rules).map(([path, rule]) => [
      path,
      [rule === "shared" ? shared : createLimit(rule)],
    ]);
    const app = await serve({ after() {} }, await build([], routes, async () => ({})));
    statuses[name] = await app.statuses(...paths);
  }
  console.log(JSON.stringify(statuses));
  process.exit();
}

test("workers agree despite a helper, an extra route, and the order of routes and requests", async () => {
  const names = Object.keys(FRAMEWORKS);
  const sites = Object.fromEntries(names.map((name) => [name, createSite()]));
  const rules = { "/login": "1/hour", "/signup": "1/hour", "/a": "shared", "/b": "shared" };
  const reversed = Object.fromEntries(Object.entries(rules).reverse());
  for (const [workerRules, paths, expected] of [
    [{ "/admin": "1/hour", ...rules }, ["/admin", "/login", "/a"], [200, 200, 200]],
    [reversed, ["/b", "/b", "/signup", "/login"], [200, 429, 200, 429]],
  ]) {
    const { stdout } = await runAlone(runWorker, sites, workerRules, paths);
    assert.deepEqual(JSON.parse(stdout), Object.fromEntries(names.map((name) => [name, expected])));
  }
});

for (const [framework, { rateLimit, build, wrap }] of Object.entries(FRAMEWORKS)) {
  const start = async (t, everywhere, routes) =>
    serve(t, await build(everywhere, Object.entries(routes), handle));
  const listNames = (middleware) => middleware.topDenied().map(({ limit }) => limit);

  describe(framework, () => {
    test("a stored name has the route or the mount, and no file or line", async (t) => {
      const name = uniqueName();
      const gate = rateLimit({ name, limits: ["2/hour"] });
      const routes = { "/a/:id": [gate.limit("1/hour")], "/b": [gate.limit("1/hour")] };
      await (await start(t, [gate], routes)).statuses("/a/1", "/a/2", "/b");
      const suffixes = framework === "Hono" ? ["[1/hour]", "[2/hour]"] : ["#1", "#1"];
      assert.deepEqual(listNames(gate).sort(), [
        `${name}/GET /a/:id by ip ${suffixes[0]}`,
        `${name}/app by ip ${suffixes[1]}`,
      ]);
    });

    test("equal limits on one route count apart in memory, and need a name on Redis", async (t) => {
      const twins = [rateLimit("2/hour"), rateLimit("2/hour")];
      const app = await start(t, [], { "/": twins });
      assert.deepEqual(await app.statuses("/", "/", "/"), [200, 200, 429]);
      const options = { ...createSite(), limits: ["2/hour"] };
      const remote = await start(t, [], { "/": [rateLimit(options), rateLimit(options)] });
      assert.deepEqual(await remote.statuses("/"), [500]);
    });

    test("a limit declared for each request is one limit, with each request's callbacks", async (t) => {
      for (const site of [{ name: uniqueName() }, createSite()]) {
        const users = ["ann", "bob", "ann", "ann", "bob", "ann"];
        let latest;
        const declare = wrap(() => {
          const user = users.shift();
          latest = rateLimit({ ...site, limits: [{ rule: "2/hour", key: () => user }] });
          return latest;
        });
        const app = await start(t, [], { "/": [declare], "/other": [declare] });
        const statuses = await app.statuses("/", "/", "/", "/", "/", "/other");
        assert.deepEqual(statuses, [200, 200, 200, 429, 200, 200]);
        assert.deepEqual([latest.stats().allowed, latest.stats().denied], [5, 1]);
      }
    });

    test("wrapped middleware from one helper count apart", async (t) => {
      const site = createSite();
      const createWrapped = () => {
        const middleware = rateLimit({ ...site, limits: ["1/hour"] });
        return [wrap(() => middleware)];
      };
      const app = await start(t, [], { "/a": createWrapped(), "/b": createWrapped() });
      assert.deepEqual(await app.statuses("/a", "/b", "/a", "/b"), [200, 200, 429, 429]);
    });
  });
}

test("in Hono on Redis, a middleware with a twin needs a name to be on two routes", async (t) => {
  const { rateLimit, build } = FRAMEWORKS.Hono;
  const options = { ...createSite(), limits: ["5/hour"] };
  const [shared, twin] = [rateLimit(options), rateLimit(options)];
  const routes = Object.entries({ "/a": [shared], "/b": [shared], "/c": [twin] });
  const app = await serve(t, build([], routes, handle));
  assert.deepEqual(await app.statuses("/a", "/c", "/b"), [200, 200, 500]);
});

test("in Fastify, limits that need a name fail at start-up", async () => {
  const { rateLimit, build } = FRAMEWORKS.Fastify;
  const options = { ...createSite(), limits: ["5/hour"] };
  await assert.rejects(build([rateLimit(options), rateLimit(options)], [], handle), /a name/);
});

/** Express 5.0 to 5.2 keep no mount patterns. */
function deleteRawPaths({ stack = [] }) {
  for (const layer of stack) {
    delete layer.rawPath;
    deleteRawPaths(layer.handle);
  }
}

for (const [version, express, expected] of [
  ["4", express4, ["GET /orgs/:org/x by ip #1", "GET /users/x by ip #1"]],
  ["5", express5, ["GET /orgs/:org/x by ip #1", "GET /users/x by ip #1"]],
  ["5.0", express5, ["GET /orgs/*/x by ip [0/hour]", "GET /users/x by ip [0/hour]"]],
]) {
  test(`in Express ${version}, a stored name has the patterns of routers and mounted apps`, async (t) => {
    const name = uniqueName();
    const gate = FRAMEWORKS["Express 5"].rateLimit({ name, limits: [] });
    const createRouter = () => express.Router().get("/x", gate.limit("0/hour"), sendOk);
    const app = express().use("/orgs/:org", createRouter()).use("/users", createRouter());
    app.use("/shop/:id", express().use(gate.limit("0/hour")));
    if (version === "5.0") deleteRawPaths(app.router);
    await (await serve(t, createServer(app))).statuses("/shop/1", "/ORGS/orgs/x", "/Users/x");
    assert.deepEqual(
      gate
        .topDenied()
        .map(({ limit }) => limit.slice(name.length + 1))
        .sort(),
      [...expected, "app /shop/:id by ip #1"],
    );
  });
}

test("a declaration for each request retains no memory", async () => {
  const { stdout } = await runAlone(async () => {
    const { rateLimit } = await import("tidegate/express");
    const { metrics } = await import("tidegate");
    const gate = rateLimit({ limits: [] });
    const [app, res] = [{}, { setHeader() {} }];
    const measureGrowth = async () => {
      const before = process.memoryUsage();
      for (let index = 0; index < 1000; index++) {
        for (const limit of [rateLimit("1000000/hour"), gate.limit("1000000/day")]) {
          limit({ app, ip: "192.0.2.1", headers: {} }, res, () => {});
        }
      }
      for (let pass = 0; pass < 2; pass++)
        await new Promise((resolve) => setImmediate(resolve, gc()));
      const after = process.memoryUsage();
      return after.heapUsed - before.heapUsed;
    };
    await measureGrowth();
    console.log(JSON.stringify([await measureGrowth(), metrics().match(/limit=".*?"/g)]));
  });
  const [growth, labels] = JSON.parse(stdout);
  assert.ok(growth < 500_000, `${growth} bytes`);
  assert.equal(new Set(labels).size, 2);
});

test("the first request registers only its own route's limits", async () => {
  const { stdout } = await runAlone(async () => {
    const { FRAMEWORKS, serve } = await import("./node/test/support/frameworks.mjs");
    const { metrics } = await import("tidegate");
    const { rateLimit, build } = FRAMEWORKS["Express 5"];
    const routes = Array.from({ length: 500 }, (_, index) => [`/${index}`, [rateLimit("5/s")]]);
    await (
      await serve(
        { after() {} },
        build([], routes, async () => ({})),
      )
    ).get("/7");
    console.log([...new Set(metrics().match(/limit=".*?"/g))].join());
    process.exit();
  });
  assert.equal(stdout, 'limit="GET /7 by ip #1"\n');
});
