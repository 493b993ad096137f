// The three stores, for tests that must hold on each.
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readdirSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";
import { after, before, describe } from "node:test";

export const uniqueName = () => `test-${randomUUID()}`;

export async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

export class Redis {
  async start(...options) {
    this.port ??= await freePort();
    this.url = `redis://127.0.0.1:${this.port}`;
    const settings = ["--port", this.port, "--bind", "127.0.0.1", "--save", "", ...options];
    this.process = spawn("redis-server", settings, { stdio: ["ignore", "pipe", "inherit"] });
    await once(this.process, "spawn");
    for await (const line of createInterface(this.process.stdout)) {
      if (line.includes("Ready to accept connections")) return this;
    }
    throw new Error("redis-server did not start");
  }

  async stop() {
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }
}

/** A server for the tests of the enclosing suite. */
export function redisServer() {
  const redis = new Redis();
  before(() => redis.start());
  after(() => redis.stop());
  return redis;
}

/** The URL of a segment that is removed after the enclosing suite. */
export function segment() {
  const name = uniqueName();
  after(() => {
    for (const file of readdirSync("/dev/shm")) {
      if (file.includes(name)) rmSync(`/dev/shm/${file}`);
    }
  });
  return `shm://${name}`;
}

/** Declares `suite` once a store. Its argument gives the options for a budget nobody has used. */
export function onEachStore(suite) {
  // A loaded machine must not look like an outage.
  const options = (store) => ({
    store,
    name: uniqueName(),
    timeoutMs: 30_000,
    onStoreError: "raise",
  });
  describe("in memory", () => suite(() => options("memory://")));
  describe("on shared memory", () => {
    const url = segment();
    suite(() => options(url));
  });
  describe("on Redis", () => {
    const redis = redisServer();
    suite(() => options(redis.url));
  });
}
