// The Node rows of benches/parts/verbs.py.
import { Limiter } from "tidegate";
import { alternate, finish, settings, timed } from "./method.mjs";

const { rule, calls } = settings;
const [plain, settled, planned, waiting] = Array.from({ length: 4 }, () => new Limiter(rule));
const stacked = new Limiter(settings.stacked);
const banning = new Limiter(rule, { banMs: 600_000 });
const keys = Array.from({ length: calls }, () => `user:${Math.floor(Math.random() * 10_000)}`);

const timer =
  (call, batch = keys) =>
  () =>
    timed(batch.length, () =>
      batch.forEach((key) => {
        call(key);
      }),
    );

finish(
  await alternate({
    hit: timer((key) => plain.hit(key)),
    peek: timer((key) => plain.peek(key)),
    "hit, then settle": timer((key) =>
      settled.settle(key, settled.hit(key, { cost: 3 }), { cost: 1 }),
    ),
    "three rules": timer((key) => stacked.hit(key)),
    "a rule given with the call": timer((key) => planned.hit(key, { rule: "2000000/day fixed" })),
    "a limiter with a ban": timer((key) => banning.hit(key)),
    "acquire, with no wait": () =>
      timed(calls, async () => {
        for (const key of keys) await waiting.acquire(key);
      }),
    "building a limiter": timer(() => new Limiter(rule), keys.slice(0, calls / 100)),
  }),
);
