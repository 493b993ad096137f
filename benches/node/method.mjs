// The Node side of benches/method.py: settings come as one argument, figures leave as JSON.
import { readFileSync } from "node:fs";

export const settings = JSON.parse(process.argv[2]);

/** Prints the figures and exits, whatever timers and connections the peers hold. */
export function finish(figures) {
  process.stdout.write(JSON.stringify(figures), () => process.exit(0));
}

/** Keys from a file. `at` makes a new string each time, with no cached hash, as a server does. */
export function readKeys(path) {
  const bytes = readFileSync(path);
  const starts = [0];
  for (let end = bytes.indexOf(10); end >= 0; end = bytes.indexOf(10, end + 1))
    starts.push(end + 1);
  const at = (index) => bytes.toString("latin1", starts[index], starts[index + 1] - 1);
  return { count: starts.length - 1, at };
}

/** Nanoseconds a call, where `run` makes `calls` of them. */
export async function timed(calls, run) {
  const start = process.hrtime.bigint();
  await run();
  return Number(process.hrtime.bigint() - start) / calls;
}

/** Each contender's cost in each round, after `warmUp` more. The order reverses each round. */
export async function alternate(contenders, warmUp = 1) {
  const order = Object.keys(contenders);
  const costs = Object.fromEntries(order.map((name) => [name, []]));
  for (let round = -warmUp; round < settings.rounds; round++) {
    for (const name of order) {
      const cost = await contenders[name]();
      if (round >= 0) costs[name].push(cost);
    }
    order.reverse();
  }
  return costs;
}
