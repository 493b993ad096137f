// Two cluster workers each have four apps with the same route and different rules, and ask them in opposite orders.
import { inWorkers } from "./cluster.mjs";
import { FRAMEWORKS, serve } from "./frameworks.mjs";

const REQUESTS = [
  { shop: 2, blog: 1, wiki: 2, chat: 1 },
  { chat: 2, wiki: 1, blog: 2, shop: 1 },
];

await inWorkers(REQUESTS, async (requests) => {
  const { rateLimit, build } = FRAMEWORKS[process.argv[2]];
  const start = async (limit) =>
    serve({ after() {} }, await build([], [["/login", [limit]]], async () => ({})));
  const gate = rateLimit({ rule: "2/hour", timeoutMs: 30_000 });
  const apps = {
    shop: await start(gate),
    blog: await start(rateLimit({ rule: "2/day", timeoutMs: 30_000 })),
    wiki: await start(gate.limit("2/2 hours")),
    chat: await start(gate.limit("2/3 hours")),
  };
  const statuses = {};
  for (const [name, count] of Object.entries(requests)) {
    statuses[name] = await apps[name].statuses(...Array(count).fill("/login"));
  }
  return statuses;
});
