"""The chat on a terminal, key by key."""

import json
import re
import signal

import pytest
from pseudo_terminal import PseudoTerminal
from test_cli import run, write_scripted_model

UP, LEFT, HOME, DELETE, WORD_LEFT = "\x1b[A", "\x1b[D", "\x1b[H", "\x1b[3~", "\x1b[1;5D"
CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_U, CTRL_W, BACKSPACE = "\x01\x03\x04\x12\x15\x17\x7f"
PROMPT = r"\x1b\[\?2004h> "


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


class Chat(PseudoTerminal):
    def __init__(self, model, folder, *options):
        super().__init__("chat", "-m", model, "--device", "cpu", "-t", 1, *options)
        self.saved = folder / "saved.json"

    def __enter__(self):
        self.greeting = self.expect(PROMPT)
        return self

    def send(self, keys):
        """Presses Enter after them, and returns all that comes before the next prompt."""
        self.type(keys + "\r")
        return self.expect(PROMPT)

    def messages(self, role="user"):
        assert "Saved" in self.send(f"/save {self.saved}")
        return [entry["content"] for entry in json.loads(self.saved.read_text())["messages"] if entry["role"] == role]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("terminal"))


@pytest.fixture
def start(model, tmp_path):
    return lambda *options: Chat(model, tmp_path, *options)


@pytest.fixture
def bare_template(tmp_path):
    """The reply goes on from the message's last character."""
    (tmp_path / "template").write_text("{{ messages[-1].content }}")
    return ["--chat-template", tmp_path / "template"]


def test_a_reply_ends_with_its_speed(start):
    with start("-c", 32) as chat:
        assert re.search(r"Loaded llama on cpu.* context of 32 tokens", chat.greeting)
        speeds = r"\[prompt: 5 tokens, [\d.]+ tok/s \| reply: 11 tokens, [\d.]+ tok/s \| context: 50%\]"
        assert re.search(r"(?s)h.*m.*OK\\x1b!.*" + speeds, chat.send("Hi"))
        assert "context is full" in chat.send("a message that is too long")
        assert chat.messages() == ["Hi"]
        chat.type(CTRL_D)
        assert chat.status() == 0
        assert chat.is_as_a_shell_left_it()


def test_keys_edit_the_line(start):
    typed = {
        f"wrld{LEFT * 3}o{HOME}hello ": "hello world",
        f"one two{CTRL_W}three": "one three",
        f"né界{BACKSPACE}{LEFT}ü": "nüé",
        f"junk{CTRL_U}xkept{CTRL_A}{DELETE}": "kept",
        f"a c{WORD_LEFT}b ": "a b c",
        "first\x1b\rsecond": "first\nsecond",
        "/etc/fstab is what?": "/etc/fstab is what?",
    }
    with start() as chat:
        for keys in typed:
            chat.send(keys)
        chat.type(b"bad \xff\\\r")
        chat.expect(r"\n")
        chat.type("byte")
        chat.send("")
        assert chat.messages() == [*typed.values(), "bad \ufffd\nbyte"]


def test_a_paste_is_text_and_sends_nothing(start, histories):
    long = "".join(f"line {number}\r" for number in range(20))
    with start() as chat:
        chat.send(pasted("a\r\n\r\n\tb\r") + "c")
        assert "[paste 1: 20 lines, 150 B]" in chat.send(f"see {pasted(long)}ok")
        chat.send("unmarked\rpaste")
        assert chat.messages() == ["a\n\n\tb\nc", "see " + long.replace("\r", "\n") + "ok", "unmarked\npaste"]
    assert "line" not in (histories / "chat-history").read_text()


def test_the_history_outlives_the_chat(start, histories):
    with start() as chat:
        chat.send("apples")
        chat.send("two\x1b\rlinés")
        chat.send("pears")
    assert (histories / "chat-history").stat().st_mode & 0o777 == 0o600
    with start() as chat:
        chat.send(UP + UP + "!")
        chat.send(CTRL_R + "app")
        assert chat.messages() == ["two\nlinés!", "apples"]
    kept = (histories / "chat-history").read_bytes()
    with start("--no-history") as chat:
        chat.send(UP + "secret")
        chat.send(UP)
        assert chat.messages() == ["secret", "secret"]
    assert (histories / "chat-history").read_bytes() == kept


