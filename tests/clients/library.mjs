import assert from "node:assert/strict";

import { Client } from "../../clients/node/index.js";

const client = new Client(process.argv[2]);
const model = await client.create("library-node", "som", { shape: [2, 2], features: ["a", "b"] });

// Calls made at once, from one reused array, are learned in order and as they were.
const sample = new Float32Array(2);
const calls = [];
for (let i = 0; i < 600; i++) calls.push(model.learn(sample.fill((i % 2) * 10 + i / 1000), i % 2 ? 7 : "7"));
assert.deepEqual(
  (await Promise.all(calls)).map(({ seen }) => seen),
  calls.map((_, i) => i + 1),
);

const version = await model.publish();
const batch = [[0, 0], new Float64Array([10, 10]), [null, NaN]];
assert.deepEqual((await model.classify(batch)).label, ["7", 7, null]);
const encoded = await model.encode(batch, { version, with: ["missing"] });
assert.deepEqual(encoded.missing, [0, 0, 2]);
assert.ok(Math.abs((await model.decode(encoded.code, version))[1][0] - 10) < 1);

const named = await Promise.all(Array.from({ length: 600 }, () => model.encode({ b: 10, a: 0 })));
const { distance } = await model.encode([10, 0], { features: ["b", "a"] });
assert.ok(named.every((each) => each.distance === distance));

await assert.rejects(model.learn([[1, 2], [3]]), { code: "bad_request", message: /row 1/ });
await assert.rejects(model.learn([[1, "2"]]), { code: "bad_request", message: /feature 1/ });
const { limits } = await client.ping();
await assert.rejects(model.learn([new Float64Array(limits.message_bytes / 8 + 1)]), { code: "too_large" });
assert.equal((await model.learn(Array(5000).fill([1, 2]))).seen, 5600);
await assert.rejects(client.model("library-absent").encode([1]), { code: "unknown_model" });

client.close();
await assert.rejects(model.encode([1, 2]), { code: "unavailable", message: /closed/ });
