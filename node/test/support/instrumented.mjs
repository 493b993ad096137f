// Usage: node instrumented.mjs sentry|opentelemetry
// Prints what each framework's limited app answers, and the spans that stay in memory.
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

// Instrumentation hooks `require`, and must come before the frameworks are loaded.
const require = createRequire(import.meta.url);

function startSentry() {
  const Sentry = require("@sentry/node");
  const envelopes = [];
  const send = async (envelope) => ({ statusCode: envelopes.push(envelope) && 200 });
  Sentry.init({
    dsn: "http://public@127.0.0.1/1",
    tracesSampleRate: 1,
    transport: () => ({ send, flush: async () => true }),
  });
  return {
    async readSpans() {
      await Sentry.flush(10_000);
      return JSON.stringify(envelopes);
    },
  };
}

function startOpenTelemetry() {
  const sdk = require("@opentelemetry/sdk-trace-node");
  const { ExpressInstrumentation } = require("@opentelemetry/instrumentation-express");
  const { KoaInstrumentation } = require("@opentelemetry/instrumentation-koa");
  const { FastifyOtelInstrumentation } = require("@fastify/otel");
  const exporter = new sdk.InMemorySpanExporter();
  const provider = new sdk.NodeTracerProvider({
    spanProcessors: [new sdk.SimpleSpanProcessor(exporter)],
  });
  provider.register();
  new ExpressInstrumentation().enable();
  new KoaInstrumentation().enable();
  return {
    fastifyPlugin: new FastifyOtelInstrumentation().plugin(),
    honoMiddleware: require("@hono/otel").httpInstrumentationMiddleware(),
    // The Express and Koa instrumentations need a parent span.
    trace: (listener) => (req, res) =>
      provider.getTracer("test").startActiveSpan("request", () => listener(req, res)),
    async readSpans() {
      await provider.forceFlush();
      return JSON.stringify(
        exporter.getFinishedSpans().map(({ name, attributes }) => [name, attributes]),
      );
    },
  };
}

const telemetry = process.argv[2] === "sentry" ? startSentry() : startOpenTelemetry();
const { trace = (listener) => listener } = telemetry;

const BUILDERS = {
  express: (gate, path, own) =>
    createServer(
      trace(
        require("express")()
          .use(gate)
          .get(path, own, (_, res) => res.end()),
      ),
    ),
  async fastify(gate, path, onRequest) {
    const app = require("fastify")();
    if (telemetry.fastifyPlugin) await app.register(telemetry.fastifyPlugin);
    await app.register(gate);
    await app.register(require("@fastify/cors"));
    await app.get(path, { onRequest }, async () => "").ready();
    return app.server;
  },
  koa(gate, path, own) {
    const app = new (require("koa"))().use(gate);
    const router = new (require("@koa/router").Router)();
    router.get(path, own, (ctx) => Object.assign(ctx, { body: "" }));
    return createServer(trace(app.use(router.routes()).callback()));
  },
  hono(gate, path, own) {
    const app = new (require("hono").Hono)();
    if (telemetry.honoMiddleware) app.use(telemetry.honoMiddleware);
    app.use(gate).get(path, own, (c) => c.text(""));
    return require("@hono/node-server").createAdaptorServer(app);
  },
};

const results = {};
for (const [name, build] of Object.entries(BUILDERS)) {
  const { rateLimit } = require(`tidegate/${name}`);
  const gate = rateLimit({ name, limits: ["2/hour", { rule: "9/hour", skip: () => false }] });
  const server = await build(gate, `/${name}`, gate.limit("1/hour"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const statuses = [];
  for (const path of [name, name, "missing"]) {
    const url = `http://127.0.0.1:${server.address().port}/${path}`;
    const response = await fetch(url);
    statuses.push(response.status);
    await response.text();
  }
  server.close().closeAllConnections();
  const spans = await telemetry.readSpans();
  results[name] = { statuses, isTraced: spans.includes(`/${name}"`) };
}
console.log(JSON.stringify(results));
process.exit();
