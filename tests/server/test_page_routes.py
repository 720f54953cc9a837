"""The web page's files, and the routes that its monitor reads."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import ScriptedServer, wait_until

WEB = Path(__file__).parents[2] / "web"
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def test_the_page_is_served_as_written_and_nothing_beside_it(server):
    page = server.send("/?any=query")
    assert (page.body, page.headers.get_content_type()) == ((WEB / "index.html").read_text(), "text/html")
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none';") and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    files = [path for path in WEB.rglob("*") if path.suffix in TYPES]
    assert WEB / "main.js" in files
    for path in files:
        answer = server.send(f"/web/{path.relative_to(WEB)}")
        assert (answer.body, answer.headers.get_content_type()) == (path.read_text(), TYPES[path.suffix])
    for path in ["/web", "/web/", "/web/Embed.cmake", "/web/../README.md", "/web/chat/../main.js"]:
        assert server.send(path).status == 404
    assert server.send("/", method="HEAD")[::2] == (200, "")
    assert (server.send("/", {}).status, server.send("/monitor", {}).status) == (405, 405)


def test_the_page_needs_no_key_but_its_figures_do(text_files):
    with ScriptedServer(text_files, key="secret") as server:
        assert (server.send("/").status, server.send("/web/main.js").status) == (200, 200)
        for path in ("/monitor", "/monitor/experts"):
            assert (server.send(path).status, server.send(path, headers={"x-api-key": "secret"}).status) == (401, 200)


def test_the_host_and_the_origin_are_checked(server):
    for path in ("/", "/web/main.js", "/monitor", "/monitor/experts"):
        assert server.send(path, headers={"Host": "other.example"}).status == 403
        assert server.send(path, headers={"Origin": "https://other.example"}).status == 403


def test_the_figures_are_the_engines(text_files):
    with ScriptedServer(text_files, layers=2) as server:
        server.will_say("abc")
        server.post("/v1/completions", prompt="a")
        figures = server.send("/monitor").body
        assert figures["tokens"]["reply"] == 4
        assert figures["requests"] == {"running": 0, "waiting": 0, "in_hand": 0, "limit": 16}
        assert figures["gpu"] == {"bytes": 11 << 30, "limit_bytes": 12 << 30, "expert_bytes": 6 << 30}
        assert [figures["expert_cache"][name] for name in ("hits", "on_cpu", "over_link")] == [12, 4, 0]
        assert figures["kv_cache"] == {"wanted": 40, "found": 36, "fetched": 4}
        resident = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1]) * 4096
        assert resident / 2 < figures["ram"]["bytes"] < resident * 2
        first, second = server.send("/monitor/experts").body["layers"]
        assert (first["places"], second["uses"]) == (("grd" * 171)[:512], [0, 4] + [0] * 510)


def test_many_watchers_share_their_readings(text_files):
    with ScriptedServer(text_files, layers=2) as server, ThreadPoolExecutor(8) as pool:
        began = time.monotonic()
        assert set(pool.map(lambda _: server.send("/monitor/experts").status, range(100))) == {200}
        seconds = time.monotonic() - began
        wait_until(lambda: server.censuses)
    assert server.censuses <= 1 + 4 * seconds
