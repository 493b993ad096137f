import Router from "@koa/router";
import Koa from "koa";
import { rateLimit } from "tidegate/koa";
import {
  contractFor,
  getCorsHeaders,
  HOST,
  port,
  prefix,
  ROUTES,
  site,
  trustProxy,
} from "./contract.mjs";

const contract = contractFor(
  (ctx, name) => ctx.headers[name],
  (ctx) => ctx.status,
  (ctx) => Object.assign(ctx, { status: 409, body: "own" }),
);

const gate = rateLimit({
  ...site,
  limits: contract.limits,
  onDenied(ctx) {
    if (ctx.get("x-custom")) [ctx.status, ctx.body] = [418, "custom"];
  },
});

function ok(ctx) {
  ctx.body = { ok: true };
}

function authenticate(ctx, next) {
  ctx.state.user = contract.authenticate(ctx) ?? ctx.throw(401);
  return next();
}

const app = new Koa({ proxy: trustProxy });
const router = new Router();
app.use(async (ctx, next) => {
  const headers = getCorsHeaders(ctx.path, ctx.get("origin"));
  if (headers) ctx.set(headers);
  if (headers && ctx.method === "OPTIONS") ctx.status = 204;
  else await next();
});
(prefix ? router : app).use(gate);
for (const route of ROUTES) {
  router.all(route, async (ctx) => {
    [ctx.status, ctx.body] = await contract.answer(route, ctx, ctx.state.rateLimit, gate);
  });
}
const byUser = rateLimit({ ...site, limits: [{ rule: "2/hour", key: (ctx) => ctx.state.user }] });
router.all("/items/:item", rateLimit({ ...site, limits: ["3/hour"] }), ok);
router.all("/loose", rateLimit({ ...site, limits: ["10/hour"] }), ok);
router.all("/account", authenticate, byUser, ok);
const createLimit = (rule) => rateLimit({ ...site, limits: [rule] });
router.all("/refund", createLimit("1/hour"), ok);
router.all("/twin/a", createLimit("2/hour"), ok);
router.all("/twin/b", createLimit("2/hour"), ok);
router.all("/guarded/account", authenticate, ok);
router.all("/inline", (ctx) => rateLimit({ ...site, limits: ["2/hour"] })(ctx, () => ok(ctx)));
router.all("/stream", (ctx) => {
  ctx.body = contract.stream(ctx, ctx.res, ctx.state.rateLimit);
});

const root = prefix ? new Router().use(prefix, router.routes()) : router;
app.use(root.routes()).listen(port, HOST);
