// Two cluster workers ask their own copy of one app for its routes, in opposite orders.
import { once } from "node:events";
import express from "express";
import { rateLimit } from "tidegate/express";
import { inWorkers } from "./cluster.mjs";

const PATHS = ["/a", "/b", "/named/a", "/named/b"];

await inWorkers([PATHS, PATHS.toReversed()], async (paths) => {
  const app = express();
  for (const path of PATHS) {
    const name = path.startsWith("/named") ? "shared" : undefined;
    app.get(path, rateLimit({ limits: [{ rule: "1/hour", name }], timeoutMs: 30_000 }), (_, res) =>
      res.end(),
    );
  }
  const server = app.listen({ port: 0, host: "127.0.0.1", exclusive: true });
  await once(server, "listening");
  const statuses = {};
  for (const path of paths) {
    statuses[path] = (await fetch(`http://127.0.0.1:${server.address().port}${path}`)).status;
  }
  return statuses;
});
