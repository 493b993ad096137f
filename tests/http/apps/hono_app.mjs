import { Readable } from "node:stream";
import { serve } from "@hono/node-server";
import { Hono } from "hono";
import { cors } from "hono/cors";
import { rateLimit } from "tidegate/hono";
import { contractFor, HOST, port, prefix, ROUTES, site } from "./contract.mjs";

const contract = contractFor(
  (c, name) => c.req.header(name),
  (response) => response.status,
  (c) => c.text("own", 409),
);
const ok = (c) => c.json({ ok: true });

const app = new Hono();
const gate = rateLimit({
  ...site,
  limits: contract.limits,
  onDenied: (c) => (c.req.header("x-custom") ? c.text("custom", 418) : undefined),
});
app.use("/cors", cors());
app.use(gate);

async function authenticate(c, next) {
  c.set("user", contract.authenticate(c));
  return c.get("user") ? next() : c.body(null, 401);
}

for (const route of ROUTES) {
  app.all(route, async (c) => {
    const [status, body] = await contract.answer(route, c, c.get("rateLimit"), gate);
    return c.json(body, status);
  });
}
const byUser = rateLimit({ ...site, limits: [{ rule: "2/hour", key: (c) => c.get("user") }] });
app.all("/items/:item", rateLimit({ ...site, limits: ["3/hour"] }), ok);
app.all("/loose", rateLimit({ ...site, limits: ["10/hour"] }), ok);
app.all("/account", authenticate, byUser, ok);
const createLimit = (rule) => rateLimit({ ...site, limits: [rule] });
app.all("/refund", createLimit("1/hour"), ok);
app.all("/twin/a", createLimit("2/hour"), ok);
app.all("/twin/b", createLimit("2/hour"), ok);
app.all("/guarded/account", authenticate, ok);
app.all("/inline", (c, next) => rateLimit({ ...site, limits: ["2/hour"] })(c, next), ok);
app.all("/stream", (c) =>
  c.body(Readable.toWeb(contract.stream(c, c.env.outgoing, c.get("rateLimit")))),
);

const root = prefix ? new Hono().route(prefix, app) : app;
serve({ fetch: root.fetch, hostname: HOST, port });
