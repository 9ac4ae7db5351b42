// The connection to a daemon: requests matched to their replies, and sent again until a deadline.

import { readFileSync } from "node:fs";
import { uptime } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { encode } from "@msgpack/msgpack";

import { refusedBy, SomstreamError } from "./errors.js";
import { Link } from "./link.js";
import { Route, SEARCH_TICK, splitEndpoints } from "./route.js";

const PAUSE = 50; // milliseconds before trying a daemon that is away or busy again
const BRIEF = 1000; // milliseconds for a request that is not worth a long wait

/** Milliseconds on a clock that goes on while the machine sleeps, and that setting the date does not move. */
export function now() {
  return process.platform === "linux" ? uptime() * 1000 : performance.now(); // On Linux the latter stops.
}

export class Connection {
  #endpoint;
  #timeout;
  #keys;
  /** For one endpoint. @type {Link | undefined} */
  #link;
  /** For several. @type {Route | undefined} */
  #route;
  #lastId = 0;
  #closed = false;
  #finished = false;

  /** @param {string} endpoint @param {number} timeout @param {string} [keys] */
  constructor(endpoint, timeout, keys) {
    this.#endpoint = endpoint;
    this.#timeout = timeout;
    this.#keys = keys ? curveOptions(keys) : {};
    const endpoints = splitEndpoints(endpoint);
    if (endpoints.length > 1) this.#route = new Route(endpoints, timeout, (each) => this.#connect(each));
    else this.#link = this.#connect(endpoint);
  }

  /**
   * The reply to a request that is safe to repeat.
   * `onDoubt` is called whenever it is sent again, or an attempt's outcome is left unknown.
   * @param {Record<string, unknown>} request @param {() => void} [onDoubt]
   */
  call(request, onDoubt) {
    return this.#call(request, this.#timeout, false, onDoubt);
  }

  /** The same for one that is not worth a long wait, also while closing. @param {Record<string, unknown>} request */
  callBriefly(request) {
    return this.#call(request, Math.min(this.#timeout, BRIEF), true);
  }

  /** Calls fail from now on. The socket stays open for `lastCalls`. @param {() => Promise<void>} lastCalls */
  async close(lastCalls) {
    this.#closed = true;
    (this.#route ?? this.#link)?.abandonRequests();
    await lastCalls();
    this.#finished = true;
    (this.#route ?? this.#link)?.close();
  }

  /**
   * @param {Record<string, unknown>} request @param {number} timeout
   * @param {boolean} brief @param {() => void} [onDoubt]
   */
  #call(request, timeout, brief, onDoubt) {
    if (!this.#route) return this.#repeat(request, timeout, brief, onDoubt);
    return this.#route.during(request, () => this.#repeat(request, timeout, brief, onDoubt));
  }

  /**
   * @param {Record<string, unknown>} request @param {number} timeout
   * @param {boolean} brief @param {() => void} [onDoubt]
   */
  async #repeat(request, timeout, brief, onDoubt) {
    let time = now();
    const deadline = time + timeout;
    // A silence of 1/8 of the timeout brings a new socket, and so does one more of twice that.
    const patience = brief ? [] : [timeout / 8, timeout / 4];
    let quietSince = time;
    let failure = new SomstreamError("unavailable", this.#silence());
    let sent = false;
    let inDoubt = false;
    for (; time < deadline && (!this.#closed || (brief && !this.#finished)); time = now()) {
      let link;
      try {
        link = this.#linkFor(request);
      } catch (error) {
        failure = /** @type {SomstreamError} */ (error);
        break;
      }
      if (!link) {
        await sleep(SEARCH_TICK);
        quietSince = now();
        continue;
      }
      const id = ++this.#lastId;
      const body = encode({ ...request, id }, { ignoreUndefined: true });
      const heard = link.replies;
      const until = Math.min(quietSince + (patience[0] ?? Infinity), deadline);
      const { wentOut, reply, isLate } = await link.ask(id, body, until - time);
      if (wentOut && (sent || !reply)) onDoubt?.();
      sent ||= wentOut;
      if (reply?.ok) return reply;
      if (reply) {
        const { code, message, ...details } = reply.error;
        failure = new SomstreamError(code, message, details);
        if (code === "outcome_unknown") {
          inDoubt = true;
          onDoubt?.();
        } else if (code !== "busy" && !details.starting) throw failure;
        await sleep(PAUSE);
        quietSince = now();
        continue;
      }
      inDoubt ||= wentOut;
      if (!wentOut) await sleep(PAUSE);
      if (link.wasRefused) {
        failure = refusedBy(this.#endpoint);
        break;
      }
      if (isLate || now() >= until) {
        if (link.replies === heard) link.close(); // Not while it brings the replies to other calls.
        if (until === deadline) {
          time = deadline;
          break;
        }
        patience.shift();
        quietSince = now();
      }
    }
    if (time >= deadline) failure = this.#route?.vacancy() ?? failure;
    if (this.#closed) failure = new SomstreamError("unavailable", "the client is closed");
    if (inDoubt && (request.op === "learn" || request.op === "create")) {
      throw new SomstreamError("outcome_unknown", `${failure.message}; the ${request.op} may have been applied`);
    }
    throw failure;
  }

  /** @param {object} request */
  #linkFor(request) {
    if (this.#route) return this.#route.linkFor(request);
    return this.#link?.isOpen ? this.#link : (this.#link = this.#connect(this.#endpoint));
  }

  /** @param {string} endpoint */
  #connect(endpoint) {
    try {
      return new Link(endpoint, this.#keys);
    } catch (error) {
      const code = /** @type {any} */ (error).code === "EMFILE" ? "unavailable" : "bad_request";
      throw new SomstreamError(code, `cannot connect to ${endpoint}: ${error}`);
    }
  }

  #silence() {
    return `no answer from ${this.#endpoint} within ${this.#timeout} ms; check the daemon, and the keys if it has any`;
  }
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
