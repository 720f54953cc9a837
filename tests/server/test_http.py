"""Who gets in, the limits, and how requests and the server end."""

import contextlib
import json
import signal
import socket
import time

import anthropic
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import HANG, PAUSE, ScriptedServer, raw_request, read_to_end, wait_until

HELLO = [{"role": "user", "content": "Hello"}]
CLOSE = "Connection: close\r\n"


def status_of(connection):
    with connection:
        return int(read_to_end(connection).split()[1])


def read_until(connection, wanted):
    data = b""
    while wanted not in data:
        data += (more := connection.recv(1 << 16))
        assert more, data
    return data


def start_hanging(server, path="/v1/completions", **fields):
    """Returns the connection of a request that the engine has, and never ends."""
    server.will_say(HANG)
    count = len(server.requests)
    connection = server.connect(raw_request(path, {"prompt": "a"} | fields if path == "/v1/completions" else fields))
    wait_until(lambda: len(server.requests) > count)
    return connection


def test_a_key_is_taken_in_either_header(text_files):
    with ScriptedServer(text_files, key="secret") as server:
        for package in (openai, anthropic):
            assert server.client(package, api_key="secret").models.list().data
            for key in ("secre", "secrets", "SECRET"):
                with pytest.raises(package.AuthenticationError):
                    server.client(package, api_key=key).models.list()
        for path in ("/metrics", "/v1/models", "/unknown"):
            assert server.send(path).status == 401
        assert server.send("/v1/messages", {}).body["error"]["type"] == "authentication_error"
        assert server.send("/health").body == {"status": "ok"}
        assert server.send("/metrics", headers={"Host": "any.example", "x-api-key": "secret"}).status == 200
    assert "secre" not in "".join(server.log)


def test_a_name_that_a_stranger_could_own_is_refused(text_files):
    with ScriptedServer(text_files, host="Box.example") as server:
        for host in ["localhost:1", "LOCALHOST", "[::1]:1", "192.0.2.1", "host.docker.internal:1", "box.example:1"]:
            assert server.send("/health", headers={"Host": host}).status == 200
        for host in ["other.example", "localhost.example", "127.0.0.1.example:1", "notlocalhost"]:
            assert server.send("/health", headers={"Host": host}).status == 403


def test_only_listed_sites_may_call(text_files):
    site = "https://app.example"
    with ScriptedServer(text_files, origin=site, key="secret", body_bytes=1000) as server:

        def call_from(origin):
            return server.send("/tokenize", {"prompt": "a"}, {"Origin": origin, "x-api-key": "secret"})

        assert call_from(server.url).status == 200
        assert call_from(site).headers["Access-Control-Allow-Origin"] == site
        for origin in ["null", "http://app.example", site + ".other.example", "http://127.0.0.1:1"]:
            answer = call_from(origin)
            assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (403, None)
        too_long = server.send("/tokenize", b" " * 1001, {"Origin": site})
        assert (too_long.status, too_long.headers["Access-Control-Allow-Origin"]) == (413, site)
        asked = {"Origin": site, "Access-Control-Request-Headers": "x-api-key"}
        preflight = server.send("/v1/messages", headers=asked, method="OPTIONS")
        assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (200, "x-api-key")


def test_wrong_paths_methods_and_encodings(server):
    assert server.send("/v1/nothing").status == 404
    answer = server.send("/v1/messages")
    assert (answer.status, answer.headers["Allow"], answer.body["type"]) == (405, "POST", "error")
    assert server.send("/health", {}).status == 405
    assert server.send("/health", method="HEAD")[::2] == (200, "")
    assert server.send("/tokenize?beta=true", {"prompt": "a"}).status == 200
    assert server.send("/tokenize", b"x", {"Content-Encoding": "gzip"}).status == 415
    assert status_of(server.connect(b"hello\r\n\r\n")) == 400


