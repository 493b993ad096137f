// Sends requests to a loopback port at a steady rate, and prints how they were answered as JSON.
import { once } from "node:events";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const [port, rate, total] = process.argv.slice(2).map(Number);
const CONNECTIONS = 128;

// Node's own HTTP client costs more than the servers do, and they share the machine with it.
async function open() {
  const socket = connect({ port, host: "127.0.0.1", noDelay: true }).setEncoding("latin1");
  await once(socket, "connect");
  return socket;
}

async function get(socket, path) {
  socket.write(`GET ${path} HTTP/1.1\r\nHost: example\r\n\r\n`);
  for (let reply = ""; ; ) {
    reply += (await once(socket, "data"))[0];
    const [head, body] = reply.split("\r\n\r\n");
    if (body?.length === Number(/content-length: (\d+)/i.exec(head)?.[1])) return head.slice(9, 12);
  }
}

async function send(sockets, path, count) {
  const statuses = {};
  const admittedMs = [];
  const started = performance.now();
  let sent = 0;
  async function sendInTurn(socket) {
    while (sent < count) {
      const early = started + (1000 * sent++) / rate - performance.now();
      if (early > 0) await sleep(early);
      const left = performance.now();
      const status = await get(socket, path);
      statuses[status] = (statuses[status] ?? 0) + 1;
      if (status === "200") admittedMs.push(performance.now() - left);
    }
  }
  await Promise.all(sockets.map(sendInTurn));
  return { statuses, admittedMs, rate: (1000 * count) / (performance.now() - started) };
}

const sockets = await Promise.all(Array.from({ length: CONNECTIONS }, open));
await send(sockets, "/warm-up", total / 2);
console.log(JSON.stringify(await send(sockets, "/work", total)));
for (const socket of sockets) socket.destroy();
