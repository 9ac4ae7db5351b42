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
await assert.rejects(model.learn([[1, {}]]), { code: "bad_request", message: /feature 1/ });
await assert.rejects(model.learn([[1, 2], [1, "2"]]), { code: "bad_request", message: /row 1, feature 'b'/ });
const { limits } = await client.ping();
await assert.rejects(model.learn([new Float64Array(limits.message_bytes / 8 + 1)]), { code: "too_large" });
assert.equal((await model.learn(Array(5000).fill([1, 2]))).seen, 5600);
await assert.rejects(client.model("library-absent").encode([1]), { code: "unknown_model" });

const log = await client.create("times-node", "som");
const times = [new Date(1.7e12), 1.7e9 + 1, "2023-11-14T22:13:22Z"];
assert.equal((await log.learn([[1], [2]], undefined, { time: times.slice(0, 2) })).seen, 2);
const grown = await log.learn([[1], [2], [3]], undefined, { time: times, only_new: true });
assert.deepEqual([grown.seen, grown.skipped], [3, 2]);
assert.equal((await log.learn([3], undefined, { time: new Date(1.7e12 + 2000), onlyNew: true })).skipped, 1);
assert.equal((await log.learn([[4]], undefined, { time: Float64Array.of(1.7e9 + 3), only_new: true })).skipped, 0);
await assert.rejects(log.learn([5], undefined, { time: Date.now() }), { message: /milliseconds/ });
await assert.rejects(log.learn([5], undefined, { time: new Date("soon") }), { message: /invalid Date/ });

const orders = await client.create("orders-node", "lvq");
for (const duplicate of [false, true]) {
  assert.equal((await orders.learn([[0], [9]], [true, 1], { token: "order 7" })).duplicate, duplicate);
}
assert.deepEqual((await orders.classify([[0], [9]])).label, [true, 1]);

const modes = await client.create("words-node", "som", { shape: [2, 2], features: ["heat", "mode"] });
await modes.learn(Array.from({ length: 600 }, (_, i) => [(i % 2) * 10 + (i % 7) / 10, i % 2 ? "run" : "idle"]));
await modes.learn({ heat: 10, mode: "run" });
await modes.publish();
const found = await modes.encode([[0.3, "idle"], [10.3, null], [10.3, "purge"]]);
assert.deepEqual((await modes.decode(found.code, found.version)).map((row) => row[1]), ["idle", "run", "run"]);
assert.deepEqual(found.novelty.map((novelty) => novelty > 1), [false, false, true]);

client.close();
await assert.rejects(model.encode([1, 2]), { code: "unavailable", message: /closed/ });