def test_requests_share_a_connection_in_any_framing(server):
    chunked = b'POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n4\r\n{"pr\r\nb\r\nompt":"ab"}\r\n0\r\n\r\n'
    server.will_say("xyz")
    stream = raw_request("/v1/completions", {"prompt": "a", "stream": True})
    with server.connect(chunked + stream + raw_request("/tokenize", {"prompt": "abc"}, CLOSE)) as connection:
        first, second, third = read_to_end(connection).split(b"HTTP/1.1 200 OK")[1:]
    assert first.endswith(b'"count":2}') and third.endswith(b'"count":3}')
    assert second.endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")


def test_blank_lines_between_requests_are_skipped(server):
    first, last = (raw_request("/tokenize", {"prompt": "a"}, headers) for headers in ("", CLOSE))
    with server.connect(b"\r\n" + first + b"\r\n\n" + last) as connection:
        assert read_to_end(connection).count(b"200 OK") == 2


def test_a_probe_that_closes_its_sending_half_gets_its_answer(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        # Corked, the request and its end arrive together.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        connection.shutdown(socket.SHUT_WR)
        assert read_to_end(connection).endswith(b'{"status":"ok"}')


def test_a_client_that_waits_for_leave_gets_it(server):
    head, body = raw_request("/tokenize", {"prompt": "a"}, "Expect: 100-continue\r\n" + CLOSE).split(b"\r\n\r\n")
    connection = server.connect(head + b"\r\n\r\n")
    assert read_until(connection, b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    connection.sendall(body)
    assert status_of(connection) == 200


def test_a_stream_in_http_1_0_has_no_chunks(server):
    with server.connect(raw_request("/v1/completions", {"prompt": "a", "stream": True}, version="1.0")) as connection:
        body = read_to_end(connection).split(b"\r\n\r\n")[1]
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_limits_on_size(text_files, server):
    assert status_of(server.connect(b"POST /tokenize HTTP/1.1\r\nContent-Length: 33554433\r\n\r\n")) == 413
    head = b"GET /health HTTP/1.0\r\n" + b"a: b\r\n" * 5457
    for end, status in [(b"\r\n", 200), (b"a: b\r\n\r\n", 431), (b"a: b\r\n", 431)]:
        assert status_of(server.connect(head + end)) == status
    assert status_of(server.connect(b"GET /" + b"a" * 40000)) == 431
    many = server.send("/detokenize", b'{"tokens":[' + b"0," * 2**21 + b"0]}")
    assert "more than 2097152 JSON values" in many.body["error"]["message"]
    with ScriptedServer(text_files, body_bytes=1000) as small:
        assert small.send("/tokenize", b'{"prompt":"a"}'.ljust(1000)).status == 200
        assert small.send("/v1/messages", b" " * 500_000).body["error"]["type"] == "request_too_large"
        assert small.send("/tokenize", iter([b" " * 600] * 2)).status == 413


def test_a_slow_sender_runs_out_of_time(text_files):
    with ScriptedServer(text_files, timeout_ms=300) as server:
        silent = server.connect()
        in_head = server.connect(b"GET /health HTTP/1.1\r\nHo")
        trickling = server.connect(b"POST /tokenize HTTP/1.1\r\nContent-Length: 100000\r\n\r\n")
        with contextlib.suppress(ConnectionError):
            while not any("/tokenize 408" in line for line in server.log):
                trickling.sendall(b" ")
                time.sleep(0.02)
        assert (status_of(in_head), status_of(trickling), read_to_end(silent)) == (408, 408, b"")
        server.will_say(*[PAUSE] * 400, "late")
        assert server.post("/v1/completions", prompt="a")["choices"][0]["text"] == "late"


@pytest.mark.parametrize("limit", [{"timeout_ms": 300}, {"body_bytes": 6_000_100, "ping_ms": 10}])
def test_a_client_that_does_not_read_is_dropped(text_files, limit):
    """A response's stream opens with its metadata twice, which is more than the kernel buffers."""
    with ScriptedServer(text_files, **limit) as server:
        with start_hanging(server, "/v1/responses", input="a", stream=True, metadata={"a": "a" * 6_000_000}):
            wait_until(lambda: server.cancellations == 1)
        assert server.send("/health").status == 200


def test_idle_connections_make_way(text_files):
    with ScriptedServer(text_files, connections=4) as server, start_hanging(server):
        idle = [server.connect() for _ in range(8)]
        assert server.send("/health").status == 200
        assert (read_to_end(idle[0]), server.cancellations) == (b"", 0)


def test_a_full_queue_refuses_until_a_client_goes(text_files):
    with ScriptedServer(text_files, places=2) as server:
        first, second = start_hanging(server), start_hanging(server)
        with pytest.raises(openai.RateLimitError) as refusal:
            server.openai.chat.completions.create(model="m", messages=HELLO, stream=True)
        assert refusal.value.response.headers["Retry-After"] == "1"
        with pytest.raises(anthropic.RateLimitError, match="rate_limit_error"):
            server.anthropic.messages.create(model="m", messages=HELLO, max_tokens=1)
        assert (server.send("/health").status, server.metric("requests_in_hand")) == (200, 2)
        first.close()
        wait_until(lambda: server.metric("requests_in_hand") == 1)
        server.post("/v1/completions", prompt="a")
        second.close()


def test_a_disconnect_cancels_and_the_next_request_is_served_at_once(server, streamed):
    before = server.cancellations
    for _ in range(20):
        start_hanging(server, stream=streamed).close()
        server.will_say("next")
        assert server.post("/v1/completions", prompt="a")["choices"][0]["text"] == "next"
    wait_until(lambda: server.cancellations == before + 20 and server.metric("requests_in_hand") == 0)
    assert server.metric("requests_running") == 0


def test_a_stop_string_cancels(server):
    before = server.cancellations
    server.will_say("ab", HANG)
    assert server.post("/v1/completions", prompt="a", stop="b")["choices"][0]["text"] == "a"
    wait_until(lambda: server.cancellations == before + 1)


@pytest.mark.parametrize(
    ("path", "ping", "count"),
    [
        ("/v1/chat/completions", b": ping\n\n", 2),
        ("/v1/messages", b'event: ping\ndata: {"type":"ping"}\n\n', 2),
        ("/v1/responses", b"event: response.in_progress\n", 3),
    ],
)
def test_a_stream_pings_while_the_prompt_is_read(text_files, path, ping, count):
    with ScriptedServer(text_files, ping_ms=10) as server:
        with start_hanging(server, path, messages=HELLO, input=HELLO, stream=True) as connection:
            data = b""
            while data.count(ping) < count:
                data += read_until(connection, b"\n\n")
        assert data.startswith(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_every_request_with_an_error_and_exits_cleanly(text_files, number):
    with ScriptedServer(text_files) as server:
        whole, idle = start_hanging(server), server.connect()
        stream = start_hanging(server, "/v1/messages", messages=HELLO, stream=True)
        uploading = server.connect(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        assert server.send("/health").status == 200
        server.process.send_signal(number)
        assert (status_of(whole), read_to_end(idle), read_to_end(uploading)) == (503, b"", b"")
        events = read_to_end(stream)
        assert events.endswith(b"\r\n0\r\n\r\n")
        assert (
            json.loads(events.split(b"event: error\ndata: ")[1].split(b"\n")[0])["error"]["type"] == "overloaded_error"
        )
        assert server.process.wait() == 0


def test_prometheus_reads_the_metrics(text_files):
    with ScriptedServer(text_files) as server:
        server.post("/v1/completions", prompt="a")
        server.send("/v1/completions", {})
        server.send('/a"b')
        families = text_string_to_metric_families(server.send("/metrics").body)
    found = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    for route, status in [("/v1/completions", "200"), ("/v1/completions", "400"), ("other", "404")]:
        assert found["terrace_requests_total", route, status] == 1
    assert found["terrace_first_token_seconds_bucket", "+Inf"] == found[("terrace_first_token_seconds_count",)] == 1
