// Usage: node example.js ENDPOINT MODEL [KEYS]
// Each line of input is a label and a sample to learn, or "?" and a sample to encode and classify.

import { createInterface } from "node:readline";

import { Client } from "somstream";

const [endpoint, name, keys] = process.argv.slice(2);
const client = new Client(endpoint, { keys, timeout: Number(process.env.TIMEOUT_MS ?? 30_000) });
try {
  const model = await client.create(name, "som");
  for await (const line of createInterface({ input: process.stdin })) {
    const [label, ...values] = line.trim().split(/\s+/);
    const x = values.map(Number);
    try {
      if (label === "?") {
        const { version, code, distance } = await model.encode(x);
        console.log(version, code, distance, (await model.classify(x)).label);
      } else {
        console.log("seen", (await model.learn(x, label)).seen);
      }
    } catch (error) {
      const { code, message } = /** @type {import("somstream").SomstreamError} */ (error);
      console.log(`${code}: ${message}`);
    }
  }
} finally {
  await client.close();
}
