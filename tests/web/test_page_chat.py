"""Asking, stopping, editing and settings, in Chromium."""

from browsing import LAN_NAME, NO_THINKING
from playwright.sync_api import expect
from serving import FAIL, HANG, ScriptedServer, wait_until


def test_a_reply_streams_folds_its_thinking_and_stops(tab, server):
    expect(tab.page.locator("#model")).to_have_text("org/scripted")
    before = server.cancellations
    server.will_say("Let me *see*.", HANG)
    tab.send("First")
    thinking = tab.reply.locator(".thinking")
    expect(thinking.locator("em")).to_be_visible()
    tab.page.keyboard.press("Escape")
    expect(tab.reply).to_contain_text("Stopped.")
    wait_until(lambda: server.cancellations == before + 1)

    server.will_say("A plan\n", NO_THINKING, "So **far", HANG)
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["So **far"])
    expect(thinking.locator(".text")).to_be_hidden()
    thinking.get_by_text("Thought for").click()
    expect(thinking.locator(".text")).to_have_text("A plan")
    tab.button("Stop").click()
    wait_until(lambda: server.cancellations == before + 2)

    tab.ask(server, "Second", "Done")
    assert "user\nFirst<|im_end|>\n<|im_start|>assistant\nSo **far<|im_end|>\n<|im_start|>user\nSecond" in server.prompt
    expect(tab.reply.locator(".speed")).to_contain_text("8 tokens")
    expect(tab.page.locator("#context")).to_have_text(
        f"{len(server.requests[-1]['prompt']) + 8} of 100,000 tokens of context"
    )


def test_an_edit_or_a_retry_keeps_the_other_version(tab, server):
    tab.ask(server, "One", "A")
    tab.ask(server, "Two", "B")
    server.will_say(NO_THINKING, "C")
    tab.button("Retry", tab.reply).click()
    expect(tab.answers).to_have_text(["A", "C"])
    expect(tab.reply.locator(".versions")).to_have_text("2 / 2")

    server.will_say(NO_THINKING, "D")
    tab.button("Edit").first.click()
    tab.page.get_by_label("Edited message").fill("Uno")
    tab.page.keyboard.press("Enter")
    expect(tab.answers).to_have_text(["D"])
    assert "Uno" in server.prompt and "One" not in server.prompt and "Two" not in server.prompt

    tab.button("Previous version").click()
    expect(tab.questions).to_have_text(["One", "Two"])
    tab.button("Previous version", tab.reply).click()
    expect(tab.answers).to_have_text(["A", "B"])


def test_settings_reach_the_model_and_outlast_the_page(tab, server):
    body = tab.page.locator("body")
    light, dark = "rgb(252, 252, 251)", "rgb(16, 19, 24)"
    expect(body).to_have_css("background-color", light)
    tab.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    tab.set(system="Be brief.", reasoning_effort="low", temperature="0.25", top_k="7", max_tokens="5", theme="light")
    tab.page.reload()
    expect(body).to_have_css("background-color", light)
    tab.ask(server, "Hello", "A long answer")
    assert server.prompt.startswith("<|im_start|>system\nEffort: low\nBe brief.")
    assert [server.requests[-1][name] for name in ("temperature", "top_k", "max_tokens")] == [0.25, 7, 5]
    expect(tab.reply).to_contain_text("reached its limit")

    tab.set(top_p="2")
    expect(tab.page.locator("#settings-fault")).to_contain_text("Top-p")
    expect(tab.page.get_by_role("dialog")).to_be_visible()


def test_each_failure_names_its_cause_and_the_page_recovers(open_tab, text_files):
    with ScriptedServer(text_files, context=100) as server:
        tab = open_tab(server.url)
        expect(tab.ask(server, "a", "Half", FAIL)).to_have_text("Half")
        expect(tab.reply).to_contain_text("The server could not reply")
        tab.ask(server, "b", "c" * 100, None)
        expect(tab.reply).to_contain_text("The context is full")
        tab.ask(server, "d")
        expect(tab.reply).to_contain_text("too long for the context of 100 tokens")
    expect(tab.notices).to_contain_text("No connection")
    tab.new_chat.click()
    tab.send("Anybody?")
    expect(tab.reply).to_contain_text("connection to the server is lost")
    with ScriptedServer(text_files, port=server.port) as server:
        expect(tab.notices).to_have_text("", use_inner_text=True)
        server.will_say(NO_THINKING, "Back")
        tab.button("Retry").click()
        expect(tab.answers).to_have_text(["Back"])


def test_a_phone_on_the_network_is_asked_for_the_key(open_tab, text_files):
    with ScriptedServer(text_files, key="secret") as server:
        tab = open_tab(f"http://{LAN_NAME}:{server.port}")
        tab.page.set_viewport_size({"width": 360, "height": 640})
        assert not tab.page.evaluate("isSecureContext")
        for notice, key in [("needs an API key", "wrong"), ("does not accept", "secret")]:
            expect(tab.notices).to_contain_text(notice)
            tab.button("Enter key").click()
            tab.page.get_by_label("API key").fill(key)
            tab.page.keyboard.press("Enter")
        expect(tab.page.locator("#state")).to_have_text("Ready")

        tab.ask(server, "x" * 200, f"{'y' * 200}\n```\n{'z' * 200}\n```")
        assert tab.page.locator("#scroller").evaluate("box => box.scrollWidth <= innerWidth")
        tab.button("Copy code").click()
        tab.draft.press("Control+V")
        expect(tab.draft).to_have_value("z" * 200)

        expect(tab.chats).to_be_hidden()
        tab.button("Chats").click()
        tab.new_chat.click()
        expect(tab.page.locator("#welcome")).to_be_visible()
        expect(tab.chats).to_be_hidden()
    assert "secret" not in "".join(server.log)