def test_a_history_that_cannot_be_written_warns_once(start, histories):
    (histories / "chat-history").mkdir(parents=True)
    with start() as chat:
        assert "cannot write" in chat.send("one")
        assert "cannot write" not in chat.send("two")


def test_ctrl_c_stops_a_reply_and_not_the_chat(start, bare_template):
    with start(*bare_template, "-c", 100000) as chat:
        chat.type("x\r")
        chat.expect("yxyx")
        chat.type(CTRL_C)
        assert ", stopped" in chat.expect(PROMPT)
        assert "bcdée" in chat.send("a")
        assert [reply[:4] for reply in chat.messages("assistant")] == ["yxyx", "bcdé"]


def test_ctrl_c_drops_a_line_and_twice_leaves(start):
    with start() as chat:
        chat.type("never mind")
        chat.expect("mind")
        chat.type(CTRL_C)
        chat.expect(PROMPT)
        assert chat.messages() == []
        chat.type(CTRL_C)
        assert "Ctrl-C again" in chat.expect(PROMPT)
        chat.type(CTRL_C)
        assert chat.status() == 0
        assert chat.is_as_a_shell_left_it()


def test_a_long_prompt_shows_progress_and_can_be_stopped(model, tmp_path):
    (tmp_path / "template").write_text("{{ messages[-1].content * 90000 }}")
    with Chat(model, tmp_path, "--chat-template", tmp_path / "template", "-c", 100000, "--prefill", 64) as chat:
        chat.type("x\r")
        chat.expect(r"\[=* *\] +[1-9]\d*%  reading the prompt")
        chat.type(CTRL_C)
        assert "reply: 0 tokens, stopped" in chat.expect(PROMPT)
        assert chat.messages() == []


def test_the_line_outlives_a_resize_and_a_stop(start):
    with start() as chat:
        chat.type("half")
        chat.expect("half")
        chat.resize(40)
        chat.process.send_signal(signal.SIGCONT)
        chat.expect("> half")
        chat.send(" done")
        assert chat.messages() == ["half done"]


def test_commands(start, tmp_path):
    with start("--system", "old") as chat:
        assert "no message yet" in chat.send("/retry")
        assert "/reasoning on|off|auto" in chat.send("/he\t")
        assert "/dance is not a command" in chat.send("/dance")
        assert "not 'maybe'" in chat.send("/reasoning maybe")
        assert "/save takes FILE" in chat.send("/save")
        chat.send("/system new")
        chat.send("one")
        chat.send("two")
        chat.send("/undo")
        assert "OK" in chat.send("/retry")
        assert (chat.messages("system"), chat.messages()) == (["new"], ["one"])
        chat.send("/clear")
        chat.send(f"/load {chat.saved}")
        chat.send("three")
        assert chat.messages() == ["one", "three"]
        chat.type("/exit\r")
        assert chat.status() == 0


def test_saving_and_loading_refuse_other_files(start, tmp_path):
    user, other = {"role": "user", "content": "a"}, tmp_path / "other"
    with start() as chat:
        chat.send("kept")
        other.write_text("notes")
        assert "not replaced" in chat.send(f"/save {other}")
        assert other.read_text() == "notes"
        for version, messages, cause in [
            (2, [], "in format 1"),
            (1, [5], "message 1 of .* is not an object"),
            (1, [user | {"content": None}], "no text as its content"),
            (1, [user, user], "message 2 of .* should be the assistant's"),
            (1, [user], "should end with a reply"),
        ]:
            other.write_text(json.dumps({"terrace_chat": version, "messages": messages}))
            assert re.search(cause, chat.send(f"/load {other}"))
        assert chat.messages() == ["kept"]


def test_piped_text_cannot_write_a_file(model, tmp_path, histories):
    assert run("chat", "-m", model, stdin=f"/save {tmp_path}/out\n".encode()).stdout == b"OK\\x1b!\n"
    assert not (tmp_path / "out").exists()
    assert not (histories / "chat-history").exists()
