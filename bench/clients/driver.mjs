// driver.py and tally.py, for the adapters that run on Node.
import { createInterface } from "node:readline";

const BODY_BYTES = 256;
const times = (count, make) => Array.from({ length: count }, (_, i) => make(i));
const message = (i, due = 0) => ({ i, due, pad: "x".repeat(BODY_BYTES - `{"i":${i},"due":${due},"pad":""}`.length) });

export async function main(adapter) {
  let senders, work, seen, tally, finish, finished;

  function handle(body) {
    if (seen[body.i]) return void tally.duplicates++;
    if (body.due) tally.late_ms.push(Date.now() - body.due);
    seen[body.i] = 1;
    if (--tally.lost === 0) finish();
  }

  const commands = {
    install: async ({ url }) => void (await adapter.install(url)),
    connect: async ({ url, connections }) => void (senders = await adapter.producer(url, connections)),
    prepare: async ({ url, options }) => void (work = await adapter.worker(url, options, handle)),
    start: () => void work(),

    async enqueue({ count, seconds, batch, producers }) {
      const start = performance.now();
      const elapsed = () => (performance.now() - start) / 1000;
      let sent = 0;
      async function produce() {
        while (sent < count && elapsed() < seconds) {
          const first = sent;
          sent = Math.min(sent + batch, count);
          if (batch === 1) await senders.send(message(first));
          else await senders.sendBatch(times(sent - first, (i) => message(first + i)));
        }
      }
      await Promise.all(times(producers, produce));
      return { sent, seconds: elapsed() };
    },

    async schedule({ dues }) {
      const bodies = dues.map((due, i) => message(i, due));
      for (let i = 0; i < bodies.length; i += 100) await senders.sendBatch(bodies.slice(i, i + 100));
    },

    expect({ count }) {
      seen = new Uint8Array(count);
      tally = { lost: count, duplicates: 0, late_ms: [] };
      finished = new Promise((resolve) => (finish = resolve));
    },

    async result({ seconds }) {
      const timer = setTimeout(finish, seconds * 1000);
      await finished;
      clearTimeout(timer);
      return tally;
    },
  };

  for await (const line of createInterface({ input: process.stdin })) {
    const [command, args] = JSON.parse(line);
    console.log(JSON.stringify((await commands[command](args)) ?? {}));
  }
  process.exit(0);
}
