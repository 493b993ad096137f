// An `onDenied` hook that responds late, or never.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { describe, test } from "node:test";
import express from "express";
import { setLogger } from "tidegate";
import { FRAMEWORKS, serve } from "./support/frameworks.mjs";

const warnings = [];
setLogger({ warn: (line) => warnings.push(line) });

/** The product's timeout for a response from a callback. */
const TIMEOUT_MS = 1000;

const respondLater = (schedule) => ({
  "Express 4": (_req, res) => void schedule(() => res.status(418).json({ own: true })),
  "Express 5": (_req, res) => void schedule(() => res.status(418).json({ own: true })),
  Fastify: (_request, reply) => void schedule(() => reply.code(418).send({ own: true })),
  Koa: (ctx) => void schedule(() => Object.assign(ctx, { status: 418, body: { own: true } })),
});

/** Replaces the timeout with `replacementMs` until the test `t` ends. Returns its call count. */
function replaceTimeout(t, replacementMs) {
  const { setTimeout } = globalThis;
  let callCount = 0;
  t.mock.method(globalThis, "setTimeout", (callback, ms, ...args) => {
    const isOurs = ms === TIMEOUT_MS && new Error().stack.includes("on-denied.js");
    callCount += isOurs;
    return setTimeout(callback, isOurs ? replacementMs : ms, ...args);
  });
  return () => callCount;
}

for (const framework of Object.keys(respondLater())) {
  const { rateLimit, build } = FRAMEWORKS[framework];
  const start = async (t, onDenied) =>
    serve(t, await build([rateLimit({ rule: "0/s", onDenied })], [["/", []]], assert.fail));

  describe(framework, () => {
    test("a response from a callback arrives", async (t) => {
      replaceTimeout(t, 60_000);
      const app = await start(t, respondLater((respond) => setTimeout(respond, 20))[framework]);
      const { status, text } = await app.get();
      assert.deepEqual([status, text], [418, '{"own":true}']);
    });

    test("after the timeout the default body is sent, and a response throws nothing", async (t) => {
      const getCallCount = replaceTimeout(t, 1);
      const callbacks = [];
      const app = await start(t, respondLater((respond) => callbacks.push(respond))[framework]);
      const { status, text } = await app.get();
      assert.deepEqual([status, JSON.parse(text).error, getCallCount()], [429, "rate_limited", 1]);
      warnings.length = 0;
      callbacks[0]();
      assert.match(warnings.join(), /response was discarded/);
      assert.equal((await app.get()).status, 429);
    });

    test("a hook that only logs gets the default body with no wait", async (t) => {
      const getCallCount = replaceTimeout(t, 1);
      const lines = [];
      for (const onDenied of [
        () => lines.push("denied"),
        (request, _response, _decision) => lines.push(request.ip),
        async function logDenial(request, response) {
          lines.push(`${request.url} ${response.statusCode}`);
        },
      ]) {
        assert.equal(
          JSON.parse((await (await start(t, onDenied)).get()).text).error,
          "rate_limited",
        );
      }
      assert.deepEqual([lines.length, getCallCount()], [3, 0]);
    });
  });
}

test("in Express, a hook of any shape may respond from a callback", async (t) => {
  replaceTimeout(t, 60_000);
  const sendLater = (res) => setTimeout(() => res.send("own"), 5);
  const hooks = [
    (_req, $res) => sendLater($res),
    (req) => sendLater(req.res),
    ({ res }) => sendLater(res),
    (...args) => sendLater(args[1]),
    (_req, res = null) => sendLater(res),
    ((_req, res) => sendLater(res)).bind(null),
    async ({ ip }, res) => void sendLater(res, await ip),
  ];
  const app = express();
  for (const [index, onDenied] of hooks.entries()) {
    app.get(`/${index}`, FRAMEWORKS["Express 5"].rateLimit({ rule: "0/s", onDenied }));
  }
  const { get } = await serve(t, createServer(app));
  for (const [index, hook] of hooks.entries()) {
    assert.equal((await get(`/${index}`)).text, "own", `${hook}`);
  }
});
