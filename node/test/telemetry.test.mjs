import assert from "node:assert/strict";
import { test } from "node:test";
import { run } from "./support/run.mjs";

for (const telemetry of ["sentry", "opentelemetry"]) {
  test(`with ${telemetry} switched on, every adapter limits and is traced`, async () => {
    const { stdout } = await run(process.execPath, [
      "node/test/support/instrumented.mjs",
      telemetry,
    ]);
    const expected = { statuses: [200, 429, 429], isTraced: true };
    assert.deepEqual(JSON.parse(stdout), {
      express: expected,
      fastify: expected,
      koa: expected,
      hono: expected,
    });
  });
}
