"""The web page as its user sees it."""

import contextlib

from playwright.sync_api import expect

# Not a secure context, as when a phone reaches the server.
LAN_NAME = "box.test"

# The script's template opens the thinking.
NO_THINKING = "</think>\n\n"


class Tab:
    def __init__(self, page, url):
        self.page = page
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self.note_message)
        page.on("request", lambda request: request.url.startswith(url) or self.faults.append(request.url))
        self.draft = page.get_by_label("Message", exact=True)
        self.questions = page.locator(".user .bubble")
        self.answers = page.locator(".assistant > .text")
        self.reply = page.locator(".assistant").last
        self.chats = page.locator("#chats a")
        self.new_chat = page.get_by_role("link", name="New chat")
        self.notices = page.locator("#notices")
        page.goto(url)

    def note_message(self, message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def send(self, text):
        self.draft.fill(text)
        self.draft.press("Enter")

    def ask(self, server, question, *answer):
        """Returns the answer's element, once it has ended."""
        count = self.answers.count()
        server.will_say(NO_THINKING, *answer)
        self.send(question)
        expect(self.answers).to_have_count(count + 1)
        expect(self.reply).to_have_attribute("aria-busy", "false")
        return self.answers.last

    def set(self, **settings):
        self.button("Settings").click()
        for name, value in settings.items():
            field = self.page.locator(f"#settings [name={name}]")
            field.select_option(value) if name in ("theme", "reasoning_effort") else field.fill(value)
        self.button("Done").click()

    def stored(self):
        """The chats in the browser's database, and its version."""
        return self.page.evaluate("""() => new Promise((resolve) => {
            indexedDB.open("terrace").onsuccess = ({target: {result: database}}) => {
                database.transaction("chats").objectStore("chats").getAll().onsuccess = ({target}) => {
                    database.close();
                    resolve({version: database.version, chats: target.result});
                };
            };
        })""")

    def stored_texts(self):
        return sorted(message["text"] for chat in self.stored()["chats"] for message in chat["messages"])


@contextlib.contextmanager
def profile(browser):
    """Gives a function that opens tabs. None may throw, break its policy or ask another server for anything."""
    tabs = []
    screen = {"viewport": {"width": 800, "height": 480}, "reduced_motion": "reduce"}
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **screen) as context:

        def open_at(url):
            tabs.append(Tab(context.new_page(), url))
            return tabs[-1]

        yield open_at
    assert [fault for tab in tabs for fault in tab.faults] == []
