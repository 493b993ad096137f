import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "./support/run.mjs";

async function answers(script, ...given) {
  const { stdout } = await run(process.execPath, [`node/test/support/${script}.mjs`, ...given]);
  return JSON.parse(stdout);
}

test("cluster workers share every limit, whichever middleware each of them meets first", async () => {
  assert.deepEqual(await answers("cluster-routes"), [
    { "/a": 200, "/b": 200, "/named/a": 200, "/named/b": 429 },
    { "/named/b": 429, "/named/a": 429, "/b": 429, "/a": 429 },
  ]);
});

for (const framework of ["Express 4", "Express 5", "Fastify", "Koa"]) {
  test(`in ${framework}, apps with the same route count apart, whichever is asked first`, async () => {
    assert.deepEqual(await answers("cluster-apps", framework), [
      { shop: [200, 200], blog: [200], wiki: [200, 200], chat: [200] },
      { chat: [200, 429], wiki: [429], blog: [200, 429], shop: [429] },
    ]);
  });
}
