import cluster from "node:cluster";
import { once } from "node:events";
import { readdirSync, rmSync } from "node:fs";

/** Runs `work` on each of `tasks` in a cluster worker of its own, in turn, and prints the results. */
export async function inWorkers(tasks, work) {
  if (cluster.isWorker) return void process.send(await work(tasks[cluster.worker.id - 1]));
  const answers = [];
  for (const _ of tasks) {
    const worker = cluster.fork();
    const [answer] = await once(worker, "message");
    answers.push(answer);
    worker.kill();
  }
  console.log(JSON.stringify(answers));
  for (const file of readdirSync("/dev/shm")) {
    if (new RegExp(`auto@\\d+\\.${process.pid}\\.`).test(file)) rmSync(`/dev/shm/${file}`);
  }
}
