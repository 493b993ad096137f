// The Node port of crates/tidegate/examples/shared_limit.rs.
import { createInterface } from "node:readline";
import { Limiter } from "tidegate";

const [store, name] = process.argv.slice(2);
for await (const rule of createInterface({ input: process.stdin })) {
  const limiter = new Limiter(rule, { name, store, timeoutMs: 30_000, onStoreError: "raise" });
  const decisions = await Promise.all(Array.from({ length: 60 }, () => limiter.hitAsync("key")));
  console.log(String(decisions.filter((decision) => decision.allowed).length));
}
