// A request through the Express middleware alone, under each list of limits.
import assert from "node:assert/strict";
import { rateLimit } from "tidegate/express";
import { alternate, finish, settings, timed } from "./method.mjs";

const { rule, addresses, calls } = settings;
const response = { setHeader() {} };

function under(...limits) {
  const limited = rateLimit({ limits });
  return () =>
    timed(calls, () => {
      let admitted = 0;
      const next = (error) => {
        if (!error) admitted++;
      };
      for (let call = 0; call < calls; call++) {
        const ip = addresses[call % addresses.length];
        limited({ ip, headers: { "x-api-key": ip } }, response, next);
      }
      assert.equal(admitted, calls);
    });
}

const [byHeader, byUser] = ["header:X-API-Key", ({ ip }) => ip].map((key) => ({ rule, key }));
finish(
  await alternate({
    "one layer": under(rule),
    "address, header and user": under(rule, byHeader, byUser),
    "a rule from the request": under({ rule: () => rule }),
    "with a shadow layer": under(rule, { rule: "1/hour", shadow: true }),
  }),
);
