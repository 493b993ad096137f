// What is particular to one framework.
import assert from "node:assert/strict";
import { createReadStream, readFile } from "node:fs";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";
import Router from "@koa/router";
import express from "express";
import Fastify from "fastify";
import { Hono } from "hono";
import Koa from "koa";
import { setLogger } from "tidegate";
import { FRAMEWORKS, serve } from "./support/frameworks.mjs";
import { runAlone } from "./support/run.mjs";
import { redisServer, uniqueName } from "./support/stores.mjs";

const warnings = [];
setLogger({ warn: (line) => warnings.push(line) });

/** The statuses of three requests whose client forges a new address in front of the proxy's entry. */
async function forging(app) {
  const statuses = [];
  for (const [forged, client] of [
    [1, 8],
    [2, 8],
    [2, 9],
  ]) {
    statuses.push(
      (await app.get("/", { "x-forwarded-for": `1.1.1.${forged}, 8.8.8.${client}` })).status,
    );
  }
  return statuses;
}

for (const name of ["Express 4", "Express 5", "Fastify", "Koa"]) {
  test(`in ${name}, a gate knows the named limit of a route that nobody has asked for`, async (t) => {
    const { rateLimit, build } = FRAMEWORKS[name];
    const [gate, login] = [rateLimit("9/hour"), () => rateLimit({ rule: "5/hour", name: "login" })];
    const [used, unused] = [login(), login()];
    const routes = [
      ["/", []],
      ["/used", [used]],
      ["/unused", [unused]],
    ];
    const app = await serve(t, await build([gate], routes, async () => ({})));
    await app.get("/");
    assert.equal(gate.peek("login", "127.0.0.1").remaining, 5);
    await app.get("/used");
    assert.equal(unused.peek("login", "127.0.0.1").remaining, 4);
  });
}

describe("on Redis", () => {
  const redis = redisServer();

  async function release(framework, options, isEdited) {
    const { FRAMEWORKS, serve } = await import("./node/test/support/frameworks.mjs");
    const { rateLimit, build } = FRAMEWORKS[framework];
    const everywhere = isEdited ? [rateLimit({ ...options, limits: ["9/hour"] })] : [];
    const routes = [];
    if (isEdited) routes.push(["/signup", [rateLimit(options)]]);
    if (isEdited) routes.push(["/login", [rateLimit(options)]]);
    else routes.push(["/login", [rateLimit(options)]]);
    const app = await serve({ after() {} }, await build(everywhere, routes, async () => ({})));
    console.log((await app.statuses(...routes.map(([path]) => path))).join());
    process.exit();
  }

  for (const name of ["Express 4", "Express 5", "Fastify", "Koa"]) {
    test(`in ${name}, a route keeps its counts when an edit moves it`, async () => {
      const options = {
        name: uniqueName(),
        store: redis.url,
        timeoutMs: 30_000,
        limits: ["1/hour"],
      };
      assert.equal((await runAlone(release, name, options, false)).stdout, "200\n");
      assert.equal((await runAlone(release, name, options, true)).stdout, "200,429\n");
    });
  }
});

