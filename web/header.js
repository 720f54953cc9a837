// The server's state, in the header and in a bar if something is wrong.

import { find } from "./dom.js";
import { figure } from "./format.js";
import { hideNotice, showNotice } from "./notices.js";
import { rate } from "./server.js";
import { openSettings } from "./settings/dialog.js";
import { setting } from "./settings/store.js";

/** @typedef {import("./server.js").Server} Server */

/** @param {Server} server */
export function showServer(server) {
  find("server", HTMLElement).dataset.state = server.state;
  find("model", HTMLElement).textContent = server.model?.id ?? "Terrace";
  find("state", HTMLElement).textContent = activity(server);
  if (server.state === "locked") {
    const text = setting("key") ? "The server does not accept this API key." : "This server needs an API key.";
    showNotice("server", text, { action: ["Enter key", () => openSettings({ forKey: true })] });
  } else if (server.state === "down") {
    showNotice("server", `No connection: ${server.fault}. The page will reconnect by itself.`);
  } else if (server.readings.at(-1)?.device_failed) {
    showNotice("server", "The device failed in its last step. The server's log says why.");
  } else if (!server.model) {
    showNotice("server", "This server has no chat model. Start it with -m to chat here.");
  } else {
    hideNotice("server");
  }
}

/** @param {Server} server */
function activity({ state, readings }) {
  if (state !== "up") return { connecting: "Connecting", down: "Offline", locked: "Locked" }[state];
  const [before, now = before] = readings.slice(-2);
  if (now.requests.in_hand === 0) return "Ready";
  const speed = rate(now, before, (figures) => figures.tokens.reply);
  return speed > 0 ? `${figure(speed)} tokens/s` : "Working";
}
