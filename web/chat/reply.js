// One reply, from its request to its end.

import { ApiError, streamChat, UNREACHED } from "../api.js";
import { count, reasonOf } from "../format.js";
import { requestFields, setting } from "../settings/store.js";

/** @typedef {import("./tree.js").Message} Message */

/**
 * The thinking goes back too: the template decides what to keep, and what it keeps stays cached.
 * @param {Message[]} history
 */
function requestMessages(history) {
  const system = setting("system").trim();
  const turns = history
    .filter((message) => message.text)
    .map(({ role, text, thinking }) => ({ role, content: text, reasoning_content: thinking || undefined }));
  return system ? [{ role: "system", content: system }, ...turns] : turns;
}

/**
 * @param {unknown} error
 * @param {number} context
 */
function explain(error, context) {
  if (!(error instanceof ApiError)) return `The reply failed: ${reasonOf(error)}.`;
  if (error.code === "context_length_exceeded") {
    const size = Number.isFinite(context) ? ` of ${count(context)} tokens` : "";
    return `This chat is too long for the context${size}. Start a new one, or run the server with a larger -c.`;
  }
  if (error.status === UNREACHED) return "The connection to the server is lost. Is terrace serve still running?";
  if (error.status === 401) return "The server needs an API key, and has not been given the right one.";
  if (error.status === 429) return "The server is busy, and its queue is full. Try again in a moment.";
  return `The server ${error.status < 500 ? "refused the request" : "could not reply"}: ${error.message}.`;
}

/**
 * Fills `message` with the model's reply to `history`, and gives it an ending whatever happens.
 * @param {Message} message
 * @param {Message[]} history
 * @param {{context: number, signal: AbortSignal, onChange: () => void}} options
 */
export async function writeReply(message, history, { context, signal, onChange }) {
  const asked = performance.now();
  let first = 0;
  let cutOff = false;
  const fields = { messages: requestMessages(history), ...requestFields() };
  try {
    for await (const { choices, usage } of streamChat(fields, signal)) {
      const { content = "", reasoning_content = "" } = choices[0]?.delta ?? {};
      const now = performance.now();
      if (content || reasoning_content || usage) first ||= now;
      if (reasoning_content) message.thinkingSeconds = (now - first) / 1000;
      message.text += content;
      message.thinking += reasoning_content;
      cutOff ||= choices[0]?.finish_reason === "length";
      if (usage) {
        message.measures = {
          promptTokens: usage.prompt_tokens,
          cachedTokens: usage.prompt_tokens_details.cached_tokens,
          replyTokens: usage.completion_tokens,
          waitSeconds: (first - asked) / 1000,
          replySeconds: (now - first) / 1000,
        };
      }
      message.revision++;
      onChange();
    }
    const { promptTokens = 0, replyTokens = 0 } = message.measures ?? {};
    message.ending = !cutOff ? "done" : promptTokens + replyTokens > context ? "context" : "limit";
  } catch (error) {
    message.ending = signal.aborted ? "stopped" : "failed";
    if (!signal.aborted) message.error = explain(error, context);
  }
  message.revision++;
}