describe("Express", () => {
  const { rateLimit } = FRAMEWORKS["Express 5"];
  const ok = (_, res) => res.json({});
  const redis = redisServer();

  test("the usual request goes on synchronously", async (t) => {
    const limit = rateLimit({ limits: ["5/s", { rule: "5/s", key: () => "user" }] });
    const app = express().get("/", (req, res) => {
      let passed = false;
      limit(req, res, () => {
        passed = true;
      });
      res.json(passed);
    });
    assert.equal((await (await serve(t, createServer(app))).get()).text, "true");
  });

  test("a response that has already begun is still limited", async (t) => {
    const app = express().use((_, res, next) => res.write("begun", next));
    app.use(rateLimit("1/hour"), (_, res) => res.end(" and handled"));
    const { get } = await serve(t, createServer(app));
    assert.deepEqual([(await get()).text, (await get()).text], ["begun and handled", "begun"]);
  });

  test("a path may be named from the router, the app or the outermost app", async (t) => {
    for (const path of ["/orders", "/api/orders", "/shop/api/orders"]) {
      const shop = express().use("/api", rateLimit({ rule: "1/hour", path }), ok);
      const app = await serve(t, createServer(express().use("/shop", shop)));
      const paths = ["/shop/api/orders", "/shop/api/orders", "/shop/api/users"];
      assert.deepEqual(await app.statuses(...paths), [200, 429, 200], path);
    }
  });

  test("perRoute follows routers, and a mounted app is one route from outside", async (t) => {
    const gate = rateLimit({ rule: "0/hour", perRoute: true });
    const router = express.Router().post("/:item", ok).get("/:id", ok);
    const app = express().use(gate).use("/orgs/:org", router).use("/shop", express());
    await (await serve(t, createServer(app))).statuses("/orgs/a/1", "/orgs/b/2", "/shop/x");
    assert.deepEqual(
      gate.topDenied().map(({ key }) => key),
      ["/orgs/:org/:id 127.0.0.1", "/shop/* 127.0.0.1"],
    );
  });

  test("a name beside a rule is the limit's on every store", async (t) => {
    for (const store of ["memory://", redis.url]) {
      const name = uniqueName();
      const [a, b] = [1, 2].map(() =>
        rateLimit({ name, store, timeoutMs: 30_000, rule: "1/hour" }),
      );
      const app = await serve(t, createServer(express().get("/a", a, ok).get("/b", b, ok)));
      assert.deepEqual(await app.statuses("/a", "/b"), [200, 429]);
      assert.equal((await b.peekAsync(name, "127.0.0.1")).remaining, 0);
    }
  });

  test("an application's name beside a rule is reported once", async (t) => {
    const name = uniqueName();
    const app = express().use(rateLimit({ name, limits: ["9/hour"] }));
    for (const path of ["/a", "/b"]) app.get(path, rateLimit({ name, rule: "1/hour" }), ok);
    await (await serve(t, createServer(app))).get("/a");
    assert.equal(warnings.filter((line) => line.includes(name)).length, 1);
  });

  test("onDenied may answer in a way that begins later", async (t) => {
    const page = fileURLToPath(import.meta.url);
    for (const onDenied of [
      (_, res) => res.render(page),
      (_, res) => res.sendFile(page, { dotfiles: "allow" }),
      (_, res) => createReadStream(page).pipe(res),
    ]) {
      const app = express().engine("mjs", (file, _, done) => readFile(file, "utf8", done));
      app.use(rateLimit({ rule: "0/s", onDenied }));
      const { status, text } = await (await serve(t, createServer(app))).get();
      assert.deepEqual([status, text.startsWith("// What is particular")], [429, true]);
    }
  });

  test("a middleware that did not apply at first applies when it is met again", async (t) => {
    const members = rateLimit({ rule: "1/hour", skip: (req) => !req.user });
    const logins = rateLimit({ rule: "1/hour", path: "/login" });
    const authenticate = (req, _, next) => next(void Object.assign(req, { user: 1 }));
    const app = express().use(members, logins).get("/a", authenticate, members, ok);
    app.use("/v1", logins, ok);
    const { statuses } = await serve(t, createServer(app));
    assert.deepEqual(await statuses("/a", "/a", "/v1/login", "/v1/login"), [200, 429, 200, 429]);
  });

  test("of a middleware that is met again, only the limits that have not charged apply", async (t) => {
    for (const store of ["memory://", redis.url]) {
      let asked = 0;
      for (const key of ["ip", "header:X-API-Key", () => `user ${++asked}`]) {
        const limits = ["all", "login"].map((name) => ({ name, key, rule: "9/hour" }));
        limits[1].path = "/login";
        const gate = rateLimit({ name: uniqueName(), store, timeoutMs: 30_000, limits });
        const app = express().use(gate).use("/v1", gate).use("/v1", gate, ok);
        await (await serve(t, createServer(app))).get("/v1/login");
        assert.equal(gate.stats().allowed, 2, `${key}`);
      }
      assert.equal(asked, 2);
    }
  });

  test("a middleware whose function threw applies when it is met again", async (t) => {
    const limit = rateLimit({ rule: "1/hour", key: (req) => req.user.id });
    const recover = (_error, req, _res, next) => next(void Object.assign(req, { user: { id: 1 } }));
    const app = await serve(t, createServer(express().use(limit, recover, limit, ok)));
    assert.deepEqual(await app.statuses("/", "/"), [200, 429]);
  });

  test("settling a limit whose callback threw does nothing", async (t) => {
    const limit = rateLimit({ rule: "1/hour", name: "tokens", key: (req) => req.user.id });
    const settle = (_error, req, _res, next) => next(req.rateLimit.settle("tokens", 0));
    const app = await serve(t, createServer(express().use(limit, settle, ok)));
    assert.deepEqual(await app.statuses("/"), [200]);
  });

  test("hosts agree on which unnamed limit is which, whatever they are asked first", async () => {
    async function host(site, paths) {
      const { default: express } = await import("express");
      const { rateLimit } = await import("tidegate/express");
      const app = express();
      for (const path of ["/a", "/b"])
        app.get(path, rateLimit({ ...site, limits: ["1/hour"] }), (_, res) => res.end());
      const server = app.listen(0, "127.0.0.1", async () => {
        for (const path of paths)
          console.log((await fetch(`http://127.0.0.1:${server.address().port}${path}`)).status);
        server.close().closeAllConnections();
      });
    }
    const site = { name: uniqueName(), store: redis.url, timeoutMs: 30_000 };
    assert.equal((await runAlone(host, site, ["/a"])).stdout, "200\n");
    assert.equal((await runAlone(host, site, ["/b", "/a"])).stdout, "200\n429\n");
  });
});

