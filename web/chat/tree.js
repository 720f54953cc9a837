// A chat is a tree of messages: an edit or a retry adds a branch. Nothing is ever taken out, so two copies of a chat
// can always be merged.

/**
 * @typedef {object} Measures
 * @property {number} promptTokens
 * @property {number} cachedTokens
 * @property {number} replyTokens
 * @property {number} waitSeconds Until the first token.
 * @property {number} replySeconds From the first token to the last.
 */

export const ENDINGS = /** @type {const} */ (["done", "stopped", "limit", "context", "failed"]);

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} parent
 * @property {"user" | "assistant"} role
 * @property {number} created In milliseconds since 1970.
 * @property {number} revision Of two copies, the higher is the later.
 * @property {string} text
 * @property {string} thinking
 * @property {number} [thinkingSeconds]
 * @property {typeof ENDINGS[number]} [ending] A reply has none until it ends.
 * @property {string} [error] Why it failed.
 * @property {Measures} [measures]
 */

/**
 * @typedef {object} Chat
 * @property {string} id
 * @property {string} title
 * @property {number} titled When the user gave it that title; 0 if it is the start of the first message.
 * @property {Message[]} messages Each after its parent.
 */

const TITLE = /^.{0,80}/u;

/** Not crypto.randomUUID, which a page over plain HTTP lacks. */
function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(3)), (word) => word.toString(36)).join("");
}

/** @returns {Chat} */
export function newChat() {
  return { id: newId(), title: "", titled: 0, messages: [] };
}

/**
 * @param {Chat} chat
 * @param {string | null} parent
 * @param {Message["role"]} role
 * @param {string} text
 */
export function addMessage(chat, parent, role, text) {
  /** @type {Message} */
  const message = { id: newId(), parent, role, created: Date.now(), revision: 0, text, thinking: "" };
  chat.messages.push(message);
  chat.title ||= TITLE.exec(text.trim())?.[0] ?? "";
  return message;
}

/**
 * A message and those that it replaced or that replaced it, the oldest first. Attempts that gave nothing are left out.
 * @param {Chat} chat
 * @param {Message} message
 */
export function versionsOf(chat, message) {
  return chat.messages
    .filter((other) => other === message || (other.parent === message.parent && (other.text || other.thinking)))
    .sort((a, b) => a.created - b.created);
}

/**
 * The messages from the first to `last`.
 * @param {Chat} chat
 * @param {Message | undefined} last
 */
export function pathTo(chat, last) {
  const byId = new Map(chat.messages.map((message) => [message.id, message]));
  const path = [];
  for (let message = last; message; message = byId.get(message.parent ?? "")) path.push(message);
  return path.reverse();
}

/**
 * The path to the newest message that follows from `through`, or without it to the newest of all.
 * @param {Chat} chat
 * @param {Message} [through]
 */
export function branch(chat, through) {
  const reached = new Set([through?.id ?? null]);
  let newest = through;
  for (const message of chat.messages) {
    if (!reached.has(message.parent)) continue;
    reached.add(message.id);
    if (!newest || message.parent === newest.id || message.created >= newest.created) newest = message;
  }
  return pathTo(chat, newest);
}

/** @param {Chat} chat */
export function lastActive(chat) {
  return chat.messages.reduce((latest, message) => Math.max(latest, message.created), 0);
}

/**
 * Gives `chat` whatever `copy` has that is new or later.
 * @param {Chat} chat
 * @param {Chat} copy
 */
export function merge(chat, copy) {
  if (copy.titled > chat.titled) Object.assign(chat, { title: copy.title, titled: copy.titled });
  const byId = new Map(chat.messages.map((message) => [message.id, message]));
  for (const message of copy.messages) {
    const own = byId.get(message.id);
    if (!own) chat.messages.push(message);
    else if (message.revision > own.revision) Object.assign(own, message, { parent: own.parent });
  }
}
