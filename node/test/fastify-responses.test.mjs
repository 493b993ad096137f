// Fastify's plugin picks its own hooks, so it must see early responses and make way for CORS.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import cors from "@fastify/cors";
import Fastify from "fastify";
import { rateLimit } from "tidegate/fastify";
import { redisServer, uniqueName } from "./support/stores.mjs";

const redis = redisServer();
const sendOk = async () => "ok";
const fail = () => assert.fail("no user");
const unauthorized = Object.assign(new Error("unauthorized"), { statusCode: 401 });

async function listStatuses(app, request, count = 3) {
  const statuses = [];
  while (statuses.length < count) statuses.push((await app.inject(request)).statusCode);
  return statuses;
}

for (const [options, isLimited] of [
  [{ skip: () => false }, true],
  [{ skip: () => true }, false],
  [{ skip: fail }, true],
  [{ skip: async () => fail() }, true],
  [{ rule: async () => "2/hour" }, true],
  [{ rule: fail }, false],
  [{ rule: () => "often" }, false],
  [{ cost: () => 1 }, true],
  [{ cost: () => NaN }, false],
  [{ key: () => "user" }, false],
]) {
  const [[name, callback]] = Object.entries(options);
  test(`with ${name}: ${callback}, early responses are ${isLimited ? "" : "not "}limited`, async () => {
    for (const store of ["memory://", redis.url]) {
      for (const [url, status] of Object.entries({
        "/missing": 404,
        "/sent": 401,
        "/thrown": 401,
      })) {
        const limits = [{ rule: "2/hour", ...options }];
        const app = Fastify().register(rateLimit, {
          name: uniqueName(),
          store,
          timeoutMs: 30_000,
          limits,
        });
        let handledCount = 0;
        const handle = async () => ++handledCount;
        // It does not return the reply, so Fastify goes on unless `reply.sent` is true.
        app.get("/sent", { onRequest: async (_, reply) => void reply.code(401).send() }, handle);
        app.get("/thrown", { preHandler: () => Promise.reject(unauthorized) }, handle);
        assert.deepEqual(await listStatuses(app, url), [status, status, isLimited ? 429 : status]);
        assert.equal(handledCount, 0);
      }
    }
  });
}

test("a denial that replaces a response drops its headers, and comes from onDenied", async () => {
  const onDenied = (_, reply) => sleep(5).then(() => void reply.send({ own: true }));
  const app = Fastify().register(rateLimit, { rule: "1/hour", skip: () => false, onDenied });
  app.get(
    "/",
    { onRequest: async (_, reply) => reply.type("text/html").redirect("/login") },
    sendOk,
  );
  assert.equal((await app.inject("/")).headers["ratelimit-remaining"], "0");
  const { statusCode, headers, body } = await app.inject("/");
  assert.deepEqual([statusCode, headers.location, body], [429, undefined, '{"own":true}']);
  assert.match(headers["content-type"], /json/);
});

const origin = "https://shop.example";
const PREFLIGHT = {
  method: "OPTIONS",
  url: "/",
  headers: { origin, "access-control-request-method": "GET" },
};

async function sendPreflight(request, reply) {
  if (request.method === "OPTIONS") return reply.code(204).send();
}

for (const [setup, addCors] of Object.entries({
  "@fastify/cors": (app) => app.register(cors, { origin }),
  "@fastify/cors in preHandler": (app) => app.register(cors, { origin, hook: "preHandler" }),
  "@fastify/cors with preflightContinue": (app) =>
    app.register(cors, { origin, preflightContinue: true }),
  "a hook": (app) => app.addHook("onRequest", sendPreflight),
})) {
  test(`preflights that ${setup} answers after the plugin are not counted or denied`, async () => {
    for (const options of [{}, { skip: () => false }]) {
      const app = Fastify();
      await app.register(rateLimit({ rule: "1/hour", ...options }));
      await addCors(app);
      app.get("/", sendOk);
      await listStatuses(app, PREFLIGHT);
      assert.deepEqual(await listStatuses(app, "/", 2), [200, 429]);
      assert.ok((await app.inject(PREFLIGHT)).statusCode < 300);
      if (setup === "a hook") continue;
      const { statusCode, headers } = await app.inject({ url: "/", headers: { origin } });
      assert.deepEqual([statusCode, headers["access-control-allow-origin"]], [429, origin]);
    }
  });
}

test("a preflight counts if it reaches a handler or fails", async () => {
  for (const [addRoute, status] of [
    [(app) => app.options("/", sendOk), 200],
    [(app) => app.options("/", { onRequest: () => Promise.reject(unauthorized) }, sendOk), 401],
    [(app) => app.addHook("onRequest", () => Promise.reject(unauthorized)), 401],
    [(app) => app, 404],
  ]) {
    const app = Fastify();
    await app.register(rateLimit("2/hour"));
    assert.deepEqual(await listStatuses(addRoute(app), PREFLIGHT), [status, status, 429]);
  }
});
