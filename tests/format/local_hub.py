"""A hub on the loopback interface that serves files and misbehaves on request."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/repo"
PAGE_ENTRIES = 4


def describe(path, content):
    entry = {"type": "file", "path": path, "size": len(content)}
    entry["oid"] = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    if path.endswith((".gguf", ".safetensors")):
        entry["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.repo = REPO
        self.others = {}  # further repositories, each with its files
        self.commit = "a" * 40
        self.describe = describe
        self.link_host = self.url
        self.faults = []  # each answers one download in place of `Handler.send_file`
        self.requests = []
        self.sent_bytes = 0
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def downloads(self):
        """The name and the Range header of each request for a file."""
        return [(name, headers["Range"]) for name, headers in self.requests if name is not None]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        path = unquote(url.path)
        repo = next((other for other in hub.others if f"/{other}/" in path), hub.repo)
        files, files_at = hub.others.get(repo, hub.files), f"/{repo}/resolve/{hub.commit}/"
        name = path.removeprefix(files_at) if path.startswith(files_at) else None
        hub.requests.append((name, self.headers))
        if name in files:
            (hub.faults.pop(0) if hub.faults else Handler.send_file)(self, files[name])
        elif path == f"/api/models/{repo}/revision/main":
            self.reply(200, json.dumps({"id": repo, "sha": hub.commit}).encode())
        elif path == f"/api/models/{repo}/tree/{hub.commit}":
            self.send_page(files, url.path, int(parse_qs(url.query).get("cursor", [0])[0]))
        else:
            self.reply(404)

    def send_page(self, files, path, first):
        hub, end = self.server, first + PAGE_ENTRIES
        entries = [{"type": "directory", "path": "docs"}, *(hub.describe(*file) for file in files.items())]
        link = {"Link": f'<{hub.link_host}{path}?recursive=true&cursor={end}>; rel="next"'}
        self.reply(200, json.dumps(entries[first:end]).encode(), link if end < len(entries) else {})

    def send_file(self, content, cut_after=None):
        if wanted := self.headers["Range"]:
            first, last = wanted.removeprefix("bytes=").split("-")
            first, last = int(first), int(last or len(content) - 1)
            headers = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
            self.reply(206, content[first : last + 1], headers, cut_after)
        else:
            self.reply(200, content, cut_after=cut_after)

    def reply(self, status, body=b"", headers=None, cut_after=None):
        self.send_response(status)
        for header in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(*header)
        self.end_headers()
        self.server.sent_bytes += len(body[:cut_after])
        self.wfile.write(body[:cut_after])

    def log_message(self, *_):
        pass
