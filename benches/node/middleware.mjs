// Nanoseconds a request through Node's whole HTTP stack, on connections that live in memory: a
// real socket would cost more, and vary more, than what is being measured.
import assert from "node:assert/strict";
import { createServer } from "node:http";
import { Duplex } from "node:stream";
import express from "express";
import Fastify from "fastify";
import { rateLimit as oursForExpress } from "tidegate/express";
import { rateLimit as oursForFastify } from "tidegate/fastify";
import { finish, settings, timed } from "./method.mjs";
import { expressRateLimit, fastifyRateLimit } from "./peers/index.mjs";

const { limit } = settings;
const windowMs = 3_600_000;
const bothSets = settings.headers === 6;
const options = { rule: `${limit}/hour`, ...(bothSets ? {} : { headers: ["x-ratelimit"] }) };

const HEADERS = ["X-RateLimit-", ...(bothSets ? ["RateLimit-"] : [])].flatMap((set) =>
  ["Limit", "Remaining", "Reset"].map((name) => set + name),
);

/** What any limiter must do: read the address, leave its result, and set the headers. */
function floor(request, response, next) {
  request.rateLimit = request.ip;
  for (const name of HEADERS) response.setHeader(name, "1000000000");
  next();
}

// One app serves all the contenders. Several in a process would spoil each other's inline caches
// by more than a limiter takes.
let turn;
const servers = {
  Express() {
    const limiters = {
      none: (_request, _response, next) => next(),
      ours: oursForExpress(options),
      peer: expressRateLimit({ limit, windowMs, standardHeaders: bothSets }),
      floor,
    };
    const app = express();
    app.use((request, response, next) => limiters[turn](request, response, next));
    app.get("/:limiter", (_, response) => response.send("ok"));
    return [createServer(app), Object.keys(limiters)];
  },
  async Fastify() {
    const limiters = {
      none() {},
      ours: (scope) => scope.register(oursForFastify(options)),
      peer: (scope) => scope.register(fastifyRateLimit, { max: limit, timeWindow: windowMs }),
    };
    const app = Fastify();
    for (const [name, register] of Object.entries(limiters)) {
      app.register(async (scope) => {
        await register(scope);
        scope.get(`/${name}`, () => "ok");
      });
    }
    await app.ready();
    return [app.server, Object.keys(limiters)];
  },
};

/** Connects from `remoteAddress`, and returns a function that makes one request. */
function connect(server, remoteAddress, path) {
  const request = Buffer.from(`GET ${path} HTTP/1.1\r\nHost: localhost\r\n\r\n`);
  let answered;
  const socket = new Duplex({
    decodeStrings: false,
    read() {},
    writev(chunks, done) {
      done();
      answered(chunks[0].chunk);
    },
  });
  server.emit("connection", Object.assign(socket, { remoteAddress }));
  return () =>
    new Promise((resolve) => {
      answered = resolve;
      socket.push(request);
    });
}

const [server, limiters] = await servers[settings.framework]();
const clients = {};
for (const limiter of limiters) {
  clients[limiter] = settings.addresses.map((address) => connect(server, address, `/${limiter}`));
  turn = limiter;
  const head = String(await clients[limiter][0]());
  assert.match(head, /^HTTP\/1.1 200/);
  const sent = head.match(/ratelimit-(limit|remaining|reset):/gi) ?? [];
  assert.equal(sent.length, limiter === "none" ? 0 : settings.headers, head);
}

const lists = () => Object.fromEntries(limiters.map((limiter) => [limiter, []]));

/**
 * The time of each request, from every address. The collector's phases change that by more than a
 * limiter does, so the contenders change places at random after each one.
 */
async function timeRequests() {
  const times = lists();
  for (const index of settings.addresses.keys()) {
    for (const waiting = [...limiters]; waiting.length > 0; ) {
      [turn] = waiting.splice(Math.random() * waiting.length, 1);
      times[turn].push(await timed(1, clients[turn][index]));
    }
  }
  return Object.entries(times);
}

const medians = lists();
for (let round = -settings.rounds / 2; round < settings.rounds; round++) {
  for (const [limiter, times] of await timeRequests()) {
    if (round >= 0) medians[limiter].push(times.sort((a, b) => a - b)[times.length >> 1]);
  }
}
finish(medians);