describe("Fastify", () => {
  const { rateLimit } = FRAMEWORKS.Fastify;
  const ok = async () => ({});

  async function statuses(app, ...requests) {
    const all = [];
    for (const request of requests) all.push((await app.inject(request)).statusCode);
    return all;
  }

  const byUser = { rule: "1/hour", key: (request) => request.headers.user };
  for (const [order, register] of Object.entries({
    "before its routes, awaited": async (app, options, route) =>
      route(await app.register(rateLimit(options))),
    "before its routes, not awaited": (app, options, route) =>
      route(app.register(rateLimit, options)),
    "after its routes": (app, options, route) => route(app).register(rateLimit(options)),
    "after a plugin with routes": (app, options, route) =>
      app.register(async (child) => void route(child)).register(rateLimit, options),
  })) {
    test(`the plugin covers an app when registered ${order}`, async () => {
      for (const options of [{ rule: "1/hour" }, byUser]) {
        const app = Fastify();
        await register(app, options, (scope) => (scope ?? app).get("/", ok));
        assert.deepEqual(
          await statuses(app, "/", "/", { method: "HEAD", url: "/" }),
          [200, 429, 429],
        );
        assert.equal(app.rateLimit.stats().denied, 2);
      }
    });
  }

  test("limits with functions run after authentication, wherever it was added", async () => {
    const authenticate = async (request) => void Object.assign(request, request.params);
    for (const isAwaited of [true, false]) {
      const app = Fastify();
      const key = (request) => request.user;
      const loading = app.register(
        rateLimit({ rule: "1/hour", key, skip: (request) => !key(request) }),
      );
      if (isAwaited) await loading;
      app.get("/own/:user", { preHandler: authenticate }, ok);
      app.register(
        async (scope) => void scope.addHook("preHandler", authenticate).get("/scope/:user", ok),
      );
      const paths = ["/own/ann", "/own/ann", "/scope/bob", "/scope/bob"];
      assert.deepEqual(await statuses(app, ...paths), [200, 429, 200, 429]);
    }
  });

  test("a plugin in one scope leaves the routes of another alone", async () => {
    const app = Fastify().get("/outside", ok);
    app.register(
      async (scope) =>
        void scope.get("/inside", ok).register(rateLimit({ ...byUser, rule: "0/s" })),
    );
    assert.deepEqual(await statuses(app, "/outside", "/inside"), [200, 429]);
  });

  test("routes that limits with functions cannot reach fail at start-up", async () => {
    const started = runAlone(async () => {
      const app = (await import("fastify")).default().get("/", async () => ({}));
      const { rateLimit } = await import("tidegate/fastify");
      await app.register(rateLimit({ rule: "5/s", key: () => "user" }));
    });
    await assert.rejects(started, { stderr: /would miss the earlier routes/ });
  });

  test("a path may be named from a scope whose prefix has a parameter", async () => {
    const limit = rateLimit({ rule: "0/s", path: "/login" });
    const app = Fastify().register(async (scope) => void scope.register(limit).get("/*", ok), {
      prefix: "/:org",
    });
    assert.deepEqual(await statuses(app, "/x/login?next=/a", "/x/other"), [429, 200]);
  });

  test("a path in a scope is covered however the request spells the prefix", async (t) => {
    const slashes = "/".repeat(12);
    for (const [options, path, targets] of [
      [{}, "/login", ["http://127.0.0.1/api/x/v1/login", "/api//v1/login"]],
      [{ routerOptions: { ignoreDuplicateSlashes: true } }, "/login", ["//api/x//v1/login"]],
      [
        { ignoreDuplicateSlashes: true },
        "/x/v1/login",
        [`HTTP://127.0.0.1//api/x${slashes}v1/login`],
      ],
    ]) {
      const app = Fastify(options).register(
        async (scope) => void scope.register(rateLimit({ rule: "0/s", path })).get("/:page", ok),
        { prefix: "/api/:org/v1" },
      );
      await app.ready();
      const { statusOf } = await serve(t, app.server);
      for (const target of targets) {
        const other = target.replace("login", "other");
        assert.deepEqual([await statusOf(target), await statusOf(other)], [429, 200], target);
      }
    }
  });

  test("options that would limit nothing fail at start-up", async () => {
    await assert.rejects(Fastify().register(rateLimit, { max: 5 }).ready(), /"max"/);
    await assert.rejects(
      Fastify().register(rateLimit("5/s"), { prefix: "/api" }).ready(),
      /prefix/,
    );
    const app = Fastify();
    await app.register(rateLimit("5/s"));
    assert.throws(() => app.get("/", { config: { rateLimit: { max: 1 } } }, ok), /onRequest/);
  });

  test("onDenied's own reply stands behind a slow onSend hook", async () => {
    const app = Fastify().addHook("onSend", () => new Promise((resolve) => setTimeout(resolve, 5)));
    app
      .register(rateLimit({ rule: "0/s", onDenied: (_, reply) => reply.code(418).send("own") }))
      .get("/", ok);
    const { statusCode, body } = await app.inject("/");
    assert.deepEqual([statusCode, body], [418, "own"]);
  });

  test("under trustProxy: true a forged entry gains nothing", async (t) => {
    const app = Fastify({ trustProxy: true }).register(rateLimit("1/hour")).get("/", ok);
    await app.ready();
    assert.deepEqual(await forging(await serve(t, app.server)), [200, 429, 200]);
  });
});

