// One of the servers behind the balancer. Without STORE it has no limiter.
import Fastify from "fastify";
import { rateLimit } from "tidegate/fastify";

const { PORT, STORE, RULE } = process.env;
const app = Fastify();

if (STORE) {
  await app.register(
    rateLimit({
      name: "balanced",
      store: STORE,
      // Every process here shares one machine, where a pause must not pass for an outage.
      timeoutMs: 10_000,
      limits: [
        { rule: RULE, key: "global", path: "/work" },
        { rule: "1000000/hour", key: "global", path: "/warm-up" },
      ],
    }),
  );
}

for (const path of ["/work", "/warm-up"]) app.get(path, async () => "done");

await app.listen({ port: Number(PORT), host: "127.0.0.1" });
