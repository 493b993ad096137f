// One small way to build and call an app in each framework.
import { once } from "node:events";
import { createServer, request } from "node:http";
import { createAdaptorServer } from "@hono/node-server";
import Router from "@koa/router";
import express5 from "express";
import express4 from "express4";
import Fastify from "fastify";
import { Hono } from "hono";
import Koa from "koa";
import { rateLimit as forExpress } from "tidegate/express";
import { rateLimit as forFastify } from "tidegate/fastify";
import { rateLimit as forHono } from "tidegate/hono";
import { rateLimit as forKoa } from "tidegate/koa";

// `build` takes app-wide middleware, each route's own, and a handler that gets the decision.
// `wrap` makes a middleware that calls the one which `getMiddleware` returns for each request.
const wrap =
  (getMiddleware) =>
  (...args) =>
    getMiddleware()(...args);

function onExpress(express) {
  return {
    wrap,
    rateLimit: forExpress,
    build(everywhere, routes, handle) {
      const app = express().set("env", "test");
      for (const middleware of everywhere) app.use(middleware);
      for (const [path, own] of routes) {
        app.get(path, own, (req, res, next) =>
          handle(req.rateLimit).then((body) => res.json(body), next),
        );
      }
      return createServer(app);
    },
  };
}

export const FRAMEWORKS = {
  "Express 4": onExpress(express4),
  "Express 5": onExpress(express5),
  Fastify: {
    wrap,
    rateLimit: forFastify,
    async build(everywhere, routes, handle) {
      const app = Fastify();
      for (const plugin of everywhere) await app.register(plugin);
      for (const [path, onRequest] of routes)
        app.get(path, { onRequest }, (request) => handle(request.rateLimit));
      await app.ready();
      return app.server;
    },
  },
  Koa: {
    wrap,
    rateLimit: forKoa,
    build(everywhere, routes, handle) {
      const [app, router] = [new Koa(), new Router()];
      app.silent = true;
      for (const middleware of everywhere) app.use(middleware);
      for (const [path, own] of routes) {
        router.get(path, ...own, async (ctx) => {
          ctx.body = await handle(ctx.state.rateLimit);
        });
      }
      return createServer(app.use(router.routes()).callback());
    },
  },
  Hono: {
    wrap,
    rateLimit: forHono,
    build(everywhere, routes, handle) {
      const app = new Hono().onError((_, c) => c.text("failed", 500));
      for (const middleware of everywhere) app.use(middleware);
      for (const [path, own] of routes) {
        app.get(path, ...own, async (c) => Response.json(await handle(c.get("rateLimit"))));
      }
      return createAdaptorServer(app);
    },
  },
};

/** Serves `server` on loopback until the test `t` ends. */
export async function serve(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());
  async function get(path = "/", headers = {}) {
    const response = await fetch(`http://127.0.0.1:${server.address().port}${path}`, {
      headers,
      signal: AbortSignal.timeout(60_000),
    });
    return { status: response.status, headers: response.headers, text: await response.text() };
  }
  async function statuses(...paths) {
    const all = [];
    for (const path of paths) all.push((await get(path)).status);
    return all;
  }
  /** Sends `target` as it is written, which `fetch` would not. */
  async function statusOf(target) {
    const asked = request({ host: "127.0.0.1", port: server.address().port, path: target });
    const [response] = await once(asked.end(), "response");
    return response.resume().statusCode;
  }
  return { get, statuses, statusOf };
}
