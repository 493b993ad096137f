/** The native addon (`crates/tidegate-node`), and promises for the tasks that it completes later. */

import { type Handle, Slot } from "./addon.js";
import { createError, createTypeMismatch, toCamelCase } from "./errors.js";
import { loadAddon } from "./load.js";
import { reportRole } from "./servers.js";
import type { Logger } from "./types.js";

export type RuleHandle = Handle<"Rule">;

export const native = loadAddon();
/** Shared with the addon, indexed by `Slot`, and valid only until the next native call. */
const values = new Float64Array(native.VALUE_COUNT);

// Exported separately, so that this module reads a constant and not a property of `exports`.
export { values };
export const context = native.createContext(values, createError, processEvents);
/** The functions that every request calls, without the overhead of `napi`'s wrapper. */
export const entryPoints = native.createEntryPoints();

reportRole(native);

export function copyValues(start: number, end: number): number[] {
  const copy = new Array<number>(end - start);
  for (let index = start; index < end; index++) copy[index - start] = values[index];
  return copy;
}

interface PendingTask {
  read(): unknown;
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

const pendingTasks: (PendingTask | undefined)[] = [];
let pendingCount = 0;

function addTask(taskId: number, task: PendingTask): void {
  pendingTasks[taskId] = task;
  if (pendingCount++ === 0) native.setKeepAlive(context, true);
}

function removeTask(taskId: number): PendingTask | undefined {
  const task = pendingTasks[taskId];
  pendingTasks[taskId] = undefined;
  if (--pendingCount === 0) native.setKeepAlive(context, false);
  return task;
}

/** The result of the task that the last native call spawned. `read` takes it from {@link values}. */
export function awaitTask(): Promise<void> | undefined;
export function awaitTask<T>(read: () => T): T | Promise<T>;
export function awaitTask(read: () => unknown = readNothing): unknown {
  const taskId = values[Slot.TaskId] | 0;
  if (taskId < 0) return read();
  return new Promise((resolve, reject) => addTask(taskId, { read, resolve, reject }));
}

function readNothing(): void {}

/** Calls `done` when the task that the last native call spawned completes. Returns its canceller. */
export function onTaskComplete(done: () => void): () => void {
  const taskId = values[Slot.TaskId] | 0;
  const task = { read: readNothing, resolve: done, reject: done };
  if (taskId < 0) Promise.resolve().then(done);
  else addTask(taskId, task);
  return () => {
    if (taskId < 0 || pendingTasks[taskId] !== task) return;
    native.cancelTask(context, taskId);
    removeTask(taskId);
  };
}

function processEvents(): void {
  for (;;) {
    let task: PendingTask | undefined;
    try {
      native.pollWokenTasks(context);
      const taskId = values[Slot.TaskId] | 0;
      if (taskId < 0) break;
      // Removed first, because `read` may spawn a task that gets the same id.
      task = removeTask(taskId);
      task?.resolve(task.read());
    } catch (error) {
      if (!task) {
        const taskId = values[Slot.TaskId] | 0;
        task = removeTask(taskId);
        // A task that panicked is still registered.
        native.cancelTask(context, taskId);
      }
      task?.reject(error);
    }
  }
  flushLogRecords();
}

const consoleLogger: Logger = { warn: (line) => console.warn(`tidegate: ${line}`) };
let logger = consoleLogger;

function flushLogRecords(): void {
  const records = native.takeLogRecords(context) ?? [];
  for (const { level, message } of records) log(level, toCamelCase(message));
}

/** Writes `line` to the user's logger. */
export function log(level: keyof Logger, line: string): void {
  try {
    logger[level === "error" && !logger.error ? "warn" : level]?.(line);
  } catch (error) {
    console.error("tidegate: the logger threw on the line", JSON.stringify(line), error);
  }
}

/** Logs an `error` that has no caller to be thrown to. `effect` says what it leaves undone. */
export function logFailure(effect: string, error: unknown): void {
  log(
    "error",
    `${effect}: ${JSON.stringify(error instanceof Error ? error.message : typeof error)}`,
  );
}

// An idle limiter does not keep the event loop alive, so records may still be queued at exit.
process.once("exit", flushLogRecords);

/**
 * Sends Tidegate's log to `destination`, which may be `console`, pino or winston. If it has `info`,
 * it also receives denials and the selected store. By default, and after `setLogger(null)`,
 * warnings go to `console.warn`. Each worker thread has its own logger.
 */
export function setLogger(destination: Logger | null): void {
  if (destination !== null && typeof destination?.warn !== "function") {
    throw createTypeMismatch("logger", destination, "an object with a warn method, or null");
  }
  flushLogRecords();
  logger = destination ?? consoleLogger;
  native.setInfoEnabled(context, typeof logger.info === "function");
}
