/** Reports this process's role to the `auto` store: its program, its master and its addresses. */

import { subscribe, unsubscribe } from "node:diagnostics_channel";
import type { Server } from "node:net";
import { basename, join, resolve, sep } from "node:path";
import { isMainThread } from "node:worker_threads";
import type { MasterConfig } from "./addon.js";

type Addon = typeof import("./addon.js");
/** `_connectionKey` ends in the port that `listen` was given. */
type KeyedServer = Server & { _connectionKey?: string };

interface ListenMessage {
  server: Server;
  options: { port?: unknown };
}

const DEFAULT_INSPECTOR_PORT = 9229;

export function reportRole(addon: Addon): void {
  const master = findMaster();
  const { PM2_HOME, pm_exec_path: managedScript, namespace, name } = process.env;
  const isManaged = master?.server === "PM2";
  addon.declareRole({
    program: isManaged && managedScript ? managedScript : locateProgram(),
    isMainThread,
    isTest: hasLoadedTestRunner(),
    instanceName: isManaged ? JSON.stringify([PM2_HOME, namespace, name]) : undefined,
    master,
    ignoredPorts: [DEFAULT_INSPECTOR_PORT, process.debugPort],
  });
  watchServers(addon);
}

/** The environment alone is no evidence, since it passes on to any program that a worker starts. */
function findMaster(): MasterConfig | undefined {
  // Every worker has a channel to its parent, and no worker thread has.
  if (!process.send) return undefined;
  const [, script = "", ...words] = process.argv;
  const isManaged = /^ProcessContainer\w*\.js$/.test(basename(script));
  // PM2 runs all its applications through one script of its own.
  const { pm_exec_path: managed, namespace, name } = process.env;
  if (!isManaged && !require("node:cluster").isWorker) return undefined;
  return {
    server: isManaged ? "PM2" : "Node cluster",
    pid: process.ppid,
    application: JSON.stringify([script, words, managed && [managed, namespace, name]]),
  };
}

/** The main script, or the working directory where that is unknown or is a launcher such as `next`. */
function locateProgram(): string {
  // A worker thread sees its own script in `argv`.
  const script = isMainThread ? process.argv[1] : undefined;
  try {
    const path = script && require.resolve(resolve(script));
    if (path && !path.includes(`${sep}node_modules${sep}`)) return path;
  } catch {
    // After `node -e`, `argv[1]` is not a file. In a bundle, there may be no `require.resolve`.
  }
  return join(process.cwd(), "main");
}

/** A file that imports `node:test` can be run by plain `node`, which sets no variable. */
function hasLoadedTestRunner(): boolean {
  const { moduleLoadList } = process as { moduleLoadList?: string[] };
  return moduleLoadList?.includes("NativeModule internal/test_runner/harness") ?? false;
}

function watchServers(addon: Addon): void {
  const requestedPorts = new WeakMap<Server, unknown>();
  const reportServer = (server: Server, requestedPort: unknown): void => {
    const address = server.address();
    if (address === null) return;
    if (typeof address === "string") addon.declareListener(resolve(address), undefined);
    else if (Number(requestedPort) === 0) addon.declareListener(undefined, address.port);
    else addon.declareListener(`${address.address}:${address.port}`, undefined);
  };
  subscribe("tracing:net.server.listen:asyncStart", (message) => {
    const { server, options } = message as ListenMessage;
    // `listen(undefined)` binds port 0, while a descriptor or a handle is already bound.
    const isBound = "fd" in options || "handle" in options || "_handle" in options;
    if (!isBound) requestedPorts.set(server, options.port ?? 0);
  });
  subscribe("tracing:net.server.listen:asyncEnd", (message) => {
    const { server } = message as ListenMessage;
    reportServer(server, requestedPorts.get(server));
  });
  // For a server that listened before this module was loaded, and for Node before 20.16.
  const onFirstConnection = (message: unknown): void => {
    unsubscribe("net.server.socket", onFirstConnection);
    const { server } = (message as { socket: { server?: KeyedServer } }).socket;
    if (!server?._connectionKey || requestedPorts.has(server)) return;
    reportServer(server, server._connectionKey.split(":").at(-1));
  };
  subscribe("net.server.socket", onFirstConnection);
}
