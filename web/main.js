import { ChatPane } from "./chat/pane.js";
import { Sidebar } from "./chat/sidebar.js";
import { ChatStore } from "./chat/store.js";
import { find } from "./dom.js";
import { showServer } from "./header.js";
import { Layout } from "./layout.js";
import { startMonitor } from "./monitor/pane.js";
import { Server } from "./server.js";
import { openSettings, settingsClosed } from "./settings/dialog.js";
import { setting, settingsChanged } from "./settings/store.js";

function applyTheme() {
  document.documentElement.dataset.theme = setting("theme");
}
applyTheme();
settingsChanged.listen(applyTheme);

const layout = new Layout();
const server = new Server();
server.changed.listen(() => showServer(server));
find("open-settings", HTMLElement).onclick = () => openSettings({ forKey: server.state === "locked" });
settingsClosed.listen(() => server.retry());
startMonitor(server, layout);

const store = await ChatStore.open();
new Sidebar(store, new ChatPane(store, server), layout);
