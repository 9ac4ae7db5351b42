// One socket to a daemon: requests matched to their replies, and sent again until a deadline.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { decode, encode } from "@msgpack/msgpack";
import { Dealer } from "zeromq";

const PAUSE = 50; // milliseconds before trying a daemon that is away or busy again

export class SomstreamError extends Error {
  /** @param {string} code @param {string} message @param {Record<string, unknown>} [details] */
  constructor(code, message, details = {}) {
    super(message);
    this.name = "SomstreamError";
    this.code = code;
    this.details = details;
  }
}

export class Connection {
  #endpoint;
  #timeout;
  #socket;
  #lastId = 0;
  /** @type {Promise<unknown>} */
  #sending = Promise.resolve();
  /** @type {Map<number, (reply: any) => void>} */
  #waiting = new Map();
  /** @type {SomstreamError | undefined} */
  #fatal;

  /** @param {string} endpoint @param {number} timeout @param {string} [keys] */
  constructor(endpoint, timeout, keys) {
    this.#endpoint = endpoint;
    this.#timeout = timeout;
    this.#socket = new Dealer({
      immediate: true, // Otherwise a request would wait in the socket and arrive after its timeout.
      linger: 0,
      sendTimeout: 0,
      ipv6: endpoint.includes("["),
      ...(keys && curveOptions(keys)),
    });
    this.#socket.events.on("handshake:error:auth", () =>
      this.#fail(new SomstreamError("forbidden", `the daemon at ${endpoint} refused this client's key`)),
    );
    try {
      this.#socket.connect(endpoint);
    } catch (error) {
      this.close();
      throw new SomstreamError("bad_request", `cannot connect to ${endpoint}: ${error}`);
    }
    this.#receive().catch((error) => this.#fail(new SomstreamError("unavailable", String(error))));
  }

  /**
   * The reply to a request that is safe to repeat. `onRepeat` is called whenever it is sent again.
   * @param {Record<string, unknown>} request @param {() => void} [onRepeat]
   */
  async call(request, onRepeat) {
    const deadline = performance.now() + this.#timeout;
    let patience = this.#timeout / 8;
    let failure = new SomstreamError("unavailable", this.#silence());
    let sent = false;
    let inDoubt = false;
    while (!this.#fatal && performance.now() < deadline) {
      const id = ++this.#lastId;
      const answered = new Promise((resolve) => this.#waiting.set(id, resolve));
      try {
        if (!(await this.#send({ ...request, id }))) {
          await sleep(PAUSE);
          continue;
        }
        if (sent) onRepeat?.();
        sent = true;
        const reply = await within(Math.min(patience, deadline - performance.now()), answered);
        if (reply?.ok) return reply;
        if (!reply) {
          inDoubt = true;
          patience *= 2;
          continue;
        }
        const { code, message, ...details } = reply.error;
        failure = new SomstreamError(code, message, details);
        inDoubt ||= code === "outcome_unknown";
        if (code !== "busy" && code !== "outcome_unknown" && !details.starting) throw failure;
        await sleep(PAUSE);
      } finally {
        this.#waiting.delete(id);
      }
    }
    failure = this.#fatal ?? failure;
    if (inDoubt && (request.op === "learn" || request.op === "create")) {
      throw new SomstreamError("outcome_unknown", `${failure.message}; the ${request.op} may have been applied`);
    }
    throw failure;
  }

  close() {
    this.#fail(new SomstreamError("unavailable", "the client is closed"));
  }

  /** Whether a daemon was connected to take it. @param {Record<string, unknown>} request */
  #send(request) {
    const body = encode(request, { ignoreUndefined: true });
    // The socket takes one send at a time.
    const taken = this.#sending.then(() => this.#socket.send(body)).then(() => true, () => false);
    this.#sending = taken;
    return taken;
  }

  async #receive() {
    for await (const frames of this.#socket) {
      const reply = /** @type {any} */ (decode(frames[frames.length - 1]));
      this.#waiting.get(reply.id)?.(reply);
    }
  }

  /** @param {SomstreamError} error */
  #fail(error) {
    this.#fatal ??= error;
    this.#socket.close();
    for (const wake of this.#waiting.values()) wake(undefined);
  }

  #silence() {
    return `no answer from ${this.#endpoint} within ${this.#timeout} ms; check the daemon, and the keys if it has any`;
  }
}

/** The promise's value, or undefined if it is late. @param {number} milliseconds @param {Promise<any>} promise */
function within(milliseconds, promise) {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, Math.max(milliseconds, 0));
    promise.then(resolve).finally(() => clearTimeout(timer));
  });
}

/** @param {string} folder */
function curveOptions(folder) {
  /** @param {string} file @param {string} name */
  const key = (file, name) => {
    const path = join(folder, file);
    const found = readFileSync(path, "utf8").match(new RegExp(`^\\s*${name} = "(.{40})"`, "m"));
    if (!found) throw new SomstreamError("bad_request", `${path} has no ${name}`);
    return found[1];
  };
  return {
    curveServerKey: key("server.key", "public-key"),
    curvePublicKey: key("client.key_secret", "public-key"),
    curveSecretKey: key("client.key_secret", "secret-key"),
  };
}
