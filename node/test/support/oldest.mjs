// With `--import`, this makes the tests load the frameworks that `make test-node-oldest` installs.
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const DIRECTORY = new URL("../../../.tools/node-oldest/", import.meta.url);
const PACKAGES = /^(express4|fastify|koa|hono|@(fastify|koa|hono)\/[\w-]+)(\/|$)/;

export function resolve(specifier, context, nextResolve) {
  if (!PACKAGES.test(specifier)) return nextResolve(specifier, context);
  const name = specifier === "express4" ? "express" : specifier;
  return nextResolve(name, { ...context, parentURL: DIRECTORY.href });
}

if (isMainThread) register(import.meta.url);
