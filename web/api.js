// Requests to the server that sent this page. Paths are relative, so a proxy may put it under a prefix.

import { setting } from "./settings/store.js";

/** The status of an `ApiError` when no answer came, or only part of one. */
export const UNREACHED = 0;

export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   * @param {string} code
   */
  constructor(status, message, code = "") {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** @returns {never} */
function unreached() {
  throw new ApiError(UNREACHED, "the server cannot be reached");
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function request(path, options) {
  const headers = new Headers(options.headers);
  const key = setting("key").trim();
  // Not Authorization, which a proxy in front may use for a password of its own.
  if (key) headers.set("x-api-key", key);
  const response = await fetch(path, { ...options, headers }).catch(unreached);
  if (response.ok) return response;
  const fault = (await response.json().catch(() => null))?.error;
  throw new ApiError(response.status, fault?.message ?? `HTTP status ${response.status}`, fault?.code ?? "");
}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  return (await request(path, {})).json().catch(unreached);
}

/**
 * @typedef {object} Usage
 * @property {number} prompt_tokens
 * @property {number} completion_tokens
 * @property {{cached_tokens: number}} prompt_tokens_details
 *
 * @typedef {object} Chunk
 * @property {{delta: {content?: string, reasoning_content?: string}, finish_reason: string | null}[]} choices
 * @property {Usage} [usage]
 */

/**
 * The chunks of a chat completion. A stream that breaks off is an error.
 * @param {object} fields
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const headers = { "Content-Type": "application/json" };
  const response = await request("v1/chat/completions", { method: "POST", headers, body, signal });
  const reader = (response.body ?? unreached()).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value } = await reader.read().catch(unreached);
    const lines = (unfinished + (value ?? unreached())).split("\n");
    unfinished = lines.pop() ?? "";
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const data = JSON.parse(line.slice("data: ".length));
      if (data.error) throw new ApiError(500, data.error.message);
      yield data;
    }
  }
}
