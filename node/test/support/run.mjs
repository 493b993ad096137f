// Running code in a process of its own, and waiting without a fixed sleep.
import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));

export function run(command, args, options = {}) {
  // The test runner marks its own children, and these are not.
  const { NODE_TEST_CONTEXT: _, ...env } = { ...process.env, ...options.env };
  env.TIDEGATE_TESTING ??= "1";
  return promisify(execFile)(command, args, { cwd: ROOT, timeout: 120_000, ...options, env });
}

/** Runs the async function `main` with `given` as arguments, and gives the process's output. */
export function runAlone(main, ...given) {
  const source = `await (${main})(...${JSON.stringify(given)})`;
  return run(process.execPath, ["--expose-gc", "--input-type=module", "--eval", source]);
}

export async function until(condition) {
  const deadline = performance.now() + 60_000;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`still false: ${condition}`);
    await sleep(5);
  }
}