test("in Koa, under app.proxy a forged entry gains nothing", async (t) => {
  const app = new Koa({ proxy: true }).use(FRAMEWORKS.Koa.rateLimit("1/hour"));
  app.use((ctx) => Object.assign(ctx, { body: {} }));
  assert.deepEqual(await forging(await serve(t, createServer(app.callback()))), [200, 429, 200]);
});

test("in Koa, a path may be named from a router with a prefix", async (t) => {
  const router = new Router({ prefix: "/v1" }).use(
    FRAMEWORKS.Koa.rateLimit({ rule: "0/s", path: "/login" }),
  );
  router.get("/:page", (ctx) => Object.assign(ctx, { body: {} }));
  const app = await serve(t, createServer(new Koa().use(router.routes()).callback()));
  assert.deepEqual(await app.statuses("/v1/login", "/v1/other", "/V1/login"), [429, 200, 429]);
});

test("in Koa, a path may be named from any of several nested routers", async (t) => {
  const ok = (ctx) => Object.assign(ctx, { body: {} });
  const auth = (limit) => new Router({ prefix: "/auth" }).use(limit).get("/:page", ok).routes();
  const nestings = {
    "by prefix": (limit) => new Router({ prefix: "/v1" }).use(auth(limit)),
    "by mount path": (limit) => new Router().use("/v1", auth(limit)),
    "with parameters": (limit) =>
      new Router().use("/v1", new Router({ prefix: "/:org" }).use(limit).get("/:p", ok).routes()),
    "as koa-mount does": (limit) => ({
      routes: () => (ctx, next) =>
        auth(limit)(Object.assign(ctx, { mountPath: "/v1", path: ctx.path.slice(3) }), next),
    }),
    "on a route": (limit) =>
      new Router().use("/v1", new Router({ prefix: "/auth" }).get("/:page", limit, ok).routes()),
  };
  for (const [nesting, build] of Object.entries(nestings)) {
    for (const path of ["/login", "/auth/login", "/v1/auth/login"]) {
      const root = build(FRAMEWORKS.Koa.rateLimit({ rule: "0/s", path }));
      const app = await serve(t, createServer(new Koa().use(root.routes()).callback()));
      const statuses = await app.statuses("/v1/auth/login", "/v1/auth/other");
      assert.deepEqual(statuses, [429, 200], `${path} ${nesting}`);
    }
  }
});

