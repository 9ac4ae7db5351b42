// A client for the somstream daemon. index.d.ts documents its interface.

import { endianness } from "node:os";

import { Connection, now } from "./connection.js";
import { SomstreamError } from "./errors.js";
import { LONGEST_PAUSE, Producers } from "./producers.js";

export { SomstreamError };

const SMALL = 32 * 1024; // bytes that are sent without asking for the daemon's limit
const DOUBLES = endianness() === "LE" ? "<f8" : ">f8";

export class Client {
  #connection;
  #producers;
  /** @type {Promise<void> | undefined} */
  #closing;
  /** @type {Map<string, Model>} */
  #models = new Map();

  /** @param {string} [endpoint] @param {import("./index.js").ClientOptions} [options] */
  constructor(endpoint = "tcp://127.0.0.1:7766", { timeout = 30_000, keys } = {}) {
    // Retries must end long before the daemon could have forgotten what it learned.
    if (!(timeout > 0 && timeout <= LONGEST_PAUSE)) {
      throw new SomstreamError("bad_request", `timeout must be between 1 and ${LONGEST_PAUSE} milliseconds`);
    }
    this.#connection = new Connection(endpoint, timeout, keys);
    this.#producers = new Producers(this.#connection);
  }

  ping() {
    return this.#connection.call({ op: "ping" });
  }

  /** @param {string} name @param {string} kind @param {Record<string, unknown>} [options] */
  async create(name, kind, options = {}) {
    await this.#connection.call({ op: "create", model: name, kind, options });
    return this.model(name);
  }

  /** @param {string} name */
  model(name) {
    const model = this.#models.get(name) ?? new Model(this.#connection, this.#producers, name);
    this.#models.set(name, model);
    return model;
  }

  close() {
    return (this.#closing ??= this.#connection.close(() => this.#producers.releaseAll()));
  }
}

class Model {
  #connection;
  #producers;
  /** @type {Promise<unknown>} */
  #learning = Promise.resolve();
  /** @type {number | undefined} */
  #mostBytes;

  /** @param {Connection} connection @param {Producers} producers @param {string} name */
  constructor(connection, producers, name) {
    this.#producers = producers;
    this.#connection = connection;
    this.name = name;
  }

  /** @param {any} x @param {any} [y] @param {import("./index.js").LearnOptions} [options] */
  async learn(x, y, { features, time, token, onlyNew, only_new = onlyNew } = {}) {
    // Copied now, since the caller may reuse its arrays while this waits for its turn.
    const request = { op: "learn", ...onWire(x), y: structuredClone(y), features: features?.slice(), token };
    Object.assign(request, { time: isList(time) ? Array.from(time, inSeconds) : inSeconds(time), only_new });
    const learned = this.#learning.then(() => this.#deliver(request));
    this.#learning = learned.catch(() => {});
    return learned;
  }

  /** @param {any} x @param {object} [options] */
  async encode(x, options) {
    return this.#call({ ...options, op: "encode", ...onWire(x) });
  }

  /** @param {any} x @param {object} [options] */
  async classify(x, options) {
    return this.#call({ ...options, op: "classify", ...onWire(x) });
  }

  /** @param {number | number[]} code @param {string} version */
  async decode(code, version) {
    return (await this.#call({ op: "decode", code, version })).x;
  }

  async publish() {
    return (await this.#call({ op: "publish" })).version;
  }

  /** A repeat carries the same number, by which the daemon knows not to learn it again. @param {object} request */
  async #deliver(request) {
    const producer = await this.#producers.take(this.name);
    let inDoubt = false;
    const onDoubt = () => {
      inDoubt = true;
      producer.settled = false;
    };
    try {
      const reply = await this.#call({ ...request, producer: producer.id, seq: producer.seq }, onDoubt);
      this.#producers.giveBack(this.name, { ...producer, seq: producer.seq + 1, heardAt: now() });
      return reply;
    } catch (error) {
      const code = error instanceof SomstreamError && error.code;
      // Unless this number is surely unused, it must never be given to other samples.
      if (!inDoubt && (code === "bad_request" || code === "too_large")) this.#producers.giveBack(this.name, producer);
      else await this.#producers.discard(this.name, producer);
      if (code !== "out_of_order") throw error;
      throw new SomstreamError(code, `samples were lost: ${this.name} was restored from an older copy, or replaced`);
    }
  }

  /** @param {Record<string, any>} request @param {() => void} [onDoubt] */
  async #call(request, onDoubt) {
    const bytes = request.x?.data?.byteLength ?? 0;
    if (bytes > SMALL) {
      // Far past its limit, a daemon cuts the connection without a word.
      this.#mostBytes ??= (await this.#connection.call({ op: "ping" })).limits.message_bytes;
      if (bytes > Number(this.#mostBytes)) {
        throw new SomstreamError("too_large", `x has ${bytes} bytes; the limit is ${this.#mostBytes}`);
      }
    }
    const { ok, id, ...reply } = await this.#connection.call({ ...request, model: this.name }, onDoubt);
    return reply;
  }
}

/** @param {any} value @returns {value is any[]} */
function isList(value) {
  return Array.isArray(value) || ArrayBuffer.isView(value);
}

/** @param {unknown} time */
function inSeconds(time) {
  if (!(time instanceof Date)) return time;
  if (Number.isNaN(time.getTime())) throw new SomstreamError("bad_request", "time is an invalid Date");
  return time.getTime() / 1000;
}

/**
 * A copy of the samples, as a request's fields. A batch of lists is packed, which the daemon reads much faster.
 * @param {any} x
 */
function onWire(x) {
  if (!isList(x)) return { x: structuredClone(x) };
  if (!isList(x[0])) return { x: structuredClone(Array.from(x)) };
  const dim = x[0].length;
  const values = new Float64Array(x.length * dim);
  /** @type {Set<number>} */
  const worded = new Set();
  for (const [row, sample] of x.entries()) {
    if (!isList(sample) || sample.length !== dim) {
      throw new SomstreamError("bad_request", `x, row ${row}, is not a list of ${dim} values like the first`);
    }
    for (let feature = 0; feature < dim; feature++) {
      const value = sample[feature] ?? NaN;
      if (typeof value === "number") values[row * dim + feature] = value;
      else if (typeof value === "string") worded.add(feature);
      else throw new SomstreamError("bad_request", `x, row ${row}, feature ${feature}, is not a number or a word`);
    }
  }
  const packed = { dtype: DOUBLES, shape: [x.length, dim], data: new Uint8Array(values.buffer) };
  if (!worded.size) return { x: packed };
  return { x: packed, levels: Object.fromEntries([...worded].map((at) => [at, packWords(x, at, values)])) };
}

/**
 * Gives the distinct values of a column that has words, and writes each row's place among them into `values`.
 * @param {any[]} x @param {number} feature @param {Float64Array} values
 */
function packWords(x, feature, values) {
  const places = new Map();
  for (const [row, sample] of x.entries()) {
    const value = sample[feature] ?? NaN;
    if (!Number.isNaN(value) && !places.has(value)) places.set(value, places.size);
    values[row * sample.length + feature] = places.get(value) ?? NaN;
  }
  return [...places.keys()];
}
