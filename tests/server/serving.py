"""Runs a server on a free port of this machine, and talks to it."""

import collections
import functools
import http.client
import json
import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

import anthropic
import openai
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

BUILD = Path(os.environ.get("TERRACE_BUILD", Path(__file__).parents[2] / "build")).resolve()
TEMPLATE = Path(__file__).with_name("chat.jinja").read_text()
PATIENCE_SECONDS = 120

# What a script may hold beside text. A pause lasts a millisecond or more.
HANG, FAIL, THROW, PAUSE, LOSE_DEVICE = -1, -2, -3, -4, -5


def make_tokenizer():
    """A token for each byte, so that a scripted reply is cut at every byte outside its tags."""
    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ĠĠ"]
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, [("Ġ", "Ġ")]))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tags = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in tags])
    return tokenizer


TOKENIZER = make_tokenizer()
END = TOKENIZER.token_to_id("<|im_end|>")


def encode(text):
    return TOKENIZER.encode(text).ids


def write_text_files(folder, template=TEMPLATE):
    TOKENIZER.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    (folder / "chat_template.jinja").write_text(template)
    return folder


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return result


def read_to_end(connection):
    return b"".join(iter(functools.partial(connection.recv, 1 << 16), b""))


Answer = collections.namedtuple("Answer", "status headers body")


class Server:
    """As a context, it checks at the end that the server stops cleanly."""

    def __init__(self, *command):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            list(map(str, command)), stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace"
        )
        self.log = []
        for line in self.process.stderr:
            self.log.append(line)
            if started := re.search(r"serving .+ at http://\S+:(\d+)$", line):
                break
        assert self.log and started, self.log
        self.port = int(started[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.threads = []
        self.in_background(lambda: [self.log.append(line) for line in self.process.stderr])

    def in_background(self, work):
        self.threads.append(threading.Thread(target=work, daemon=True))
        self.threads[-1].start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.terminate()
            try:
                self.process.wait(PATIENCE_SECONDS)
            finally:
                self.process.kill()
            for thread in self.threads:
                thread.join()
        assert self.process.returncode == 0, "".join(self.log)

    def client(self, package, **options):
        """It holds every response and event to the package's own types."""
        kind, url = (openai.OpenAI, self.url + "/v1") if package is openai else (anthropic.Anthropic, self.url)
        options = {"api_key": "none", "_strict_response_validation": True} | options
        transport = package.DefaultHttpxClient(trust_env=False, verify=False)
        return kind(base_url=url, http_client=transport, max_retries=0, timeout=PATIENCE_SECONDS, **options)

    @functools.cached_property
    def openai(self):
        return self.client(openai)

    @functools.cached_property
    def anthropic(self):
        return self.client(anthropic)

    def send(self, path, body=None, headers=None, method=None):
        """A dict is sent as JSON, and a JSON response is parsed."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SECONDS)
        payload = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, payload, headers or {})
        with connection.getresponse() as response:
            text = response.read().decode()
        connection.close()
        is_json = text and response.headers["Content-Type"] == "application/json"
        return Answer(response.status, response.headers, json.loads(text) if is_json else text)

    def post(self, path, **body):
        answer = self.send(path, body)
        assert answer.status == 200, answer.body
        return answer.body

    def connect(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_SECONDS)
        connection.sendall(data)
        return connection

    def metric(self, name):
        lines = self.send("/metrics").body.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.split()[0] == "terrace_" + name)


def raw_request(path, body, headers="", version="1.1"):
    payload = json.dumps(body)
    return f"POST {path} HTTP/{version}\r\n{headers}Content-Length: {len(payload)}\r\n\r\n{payload}".encode()


class ScriptedServer(Server):
    """The real server, whose model says what the test tells it to. The options are those of scripted_server.cpp."""

    def __init__(self, folder, **options):
        program = BUILD / "tests" / "server" / "scripted_server"
        super().__init__(program, folder, *(word for option in options.items() for word in option))
        self.scripts = collections.deque()
        self.requests = []
        self.cancellations = self.censuses = 0
        self.in_background(self.play_model)

    def will_say(self, *script):
        """Queues a reply of texts and token ids. The turn ends after it, or at None the context is full."""
        tokens = [token for item in (*script, END) for token in (encode(item) if isinstance(item, str) else [item])]
        self.scripts.append(tokens[: tokens.index(None)] if None in tokens else tokens)

    def play_model(self):
        for line in self.process.stdout:
            request = json.loads(line)
            if "prompt" not in request:
                self.cancellations += "cancelled" in request
                self.censuses += "census" in request
                continue
            self.requests.append(request)
            print(*(self.scripts.popleft() if self.scripts else [END]), file=self.process.stdin, flush=True)

    @property
    def prompt(self):
        """Of the last request."""
        return TOKENIZER.decode(self.requests[-1]["prompt"], skip_special_tokens=False)
