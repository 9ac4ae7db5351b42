// One socket to a daemon, until it is closed, cut or refused.

import { decode } from "@msgpack/msgpack";
import { Dealer } from "zeromq";

const HOST_NAME = /^tcp:\/\/(?![\d.]+:)[^[]+$/;
const IPV4_HEAD_START = 100; // milliseconds

export class Link {
  isOpen = true;
  wasRefused = false;
  /** How many have come. */
  replies = 0;
  #endpoint;
  #keys;
  #socket;
  /** @type {Dealer | undefined} */
  #rival;
  /** @type {NodeJS.Timeout | undefined} */
  #rivalTimer;
  /** @type {Promise<unknown>} */
  #sending = Promise.resolve();
  /** @type {Map<number, (outcome: {reply?: any, isLate?: boolean}) => void>} */
  #waiting = new Map();

  /** @param {string} endpoint @param {object} keys CURVE's socket options */
  constructor(endpoint, keys) {
    this.#endpoint = endpoint;
    this.#keys = keys;
    this.#socket = this.#connect(endpoint.includes("["));
    if (HOST_NAME.test(endpoint)) this.#rivalTimer = setTimeout(() => this.#tryIpv6(), IPV4_HEAD_START);
  }

  /**
   * One attempt. It does not go out unless a daemon is connected, and it ends early if the connection does.
   * @param {number} id @param {Uint8Array} body @param {number} milliseconds
   * @returns {Promise<{wentOut: boolean, reply?: any, isLate?: boolean}>}
   */
  async ask(id, body, milliseconds) {
    const ended = new Promise((resolve) => this.#waiting.set(id, resolve));
    const timer = setTimeout(() => this.#waiting.get(id)?.({ isLate: true }), Math.max(milliseconds, 0));
    // The socket takes one send at a time.
    const sent = this.#sending.then(() => this.#socket.send(body)).then(() => true, () => false);
    this.#sending = sent;
    try {
      return (await sent) ? { wentOut: true, ...(await ended) } : { wentOut: false };
    } finally {
      clearTimeout(timer);
      this.#waiting.delete(id);
    }
  }

  abandonRequests() {
    for (const end of this.#waiting.values()) end({});
  }

  close() {
    this.isOpen = false;
    this.#keep(this.#socket);
    this.#socket.close();
    this.abandonRequests();
  }

  /** ZeroMQ tries only one kind of a name's addresses, so a second socket tries the other kind. */
  #tryIpv6() {
    try {
      this.#rival = this.#connect(true);
    } catch {
      this.close(); // The next attempt opens another link, and reports what is wrong.
    }
  }

  /** The first socket to get through is the one to use. @param {Dealer} socket */
  #keep(socket) {
    clearTimeout(this.#rivalTimer);
    if (socket === this.#rival) {
      this.#socket.close();
      this.#socket = socket;
      this.abandonRequests();
    } else if (socket === this.#socket) this.#rival?.close();
    this.#rival = undefined;
  }

  /** @param {boolean} ipv6 */
  #connect(ipv6) {
    const socket = new Dealer({
      immediate: true, // Otherwise a request would wait in the socket and arrive after its timeout.
      linger: 0,
      sendTimeout: 0,
      tcpKeepalive: 1,
      tcpKeepaliveIdle: 60,
      ipv6,
      ...this.#keys,
    });
    const refused = () => {
      this.wasRefused = true;
      this.close(); // ZeroMQ never connects a refused socket again.
    };
    socket.events.on("handshake", () => {
      if (socket.closed) return;
      this.#keep(socket);
      // Not reused, since for a moment it would still take requests for the connection that is gone.
      socket.events.on("disconnect", () => socket === this.#socket && this.close());
    });
    socket.events.on("handshake:error:auth", refused);
    socket.events.on("handshake:error:protocol", refused);
    try {
      socket.connect(this.#endpoint);
    } catch (error) {
      socket.close();
      throw error;
    }
    this.#receive(socket).catch(() => socket === this.#socket && this.close());
    return socket;
  }

  /** @param {Dealer} socket */
  async #receive(socket) {
    for await (const frames of socket) {
      const reply = /** @type {any} */ (decode(frames[frames.length - 1]));
      this.replies++;
      this.#waiting.get(reply.id)?.({ reply });
    }
  }
}
