#!/usr/bin/env python3
"""Checks the server's promises on any device, with nothing but Python's standard library.

    tools/check_server.py -- build/terrace serve -m model.gguf --device cuda

A reply and its log-probabilities must be the same alone and among eight others, cold and from the cache. A short soak
follows, and then SIGTERM during a stream. Prints one JSON object, or fails.
"""

import argparse
import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from soak_server import STALL_SECONDS, exchange, framed, get, running, soak

OTHERS = 8


def require(holds: bool, promise: str) -> None:
    if not holds:
        raise SystemExit(f"broken: {promise}")


def reply(port: int, prompt: str) -> tuple[Any, int]:
    """A sampled choice with its log-probabilities, and the number of cached tokens."""
    fields = {"prompt": prompt, "max_tokens": 32, "ignore_eos": True, "temperature": 1, "seed": 7, "logprobs": 5}
    status, body = exchange(port, framed("/v1/completions", json.dumps(fields).encode()))
    require(status == 200, f"a request is served, not refused with {body!r}")
    completion = json.loads(body)
    return completion["choices"][0], completion["usage"]["prompt_tokens_details"]["cached_tokens"]


def counters(port: int) -> dict[str, float]:
    samples = re.findall(r"^terrace_(\w+)_total (\S+)$", get(port, "/metrics"), re.MULTILINE)
    return {name: float(value) for name, value in samples}


def stop_during_a_stream(port: int, server: subprocess.Popen[str]) -> None:
    endless = json.dumps({"prompt": "Go on", "ignore_eos": True, "stream": True}).encode()
    with socket.create_connection(("127.0.0.1", port), STALL_SECONDS) as connection, connection.makefile("rb") as lines:
        connection.sendall(framed("/v1/completions", endless))
        next(line for line in lines if line.startswith(b"data: "))
        server.terminate()
        require(b"the server is stopping" in lines.read(), "a stream ends with an error at SIGTERM")
    server.wait(STALL_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1000, help="in the soak")
    parser.add_argument("command", nargs="+", help="starts a server on 127.0.0.1")
    arguments = parser.parse_args()
    command = [*arguments.command, "--port", "0", "--parallel", str(OTHERS + 1)]

    # The others share more and more of its start, and then part from it.
    text = " ".join(str(number**3) for number in range(64))
    prompts = [text[: 45 * other] + f"and {other} " * other for other in range(1, OTHERS + 1)]
    prompts.insert(OTHERS // 2, text)
    with running(command) as (port, _):
        alone, cached = reply(port, text)
        require(cached == 0, "a first prompt is cold")
        again, cached = reply(port, text)
        require(cached > 0 and again == alone, "a reply from the cache is the same")
    with running(command) as (port, server), ThreadPoolExecutor(len(prompts)) as pool:
        cold, warm = ([choice for choice, _ in pool.map(reply, [port] * len(prompts), prompts)] for _ in range(2))
        require(cold[OTHERS // 2] == alone, "a reply is the same among others")
        require(warm == cold, "replies among others are the same from the cache")
        totals = counters(port)
        report = {
            "cached_tokens": cached,
            "tokens_a_step": round(totals["reply_tokens"] / totals["decode_steps"], 1),
            "drafted_tokens": totals["drafted_tokens"],
            "soak": soak(port, server.pid, arguments.requests, clients=32),
        }
        require(reply(port, text)[0] == alone, "a reply is the same after the soak")
        stop_during_a_stream(port, server)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
