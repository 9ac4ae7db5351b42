// Finding which of several daemons is the active one. Requests go only on a link whose daemon has said so.

import { setTimeout as sleep } from "node:timers/promises";

import { encode } from "@msgpack/msgpack";

import { refusedBy, SomstreamError } from "./errors.js";

// In milliseconds
export const SEARCH_TICK = 10;
const ROUND = 300; // before a call starts a search, and then for every daemon to answer
const FRESH = 600; // for which a daemon's "ready" is believed
const PING_PATIENCE = 2000; // before a daemon that is silent, or has refused the key, is asked again

/**
 * @typedef {import("./link.js").Link} Link
 * @typedef {{endpoint: string, link: Link, state: string, stateId: string, at: number}} Answer
 * @typedef {{began: number, heard: Map<string, Answer>, refusing: Set<string>, fault?: unknown}} Search
 */

/** Those that are joined by commas. The path of a lone ipc:// endpoint may have its own. @param {string} given */
export function splitEndpoints(given) {
  if (!/,/.test(given) || (given.startsWith("ipc://") && given.split("://").length === 2)) return [given];
  const parts = given.split(",").map((part) => part.trim());
  if (parts.includes("")) throw new SomstreamError("bad_request", `${given} has an empty endpoint`);
  return parts;
}

export class Route {
  #connect;
  #round;
  /** @type {Map<string, Link>} */
  #links = new Map();
  /** The answer of the daemon that was last found to be active. @type {Answer | undefined} */
  #found;
  /** It lasts while any call is waiting. @type {Search | undefined} */
  #search;
  /** @type {Set<object>} */
  #waiting = new Set();
  #lastId = 0; // Pings count down, as calls count up.
  #closed = false;

  /** @param {string[]} endpoints @param {number} timeout @param {(endpoint: string) => Link} connect */
  constructor(endpoints, timeout, connect) {
    this.#connect = connect;
    this.#round = Math.min(ROUND, timeout / 4);
    try {
      for (const endpoint of new Set(endpoints)) this.#links.set(endpoint, connect(endpoint));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** Searches if the call is slow. @template T @param {object} request @param {() => Promise<T>} call */
  async during(request, call) {
    const timer = setTimeout(() => this.#searchFor(request), this.#round);
    try {
      return await call();
    } finally {
      clearTimeout(timer);
      if (this.#waiting.delete(request) && !this.#waiting.size) this.#endSearch();
    }
  }

  /** The link to the active daemon, or none while that is searched for. @param {object} request */
  linkFor(request) {
    if (this.#search?.fault) throw this.#search.fault;
    if (this.#found?.link.isOpen) return this.#found.link;
    this.#searchFor(request);
  }

  /** The error that says how each daemon is, if a search finds none to be active. */
  vacancy() {
    const search = this.#search;
    if (!search || answers(search).some(isReady)) return;
    const reasons = [...this.#links.keys()].map((endpoint) => {
      if (search.refusing.has(endpoint)) return `${endpoint} refused the connection`;
      const answer = search.heard.get(endpoint);
      return `${endpoint} ${answer?.link.isOpen && answer.state !== "ready" ? `is ${answer.state}` : "did not answer"}`;
    });
    return new SomstreamError("unavailable", `no daemon is active: ${reasons.join(", and ")}`);
  }

  abandonRequests() {
    this.#found?.link.abandonRequests();
  }

  close() {
    this.#closed = true;
    this.#found?.link.close();
    this.#endSearch();
  }

  /** @param {object} request */
  #searchFor(request) {
    this.#waiting.add(request);
    if (this.#search || this.#closed) return;
    /** @type {Search} */
    const search = (this.#search = { began: performance.now(), heard: new Map(), refusing: new Set() });
    for (const endpoint of this.#links.keys()) {
      this.#keepAsking(endpoint, search).catch((error) => {
        search.fault ??= error;
        this.#found?.link.close(); // The calls that wait on it come back for the fault.
      });
    }
  }

  #endSearch() {
    this.#search = undefined;
    for (const link of this.#links.values()) if (link !== this.#found?.link) link.close();
  }

  /** @param {string} endpoint @param {Search} search */
  async #keepAsking(endpoint, search) {
    const isOver = () => search !== this.#search || search.fault;
    let link = this.#links.get(endpoint);
    while (!isOver()) {
      if (!link?.isOpen) this.#links.set(endpoint, (link = this.#connect(endpoint)));
      const id = --this.#lastId;
      const { wentOut, reply, isLate } = await link.ask(id, encode({ op: "ping", id }), PING_PATIENCE);
      if (isOver()) return;
      if (isLate && link !== this.#found?.link) link.close();
      if (reply?.ok) {
        // Daemons that name no state share none.
        const stateId = reply.state_id ?? endpoint;
        search.heard.set(endpoint, { endpoint, link, state: reply.state ?? "ready", stateId, at: performance.now() });
        search.refusing.delete(endpoint);
        this.#choose(search);
      }
      await sleep(wentOut ? this.#round / 2 : SEARCH_TICK, undefined, { ref: false });
      if (!link.wasRefused || isOver()) continue;
      // A new key reaches one daemon before the other.
      if (search.refusing.add(endpoint).size === this.#links.size) throw refusedBy([...this.#links.keys()].join(","));
      await sleep(PING_PATIENCE, undefined, { ref: false });
    }
  }

  /** @param {Search} search */
  #choose(search) {
    const [found, heard] = [this.#found, answers(search)];
    // Another state than the one followed so far passes only if every daemon now serves it.
    const isUnanimous = heard.length === this.#links.size && heard.every((each) => each.stateId === heard[0].stateId);
    if (found && isUnanimous) found.stateId = heard[0].stateId;
    const ready = heard.filter((each) => isReady(each) && (!found || each.stateId === found.stateId));
    if (ready.some((each) => each.link === found?.link)) return;
    // Only to replace a link that is gone is there no need to hear them all.
    const isUrgent = found && !found.link.isOpen && ready.length;
    if (!isUrgent && heard.length < this.#links.size && performance.now() - search.began < this.#round) return;
    const known = found ?? heard[0];
    const stranger = heard.find((each) => each.stateId !== known.stateId);
    if (stranger && !(found && ready.length)) {
      const names = `the daemons found at ${known.endpoint} and then at ${stranger.endpoint}`;
      throw new SomstreamError("conflict", `${names} serve different states; name only those of one database`);
    }
    if (!ready.length) return;
    found?.link.close(); // The calls that wait on it send their requests again.
    this.#found = ready[0];
  }
}

/** Of the daemons that are still connected. @param {Search} search */
function answers(search) {
  return [...search.heard.values()].filter((each) => each.link.isOpen);
}

/** @param {Answer} answer */
function isReady({ state, at }) {
  return state === "ready" && performance.now() - at < FRESH;
}
