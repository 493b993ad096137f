// The part of ../README.md that is the same in every Node framework. A framework's app supplies
// `header(request, name)`, its routing and its responses.
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { setLogger } from "tidegate";

setLogger(console);

const { APP_NAME, CLIENT_ADDRESS_HEADER, HEADERS, PORT, TRUSTED_PROXIES } = process.env;

export const HOST = "127.0.0.1";
export const port = Number(PORT);
/** What the app is to be mounted under, if anything. */
export const prefix = process.env.SCRIPT_NAME;
/** Whether the framework itself is to believe all of X-Forwarded-For. */
export const trustProxy = process.argv.includes("--trust-proxy");

/** Those without a later stage or a stream, which each framework writes in its own way. */
export const ROUTES = [
  ...["/free", "/login", "/read", "/api/orders", "/api/users", "/global", "/shared/a", "/shared/b"],
  ...["/plan", "/cost", "/skip", "/message", "/custom", "/shadow/only", "/shadow/enforced", "/ban"],
  ...["/basic", "/guess", "/broken", "/queue", "/slow-queue", "/peek", "/reset"],
  ...["/tuple", "/own", "/each/a/:id", "/each/b", "/cors", "/confirm", "/abandon"],
];

/** What every gate of the app is given. */
export const site = {
  name: APP_NAME,
  timeoutMs: 30_000,
  exemptAddresses: ["127.255.0.0/16"],
  ...(TRUSTED_PROXIES && { trustedProxies: Number(TRUSTED_PROXIES) || [TRUSTED_PROXIES] }),
  clientAddressHeader: CLIENT_ADDRESS_HEADER,
  ...(HEADERS && { headers: [HEADERS] }),
};

/** The headers for a response to /cors. With them, a preflight is answered by a 204. */
export function getCorsHeaders(path, origin) {
  return path.endsWith("/cors") && origin ? { "Access-Control-Allow-Origin": origin } : undefined;
}

/** `sendOwn` is the `onDenied` of /own. */
export function contractFor(header, status, sendOwn) {
  const report = (event, request) => console.log(event, header(request, "x-trace"));
  const user = (request) => header(request, "x-user");

  async function plan(request) {
    report("plan", request);
    const name = header(request, "x-plan");
    if (name === "staff") return null;
    return name === "member" ? "4/hour" : "2/hour";
  }

  function broken() {
    throw new Error("no such user");
  }

  function failIfRequested(request, callbackName) {
    if (header(request, "x-throw") === callbackName) throw new Error(`${callbackName} failed`);
  }

  const limits = [
    { path: "/basic", rule: "3/hour", name: "basic" },
    { path: "/login", rule: "3/hour" },
    { path: "/read", rule: "2/hour", methods: ["GET"] },
    { path: "/api/*", rule: "5/hour", name: "api-address" },
    { path: "/api/*", rule: "2/hour", name: "api-key", key: "header:X-API-Key" },
    { path: "/global", rule: "2/hour", key: "global" },
    { path: "/shared/a", rule: "2/hour", name: "shared" },
    { path: "/shared/b", rule: "2/hour", name: "shared" },
    { path: "/items/*", rule: "10/hour" },
    { path: "/loose", rule: "2/hour" },
    { path: "/account", rule: "4/hour" },
    { path: "/plan", rule: "6/hour" },
    { path: "/plan", rule: plan, key: user },
    { path: "/cost", rule: "10/hour", cost: (request) => Number(header(request, "x-cost")) },
    { path: "/skip", rule: "1/hour", skip: (request) => Boolean(header(request, "x-skip")) },
    { path: "/guess", rule: "3/hour", name: "guess", countWhen: (reply) => status(reply) === 401 },
    { path: "/broken", rule: "1/hour", key: broken },
    { path: "/message", rule: "1/hour", message: 'Slow down, "please".' },
    { path: "/custom", rule: "1/hour" },
    { path: "/shadow/*", rule: "1/hour", name: "trial", shadow: true },
    { path: "/shadow/enforced", rule: "3/hour" },
    { path: "/ban", rule: "1/hour", name: "ban", banMs: 24 * 3_600_000 },
    { path: "/stream", rule: "1000/hour", name: "tokens", cost: 400 },
    { path: "/queue", rule: "20/s queue 20" },
    { path: "/slow-queue", rule: "1/minute queue 3" },
    {
      path: "/guarded/*",
      rule: "2/hour",
      skip: (request) => failIfRequested(request, "skip") ?? Boolean(header(request, "x-skip")),
      cost: (request) => failIfRequested(request, "cost") ?? 1,
    },
    { path: "/refund", rule: "4/hour", key: "header:X-Tenant" },
    {
      path: "/tuple",
      rule: "2/hour",
      key: (request) => [user(request), header(request, "x-tenant")],
    },
    { path: "/own", rule: "1/hour", onDenied: sendOwn },
    { path: "/confirm", rule: "2/hour", ban: "24h", countWhen: (reply) => status(reply) === 401 },
    { path: "/abandon", rule: "1/s queue 4" },
    { path: "/cors", rule: "2/hour" },
    { path: "/each/*", rule: "2/hour", perRoute: true },
  ];

  function authenticate(request) {
    report("authenticate", request);
    return user(request);
  }

  /** The status and JSON body of one of ROUTES. */
  async function answer(route, request, decision, gate) {
    const [name, key] = [header(request, "x-name"), header(request, "x-key")];
    switch (route) {
      case "/basic":
        return [200, { remaining: decision?.remaining ?? null }];
      case "/abandon":
        report("handled", request);
        break;
      case "/confirm":
      case "/guess":
        report("guess", request);
        await sleep(Number(header(request, "x-wait-ms") ?? 0));
        return [header(request, "x-password") === "right" ? 200 : 401, {}];
      case "/broken":
        report("reached", request);
        break;
      case "/queue":
      case "/slow-queue":
        return [200, { at: Date.now() / 1000 }];
      case "/peek":
        return [200, { remaining: (await gate.peekAsync(name, key)).remaining }];
      case "/reset":
        await gate.resetAsync(name, key);
    }
    return [200, { ok: true }];
  }

  /** The chunks of /stream. It settles once `response`, Node's own, has ended. */
  function stream(request, response, decision) {
    response.once("finish", async () => {
      await decision.settleAsync("tokens", Number(header(request, "x-tokens")));
      report("settled", request);
    });
    return Readable.from(["one", "two", "three"].map((chunk) => Buffer.from(chunk)));
  }

  return { limits, authenticate, answer, stream };
}
