// Chats as a file, and the check of a chat that comes from outside the page.

import { ENDINGS } from "./tree.js";

/** @typedef {import("./tree.js").Chat} Chat */

/** Of the file and of the database alike. */
export const FORMAT_VERSION = 1;
const FORMAT_NAME = "terrace-chats";
const MAX_FILE_MIB = 256;

const MEASURES = ["promptTokens", "cachedTokens", "replyTokens", "waitSeconds", "replySeconds"];

/** @param {unknown} value */
const isText = (value) => typeof value === "string";
/** @param {unknown} value */
const isId = (value) => typeof value === "string" && /^[\w-]+$/.test(value);
/** @param {Record<string, boolean>} checks */
const firstFailed = (checks) => Object.keys(checks).find((name) => !checks[name]);

/**
 * Names the first field that keeps `chat` from being a `Chat`; empty if it is one.
 * @param {any} chat
 */
export function faultOf(chat) {
  const field = firstFailed({
    id: isId(chat?.id),
    title: isText(chat?.title),
    titled: Number.isFinite(chat?.titled),
    messages: Array.isArray(chat?.messages),
  });
  if (field) return field;
  const earlier = new Set([null]);
  for (const [index, entry] of chat.messages.entries()) {
    const message = entry ?? {};
    const field = firstFailed({
      id: isId(message.id) && !earlier.has(message.id),
      parent: earlier.has(message.parent),
      role: message.role === "user" || message.role === "assistant",
      created: Number.isFinite(message.created),
      revision: Number.isSafeInteger(message.revision),
      text: isText(message.text),
      thinking: isText(message.thinking),
      thinkingSeconds: Number.isFinite(message.thinkingSeconds ?? 0),
      ending: ENDINGS.includes(message.ending ?? "done"),
      error: isText(message.error ?? ""),
      measures: !message.measures || MEASURES.every((name) => Number.isFinite(message.measures[name])),
    });
    if (field) return `messages[${index}].${field}`;
    earlier.add(message.id);
  }
  return "";
}

/** @param {Chat[]} chats */
export function download(chats) {
  const text = JSON.stringify({ format: FORMAT_NAME, version: FORMAT_VERSION, chats }, null, 1);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `${FORMAT_NAME}-${new Date().toISOString().slice(0, 10)}.json`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * All of a file's chats, or an error that says what is wrong with it.
 * @param {File} file
 * @returns {Promise<Chat[]>}
 */
export async function readArchive(file) {
  if (file.size > MAX_FILE_MIB * 2 ** 20) throw new Error(`it is larger than ${MAX_FILE_MIB} MiB`);
  const archive = JSON.parse(await file.text());
  if (archive?.format !== FORMAT_NAME) throw new Error("it is not an export of chats");
  if (archive.version !== FORMAT_VERSION) {
    throw new Error(`it has version ${archive.version}, and this page reads version ${FORMAT_VERSION}`);
  }
  if (!Array.isArray(archive.chats)) throw new Error("it has no list of chats");
  for (const [index, chat] of archive.chats.entries()) {
    const fault = faultOf(chat);
    if (fault) throw new Error(`chats[${index}].${fault} is missing or wrong`);
  }
  return archive.chats;
}
