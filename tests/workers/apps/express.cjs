// An Express app on the port in PORT. With the argument "cluster" it starts four workers itself.
const { execFileSync } = require("node:child_process");
const cluster = require("node:cluster");
const { once } = require("node:events");
const { Worker } = require("node:worker_threads");
const express = require("express");
const { Limiter, setLogger } = require("tidegate");
const { rateLimit } = require("tidegate/express");

const NAMED_LIMITER = `new (require("tidegate").Limiter)("100/hour", { name: "named" })`;

function serve() {
  setLogger(console);
  // Without a handler, SIGTERM kills Node as SIGKILL does, which is not a clean stop.
  process.once("SIGTERM", () => process.exit());
  const named = new Limiter("100/hour", { name: "named" });
  if (process.env.DECIDE_AT_IMPORT) named.peek("warm-up");
  const app = express();
  app.use((_request, response, next) => {
    response.set("X-Worker", String(process.pid));
    next();
  });
  const options = JSON.parse(process.env.GATE_OPTIONS ?? "{}");
  app.get("/limited", rateLimit({ rule: "100/hour", ...options }));
  app.get("/second", rateLimit({ rule: "10/hour", ...options }));
  app.get("/quota", rateLimit({ limits: ["10000/year calendar"], ...options }));
  app.get("/login", rateLimit({ rule: "1/minute", ban: "2h", ...options }));
  app.get("/named", (_request, response) => {
    response.json([named.hit("key").remaining, named.stats().store]);
  });
  app.get("/subprocess", (_request, response) => {
    const code = `${NAMED_LIMITER}.stats().store`;
    response.send(String(execFileSync(process.execPath, ["-p", code])).trim());
  });
  app.get("/thread", async (_request, response) => {
    const hit = `${NAMED_LIMITER}.hit("key").remaining`;
    const code = `require("node:worker_threads").parentPort.postMessage(${hit})`;
    const [remaining] = await once(new Worker(code, { eval: true }), "message");
    response.json(remaining);
  });
  app.use((_request, response) => response.send("ok"));
  // PM2 in fork mode gives each instance a port of its own.
  const ports = process.env.PORT.split(",");
  app.listen(Number(ports[(process.env.NODE_APP_INSTANCE ?? 0) % ports.length]), "127.0.0.1");
}

if (cluster.isPrimary && process.argv[2] === "cluster") {
  for (let count = 0; count < 4; count++) cluster.fork();
  cluster.on("exit", () => cluster.fork());
} else {
  serve();
}
