import cors from "@fastify/cors";
import Fastify from "fastify";
import { rateLimit } from "tidegate/fastify";
import {
  contractFor,
  getCorsHeaders,
  HOST,
  port,
  prefix,
  ROUTES,
  site,
  trustProxy,
} from "./contract.mjs";

const contract = contractFor(
  (request, name) => request.headers[name],
  (reply) => reply.statusCode,
  (_request, reply) => reply.code(409).send("own"),
);
const ok = async () => ({ ok: true });

const app = Fastify({ trustProxy });
const gate = rateLimit({
  ...site,
  limits: contract.limits,
  onDenied(request, reply) {
    if (request.headers["x-custom"]) reply.code(418).send("custom");
  },
});

async function authenticate(request, reply) {
  request.user = contract.authenticate(request);
  if (!request.user) return reply.code(401).send();
}

async function routes(scope) {
  await scope.register(gate);
  await scope.register(cors, {
    delegator({ url, headers }, callback) {
      callback(null, { origin: Boolean(getCorsHeaders(url, headers.origin)) });
    },
  });
  for (const route of ROUTES) {
    scope.all(route, async (request, reply) => {
      const [status, body] = await contract.answer(route, request, request.rateLimit, gate);
      return reply.code(status).send(body);
    });
  }
  const byUser = rateLimit({
    ...site,
    limits: [{ rule: "2/hour", key: (request) => request.user }],
  });
  scope.all("/items/:item", { onRequest: rateLimit({ ...site, limits: ["3/hour"] }) }, ok);
  scope.all("/loose", { onRequest: rateLimit({ ...site, limits: ["10/hour"] }) }, ok);
  scope.all("/account", { preHandler: [authenticate, byUser] }, ok);
  const createLimit = (rule) => rateLimit({ ...site, limits: [rule] });
  scope.all("/refund", { onRequest: createLimit("1/hour") }, ok);
  scope.all("/twin/a", { onRequest: createLimit("2/hour") }, ok);
  scope.all("/twin/b", { onRequest: createLimit("2/hour") }, ok);
  scope.all("/guarded/account", { onRequest: authenticate }, ok);
  const declareLimit = (request, reply, done) =>
    rateLimit({ ...site, limits: ["2/hour"] })(request, reply, done);
  scope.all("/inline", { onRequest: declareLimit }, ok);
  scope.all("/stream", (request, reply) =>
    reply.send(contract.stream(request, reply.raw, request.rateLimit)),
  );
}

// Only the root's hooks see a request that matches no route.
await (prefix ? app.register(routes, { prefix }) : routes(app));
await app.listen({ host: HOST, port });
