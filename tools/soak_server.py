#!/usr/bin/env python3
"""Starts a server, and sends it a seeded mix of good, malformed and abandoned requests from many clients.

    tools/soak_server.py -- build/terrace serve -m model.gguf --port 0 --cache-ram 64M

Prints one JSON object. Fails on a crash, a stall, a wrong status, or a request that is still in hand at the end.
"""

import argparse
import contextlib
import http.client
import json
import random
import re
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

STALL_SECONDS = 120
MEMORY_SAMPLES = 10
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]}
STREAM_ENDS = (b"data: [DONE]", b"event: message_stop", b"event: response.completed", b"event: response.incomplete")
BROKEN_HTTP = [
    b"hello\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n",
    b"GET /health HTTP/1.1\r\n" + b"a: b\r\n" * 8000,
]


def good_request(chance: random.Random) -> tuple[str, dict[str, Any]]:
    system = f"You are agent {chance.randrange(4)}."
    text = "".join(chance.choices("abc dé🙂\n", k=chance.randint(1, 24)))
    messages = [{"role": "user", "content": text}]
    limit = chance.randint(1, 12)
    options = {"stream": chance.random() < 0.5, "temperature": chance.choice([0, 1])}
    chat = options | {"messages": [{"role": "system", "content": system}, *messages], "max_tokens": limit}
    tools = [{"type": "function", "function": {"name": "go", "parameters": CITY}}]
    requests: list[tuple[str, dict[str, Any]]] = [
        ("/v1/chat/completions", chat | {"logprobs": True, "top_logprobs": 3, "stop": "a"}),
        ("/v1/chat/completions", chat | {"tools": tools, "tool_choice": "required", "reasoning_effort": "none"}),
        ("/v1/chat/completions", chat | {"response_format": {"type": "json_object"}, "reasoning_budget": 2}),
        ("/v1/completions", options | {"prompt": text, "max_tokens": limit}),
        ("/v1/responses", options | {"instructions": system, "input": text, "max_output_tokens": limit}),
        ("/v1/messages", options | {"system": system, "messages": messages, "max_tokens": limit}),
        ("/v1/messages/count_tokens", {"messages": messages}),
        ("/tokenize", {"prompt": text}),
    ]
    return chance.choice(requests)


def framed(path: str, body: bytes) -> bytes:
    return f"POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def exchange(port: int, request: bytes) -> tuple[int, bytes]:
    with socket.create_connection(("127.0.0.1", port), STALL_SECONDS) as connection:
        connection.sendall(request)
        with http.client.HTTPResponse(connection) as response:
            response.begin()
            return response.status, response.read()


def get(port: int, path: str) -> str:
    status, body = exchange(port, f"GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
    if status != 200:
        raise RuntimeError(f"{path} gave {status}")
    return body.decode()


def abandon(port: int, chance: random.Random) -> None:
    """Goes in the middle of the request, or of a reply that would fill the context."""
    body = {"prompt": "Go on", "ignore_eos": True, "stream": chance.random() < 0.5}
    request = framed("/v1/completions", json.dumps(body).encode())
    with socket.create_connection(("127.0.0.1", port), STALL_SECONDS) as connection:
        connection.sendall(request[: chance.randrange(len(request))] if chance.random() < 0.3 else request)
        time.sleep(chance.choice([0, 0.001, 0.01, 0.2]))


def play(port: int, number: int) -> str:
    """Makes one request, tries again while the queue is full, and returns the outcome."""
    chance = random.Random(number)
    path, fields = good_request(chance)
    body = json.dumps(fields).encode()
    kind = chance.choices(["good", "cut", "deep", "mistyped", "http", "abandoned"], [70, 5, 2, 5, 3, 15])[0]
    if kind == "abandoned":
        abandon(port, chance)
        return "disconnect"
    request = {
        "good": framed(path, body),
        "cut": framed(path, body[: chance.randrange(len(body))]),
        "deep": framed(path, b"[" * 10000),
        "mistyped": framed(path, json.dumps(dict.fromkeys(fields, 0.5)).encode()),
        "http": chance.choice(BROKEN_HTTP),
    }[kind]
    deadline = time.monotonic() + STALL_SECONDS
    while (answer := exchange(port, request))[0] == 429 and time.monotonic() < deadline:
        time.sleep(0.1)
    status, reply = answer
    is_whole = status != 200 or not fields.get("stream") or any(end in reply for end in STREAM_ENDS)
    if not is_whole or status not in ([200] if kind == "good" else [400, 413, 431]):
        raise RuntimeError(f"request {number} ({kind}, {path}) gave {status}: {reply[-300:]!r}")
    return str(status)


def watch_health(port: int, done: threading.Event) -> list[float]:
    waits = []
    while not done.wait(0.05):
        began = time.monotonic()
        get(port, "/health")
        waits.append(time.monotonic() - began)
    return sorted(waits)


def resident_mib(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return round(int(status.split("VmRSS:")[1].split()[0]) / 1024, 1)


def await_idle(port: int) -> None:
    deadline = time.monotonic() + STALL_SECONDS
    gauges = r"^terrace_(?:requests_in_hand|requests_running|requests_waiting|kv_pages_busy) [1-9].*"
    while busy := re.findall(gauges, get(port, "/metrics"), re.MULTILINE):
        if time.monotonic() > deadline:
            raise RuntimeError(f"the server is still busy: {busy}")
        time.sleep(0.05)


def soak(port: int, process: int, requests: int, clients: int) -> dict[str, Any]:
    outcomes: Counter[str] = Counter()
    memory = []
    done = threading.Event()
    began = time.monotonic()
    with ThreadPoolExecutor(clients + 1) as pool:
        health = pool.submit(watch_health, port, done)
        try:
            for outcome in pool.map(lambda number: play(port, number), range(requests)):
                outcomes[outcome] += 1
                if outcomes.total() % max(1, requests // MEMORY_SAMPLES) == 0:
                    memory.append(resident_mib(process))
            await_idle(port)
        finally:
            done.set()
    waits = [round(1000 * wait, 1) for wait in health.result()]
    return {
        "outcomes": outcomes,
        "seconds": round(time.monotonic() - began),
        "resident_mib": memory,
        "health": {"checks": len(waits), "median_ms": waits[len(waits) // 2], "longest_ms": waits[-1]},
    }


@contextlib.contextmanager
def running(command: list[str]) -> Iterator[tuple[int, subprocess.Popen[str]]]:
    """Gives the port and the process of a server, which must then stop cleanly."""
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace") as server:
        log, line = server.stderr, ""
        assert log is not None
        for line in log:
            if started := re.search(r"serving .+ at http://127\.0\.0\.1:(\d+)$", line):
                break
        else:
            sys.exit(f"the server did not start: {line}")
        threading.Thread(target=log.read, daemon=True).start()
        try:
            yield int(started[1]), server
            server.terminate()
            server.wait(STALL_SECONDS)
        finally:
            server.kill()
    if server.returncode != 0:
        sys.exit(f"the server ended with status {server.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("command", nargs="+", help="starts a server on 127.0.0.1")
    arguments = parser.parse_args()
    with running(arguments.command) as (port, server):
        print(json.dumps(soak(port, server.pid, arguments.requests, arguments.clients)))


if __name__ == "__main__":
    main()
