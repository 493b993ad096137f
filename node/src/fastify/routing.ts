/** Records the routes and hooks of each Fastify app as they are declared. */

import { subscribe } from "node:diagnostics_channel";
import type { FastifyInstance, FastifyReply, FastifyRequest, RouteOptions } from "fastify";
import { formatMount, formatRoute, type Placement, type Search } from "../http/framework.js";

export type Hook = (
  request: FastifyRequest,
  reply: FastifyReply,
  done: (error?: Error) => void,
) => void;

interface Routing {
  /** With the scope that each was declared in. */
  routes: [scope: FastifyInstance, route: RouteOptions][];
  placements: Placement<FastifyRequest>[];
  /** The hooks of `@fastify/cors`. */
  corsHooks: [scope: FastifyInstance, hook: Hook][];
  /** Whether recording began before the first route. */
  isComplete: boolean;
}

const routingByServer = new WeakMap<object, Routing>();
const recordingFunctions = new WeakSet<object>();

const isWithin = (inner: FastifyInstance, scope: FastifyInstance) =>
  inner === scope || Object.prototype.isPrototypeOf.call(scope, inner);

function getRouting(app: FastifyInstance, isComplete: () => boolean): Routing {
  const known = routingByServer.get(app.server);
  if (known) return known;
  const routing: Routing = { routes: [], placements: [], corsHooks: [], isComplete: isComplete() };
  routingByServer.set(app.server, routing);
  // As the first `onRoute` hook, it sees each route's hooks before instrumentation wraps them.
  app.addHook("onRoute", function (route) {
    const { method, url, onRequest, preValidation, preHandler } = route;
    const scope = formatRoute([method].flat(), url);
    routing.routes.push([this, route]);
    for (const handler of [onRequest, preValidation, preHandler].flat()) {
      if (handler) routing.placements.push({ handler, scope });
    }
  });
  return routing;
}

/** Wraps `addHook`, since Fastify neither lists a scope's hooks nor reports a new one. */
function recordHooks(app: FastifyInstance, { placements, corsHooks }: Routing): void {
  let owner = app;
  while (!Object.hasOwn(owner, "addHook")) owner = Object.getPrototypeOf(owner);
  const addHook = owner.addHook as (name: string, hook: Hook) => FastifyInstance;
  if (recordingFunctions.has(addHook)) return;
  function addRecordedHook(this: FastifyInstance, name: string, hook: Hook): FastifyInstance {
    placements.push({ handler: hook, scope: formatMount(this.prefix) });
    if (hook?.name === "handleCors" && hook.length === 3) corsHooks.push([this, hook]);
    return addHook.call(this, name, hook);
  }
  recordingFunctions.add(addRecordedHook);
  Reflect.set(owner, "addHook", addRecordedHook);
}

// A plugin that is not awaited loads after its app's routes, too late to hear of them by itself.
subscribe("fastify.initialization", (message) => {
  const app = (message as { fastify: FastifyInstance }).fastify;
  const routing = getRouting(app, () => true);
  recordHooks(app, routing);
});

/** Records that `plugin` covers `app`. Returns whether all the app's routes are known. */
export function recordPlugin(app: FastifyInstance, plugin: object): boolean {
  const routing = getRouting(app, () => app.printRoutes().startsWith("(empty"));
  // Instrumentation may have wrapped `addHook` since, and would hide the hooks' identity.
  recordHooks(app, routing);
  routing.placements.push({ handler: plugin, scope: formatMount(app.prefix) });
  return routing.isComplete;
}

/** Calls `visit` for each route in the scope of `app`, declared before or after now. */
export function forEachRoute(app: FastifyInstance, visit: (route: RouteOptions) => void): void {
  for (const [scope, route] of routingByServer.get(app.server)?.routes ?? []) {
    if (isWithin(scope, app)) visit(route);
  }
  app.addHook("onRoute", visit);
}

export function search(server: object): Search<FastifyRequest> {
  return { placements: routingByServer.get(server)?.placements ?? [] };
}

/** The hook of `@fastify/cors` that covers `request`. */
export function findCorsHook({ server }: FastifyRequest): Hook | undefined {
  return routingByServer
    .get(server.server)
    ?.corsHooks.find(([scope]) => isWithin(server, scope))?.[1];
}
