// One case of benches/parts/node.py.
import assert from "node:assert/strict";
import { alternate, finish, readKeys, settings, timed } from "./method.mjs";
import { stores } from "./stores.mjs";

// Small enough that a batch's strings are still in the cache, as a request's would be.
const BATCH = 1000;
const keys = readKeys(settings.keys);
const anyKey = () => keys.at(Math.floor(Math.random() * keys.count));

const contenders = {};
for (const [name, create] of Object.entries(stores)) {
  const decide = create(settings);
  await decide(Array.from({ length: keys.count }, (_, index) => keys.at(index)));
  contenders[name] = async () => {
    let cost = 0;
    let admitted = 0;
    for (let done = 0; done < settings.calls; done += BATCH) {
      const batch = Array.from({ length: BATCH }, anyKey);
      cost += await timed(settings.calls, async () => {
        admitted += await decide(batch);
      });
    }
    assert.equal(admitted > settings.calls / 2, settings.allowed, `${name} decided otherwise`);
    return cost;
  };
}
globalThis.gc();
finish(await alternate(contenders));