test("in Koa, a route's own path is no prefix", async (t) => {
  const limit = FRAMEWORKS.Koa.rateLimit({ rule: "0/s", path: ["/", "/login"] });
  const router = new Router().get("/help/login", limit, (ctx) => Object.assign(ctx, { body: {} }));
  const app = await serve(t, createServer(new Koa().use(router.routes()).callback()));
  assert.deepEqual(await app.statuses("/help/login"), [200]);
});

describe("Hono", () => {
  const { rateLimit } = FRAMEWORKS.Hono;

  test("app.request is limited, and countWhen gets the response", async () => {
    const limit = rateLimit({ rule: "1/hour", countWhen: ({ status }) => status === 401 });
    const app = new Hono().get("/:status", limit, (c) => c.text("", Number(c.req.param("status"))));
    const statuses = [];
    for (const path of ["/200", "/200", "/401", "/200"])
      statuses.push((await app.request(path)).status);
    assert.deepEqual(statuses, [200, 200, 401, 429]);
  });

  test("a response that cannot be changed still gets the headers", async () => {
    const app = new Hono().use(rateLimit("5/hour")).get("/", () => fetch("data:,proxied"));
    const response = await app.request("/");
    assert.deepEqual(
      [response.headers.get("ratelimit-remaining"), await response.text()],
      ["4", "proxied"],
    );
  });

  test("a path may be named from the app that is routed under a prefix", async () => {
    const shop = new Hono()
      .use(rateLimit({ rule: "0/hour", path: "/login" }))
      .get("*", (c) => c.text(""));
    const app = new Hono().route("/:shop", shop);
    assert.equal((await app.request("/shop/login")).status, 429);
    assert.equal((await app.request("/shop/other")).status, 200);
  });
});
