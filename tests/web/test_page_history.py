"""Chats in the browser's database, and in files."""

import json

from playwright.sync_api import expect
from serving import wait_until

# As version 1 wrote it. Later versions must still read it.
QUESTION = {"id": "q", "parent": None, "role": "user", "created": 1, "revision": 0, "text": "Old?", "thinking": ""}
ANSWER = QUESTION | {"id": "a", "parent": "q", "role": "assistant", "created": 2, "text": "Yes.", "ending": "done"}
CHAT = {"id": "old", "title": "Kept", "titled": 0, "messages": [QUESTION, ANSWER]}
ARCHIVE = {"format": "terrace-chats", "version": 1, "chats": [CHAT]}


def bring(tab, text):
    file = {"name": "chats.json", "mimeType": "application/json", "buffer": text.encode()}
    tab.page.locator("#import-file").set_input_files(file)


def test_chats_are_kept_found_renamed_and_deleted(tab, server):
    tab.ask(server, "Apples", "Red")
    tab.new_chat.click()
    tab.ask(server, "Pears", "Green")
    tab.draft.fill("unsent")
    wait_until(lambda: tab.stored_texts() == ["Apples", "Green", "Pears", "Red"])
    assert tab.stored()["version"] == 1
    tab.page.reload()
    expect(tab.answers).to_have_text(["Green"])
    expect(tab.draft).to_have_value("unsent")
    expect(tab.chats).to_have_text(["Pears", "Apples"])

    tab.page.get_by_label("Search chats").fill("RED")
    expect(tab.chats).to_have_text(["Apples"])
    tab.chats.click()
    expect(tab.answers).to_have_text(["Red"])
    tab.button("Rename").click()
    tab.page.get_by_label("Title").fill("Fruit")
    tab.page.keyboard.press("Enter")
    expect(tab.page).to_have_title("Fruit · Terrace")
    tab.button("Delete").click()
    wait_until(lambda: tab.stored_texts() == ["Green", "Pears"])
    tab.button("Undo").click()
    wait_until(lambda: sorted(chat["title"] for chat in tab.stored()["chats"]) == ["Fruit", "Pears"])


def test_two_tabs_add_to_one_chat(open_tab, tab, server):
    tab.ask(server, "One", "A")
    other = open_tab(server.url)
    other.chats.click()
    expect(other.answers).to_have_text(["A"])
    other.ask(server, "Two", "B")
    expect(tab.answers).to_have_text(["A", "B"])
    tab.ask(server, "Three", "C")
    wait_until(lambda: other.stored_texts() == ["A", "B", "C", "One", "Three", "Two"])


def test_a_file_is_imported_whole_or_not_at_all(tab):
    expect(tab.draft).to_be_enabled()
    looped = CHAT | {"id": "loop", "messages": [QUESTION | {"parent": "a"}, ANSWER]}
    for text, reason in [
        ("", "JSON"),
        ("[]", "not an export of chats"),
        (json.dumps(ARCHIVE | {"version": 2}), "it has version 2"),
        (json.dumps(ARCHIVE | {"chats": [CHAT, None]}), "chats[1].id is"),
        (json.dumps(ARCHIVE | {"chats": [CHAT, looped]}), "chats[1].messages[0].parent is"),
    ]:
        bring(tab, text)
        expect(tab.notices).to_contain_text(reason)
    assert tab.stored()["chats"] == []

    for text in [json.dumps(ARCHIVE), "\ufeff" + json.dumps(ARCHIVE, indent=1).replace("\n", "\r\n\r\n")]:
        tab.button("Dismiss").click()
        bring(tab, text)
        expect(tab.notices).to_contain_text("Imported 1 chat.")
    tab.chats.click()
    expect(tab.answers).to_have_text(["Yes."])
    with tab.page.expect_download() as download:
        tab.button("Export").click()
    assert json.loads(download.value.path().read_text()) == ARCHIVE


def test_a_later_versions_database_is_left_alone(tab, server):
    tab.ask(server, "Before", "A")
    wait_until(lambda: tab.stored_texts() == ["A", "Before"])
    tab.page.evaluate("new Promise((resolve) => (indexedDB.open('terrace', 2).onsuccess = () => resolve()))")
    tab.page.reload()
    expect(tab.notices).to_contain_text("A later version of Terrace")
    expect(tab.ask(server, "After", "B")).to_have_text("B")
    assert tab.stored_texts() == ["A", "Before"]
