// A client's producers: the ids under which it numbers each model's batches, and which it releases when done.

import { randomUUID } from "node:crypto";

import { now } from "./connection.js";

export const LONGEST_PAUSE = 6 * 3600 * 1000; // A daemon forgets an idle producer after a day.
const SMALL = 512; // bytes that are sent without asking for the daemon's limits
const FIELD_BYTES = 64;

/**
 * `settled` says that no copy of any of its requests can still reach the daemon.
 * @typedef {{id: string, seq: number, heardAt: number, settled: boolean}} Producer
 * @typedef {[model: string, producer: Producer]} Entry
 */

export class Producers {
  #connection;
  /** @type {Map<string, Producer>} */
  #idle = new Map();

  /** @param {import("./connection.js").Connection} connection */
  constructor(connection) {
    this.#connection = connection;
  }

  /** A producer for one call alone. @param {string} model @returns {Promise<Producer>} */
  async take(model) {
    const producer = this.#idle.get(model);
    this.#idle.delete(model);
    if (producer && now() - producer.heardAt <= LONGEST_PAUSE) return producer;
    if (producer) await this.discard(model, producer);
    return { id: randomUUID(), seq: 1, heardAt: now(), settled: true };
  }

  /** @param {string} model @param {Producer} producer */
  giveBack(model, producer) {
    this.#idle.set(model, producer);
  }

  /** @param {string} model @param {Producer} producer */
  discard(model, producer) {
    return this.#release([[model, producer]]);
  }

  releaseAll() {
    const entries = [...this.#idle];
    this.#idle.clear();
    return this.#release(entries);
  }

  /** Lets the daemon forget them now, not in a day. It is brief, and never fails. @param {Entry[]} entries */
  async #release(entries) {
    // A daemon that forgot an unsettled producer could learn a late copy of its request a second time.
    const done = entries.filter(([, { settled, seq }]) => settled && seq > 1);
    const largest = done.reduce((most, [model, { id }]) => Math.max(most, model.length + id.length + 8), 1);
    try {
      let room = SMALL;
      if (done.length * largest > room) {
        const { limits } = await this.#connection.callBriefly({ op: "ping" });
        room = Math.min(limits.message_bytes, limits.list_bytes ?? Infinity) - FIELD_BYTES;
      }
      while (done.length) {
        const some = done.splice(0, Math.max(Math.floor(room / largest), 1));
        const producers = Object.fromEntries(some.map(([model, { id }]) => [model, [id]]));
        await this.#connection.callBriefly({ op: "release", producers });
      }
    } catch {
      // The daemon is away, busy or older than this op, or the key may no longer write.
    }
  }
}
