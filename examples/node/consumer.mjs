// Prints the demo's orders, 32 customers at once and in order for each.

import { Client, Reject } from "outrigger";

const stopping = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stopping.abort());

const client = new Client();
const { committed } = await client.consume(
  { group: "billing", topics: ["orders"], ordering: "key", concurrency: 32, signal: stopping.signal },
  (record) => {
    const order = /** @type {{ id: number, customer: string, total_cents: number }} */ (record.json());
    if (order.total_cents < 0) throw new Reject("the total is negative");
    console.log(`order ${order.id} of ${order.customer}`);
  },
);
console.log(`committed: ${committed}`);
client.close();
