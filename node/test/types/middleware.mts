// Compiled, not run: the types as `import` finds them, and as each framework takes them.
import Router from "@koa/router";
import express from "express";
import Fastify, { type FastifyRequest } from "fastify";
import { Hono } from "hono";
import Koa from "koa";
import { rateLimit as forExpress } from "tidegate/express";
import { rateLimit as forFastify } from "tidegate/fastify";
import { rateLimit as forHono } from "tidegate/hono";
import { rateLimit as forKoa } from "tidegate/koa";

const gate = forExpress({
  trustedProxies: 1,
  limits: [
    "5/s",
    { rule: async (req) => (req.path ? "5/s" : null), key: (req) => req.get("user") },
  ],
  onDenied: (_, res, decision) => res.json(decision.retryAfterMs),
});
express()
  .use(gate)
  .use("/api", gate.limit({ rule: "5/s", countWhen: (res) => res.statusCode === 401 }))
  .get("/:id", forExpress("5/s"), (req, res) =>
    res.json([req.params.id.trim(), req.rateLimit.remaining]),
  );
// @ts-expect-error: a rule or limits is needed
forExpress({ key: "global" });
// @ts-expect-error: no limit is `null`
forExpress({ rule: () => undefined });

Fastify()
  .register(forFastify({ rule: "5/s", key: (request) => request.ip }))
  .register(forFastify, { rule: "5/s", countWhen: (reply) => reply.statusCode === 401 })
  .addHook("preHandler", forFastify("5/s"))
  .get("/", { onRequest: forFastify("5/s") }, async (request) => request.rateLimit.remaining)
  .rateLimit.stats();

new Koa().use(forKoa({ rule: "5/s", key: (ctx) => ctx.state.user })).use((ctx) => {
  // @ts-expect-error: the decision has a type of its own
  ctx.state.rateLimit.left;
});
new Router().get("/", forKoa("5/s"), (ctx) => ctx.state.rateLimit.settleAsync("tokens", 5));

new Hono()
  .use(forHono({ rule: "5/s", key: (c) => c.req.header("user"), countWhen: ({ ok }) => !ok }))
  .get("/:id", forHono("5/s"), (c) =>
    c.json([c.req.param("id").trim(), c.get("rateLimit").remaining]),
  );

forExpress({ rule: "5/s", key: (req) => req.params.id });
forFastify({ rule: "5/s", key: (req) => req.params.id });
forKoa({ rule: "5/s", key: (ctx) => ctx.params.id });
forHono({ rule: "5/s", key: (c) => [c.req.param("id"), Buffer.from("a"), 1] });
forExpress({ rule: "5/s", key: (req: express.Request<{ id: string }>) => req.params.id });
forExpress({ rule: "5/s", key: (req: express.Request & { user: { id: 1 } }) => req.user.id });
forFastify({ rule: "5/s", key: (request: FastifyRequest) => request.ip });
forExpress({
  trustedProxies: 1,
  clientAddressHeader: "CF-Connecting-IP",
  limits: [{ rule: "5/s", key: "header:X-Id", perRoute: true, onDenied: (_, res) => res.end() }],
});
// @ts-expect-error: not a kind of key
forExpress({ rule: "5/s", key: "user" });
// @ts-expect-error: a plain object is not a key
forExpress({ rule: "5/s", key: (req) => ({ id: req.ip }) });
