// Usage: node burst.mjs STORE. Prints the outcome of 100,000 concurrent calls on 10,000 keys.
import { Limiter } from "tidegate";

const KEY_COUNT = 10_000;
const limiter = new Limiter("5/hour", { name: `burst ${process.pid}`, store: process.argv[2] });
await limiter.peekAsync("connect");
const decisions = await Promise.all(
  Array.from({ length: 100_000 }, (_, index) => limiter.hitAsync(index % KEY_COUNT)),
);
const admissions = new Array(KEY_COUNT).fill(0);
decisions.forEach((decision, index) => {
  admissions[index % KEY_COUNT] += Number(decision.allowed);
});
const degradedCount = decisions.filter((decision) => decision.degraded).length;
console.log(JSON.stringify({ admissions, degradedCount }));
