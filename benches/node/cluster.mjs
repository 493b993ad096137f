// Express on four workers: bare, under Tidegate as it comes, or under the peer on Redis.
import cluster from "node:cluster";
import { once } from "node:events";
import express from "express";
import { rateLimit } from "tidegate/express";
import { settings } from "./method.mjs";
import { expressRateLimit, Redis, RedisStore } from "./peers/index.mjs";

const { limiter, limit, port } = settings;

if (cluster.isPrimary) {
  for (let worker = 0; worker < 4; worker++) cluster.fork();
} else {
  const app = express();
  if (limiter === "ours") app.use(rateLimit(`${limit}/hour`));
  if (limiter === "peer") {
    const redis = new Redis(settings.store, { enableAutoPipelining: true });
    await once(redis, "ready");
    const store = new RedisStore({ sendCommand: (...command) => redis.call(...command) });
    app.use(expressRateLimit({ limit, windowMs: 3_600_000, store }));
  }
  app.get("/", (_, response) => response.send("ok"));
  app.listen(port, "127.0.0.1");
}
