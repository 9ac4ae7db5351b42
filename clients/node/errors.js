export class SomstreamError extends Error {
  /** @param {string} code @param {string} message @param {Record<string, unknown>} [details] */
  constructor(code, message, details = {}) {
    super(message);
    this.name = "SomstreamError";
    this.code = code;
    this.details = details;
  }
}

/** @param {string} endpoint */
export function refusedBy(endpoint) {
  return new SomstreamError("forbidden", `${endpoint} refused the connection; check the keys`);
}
