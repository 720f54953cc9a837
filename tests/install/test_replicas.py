"""examples/replicas.conf, run by nginx in front of three scripted servers on loopback."""

import collections
import contextlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from serving import BUILD, HANG, PATIENCE_SECONDS, ScriptedServer, wait_until, write_text_files

NGINX = shutil.which("nginx", path=f"{BUILD}/nginx/usr/sbin:/usr/sbin:{os.environ['PATH']}")
SHIPPED = (Path(__file__).parents[2] / "examples" / "replicas.conf").read_text()
SESSION_HEADERS = [
    "X-Claude-Code-Session-Id",
    "session-id",
    "X-OpenWebUI-Chat-Id",
    "x-session-affinity",
    "X-Session-Id",
]
CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "enable_thinking": False}
SESSIONS = [f"session-{number}" for number in range(48)]

pytestmark = pytest.mark.skipif(NGINX is None, reason="needs nginx")


class Cluster:
    def __init__(self, folder, stack):
        self.replicas = [stack.enter_context(ScriptedServer(folder, host="models.example")) for _ in range(3)]
        # nginx takes over a listening socket that this variable names, so no other program can get the port first.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = listener.getsockname()[1]
        ports = iter(replica.port for replica in self.replicas)
        site = re.sub(r"(?m)^  server \S+;", lambda _: f"server 127.0.0.1:{next(ports)};", SHIPPED)
        site, listens = re.subn(r"listen \d+;", f"listen 127.0.0.1:{self.port};", site)
        assert listens == 1 and next(ports, None) is None and "192.0.2" not in site
        kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        # Started by root, the worker would otherwise be a user who cannot enter the folder.
        top = "daemon off; pid nginx.pid; events {}" + " user root;" * (os.geteuid() == 0)
        (folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {temporary}\n{site} }}")
        command = [NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        inherited = {"env": {"NGINX": f"{listener.fileno()};"}, "pass_fds": [listener.fileno()]}
        stack.callback(stack.enter_context(subprocess.Popen(command, **inherited)).terminate)
        listener.close()

    @contextlib.contextmanager
    def post(self, path, body, headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_SECONDS)) as connection:
            connection.request("POST", path, json.dumps(body), headers)
            with connection.getresponse() as response:
                yield response

    def status(self, headers, body=HELLO, path=CHAT):
        with self.post(path, body, headers) as response:
            response.read()
            return response.status

    def replica_of(self, session=None, header="X-Session-Id"):
        before = [len(replica.requests) for replica in self.replicas]
        assert self.status({header: session} if session else {}) == 200
        (chosen,) = [replica for replica, n in zip(self.replicas, before, strict=True) if len(replica.requests) > n]
        return chosen


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(write_text_files(tmp_path), stack)


def test_each_clients_conversations_are_spread_and_then_stay(cluster):
    for header in SESSION_HEADERS:
        homes = [cluster.replica_of(session, header) for session in SESSIONS]
        assert set(homes) == set(cluster.replicas), header
        assert [cluster.replica_of(session, header) for session in SESSIONS[:12]] == homes[:12], header
    assert len({cluster.replica_of() for _ in range(12)}) == 1


def test_embeddings_from_one_client_are_spread(cluster):
    for _ in range(64):
        cluster.status({}, {"input": "tea"}, "/v1/embeddings")
    assert all('route="/v1/embeddings"' in replica.send("/metrics").body for replica in cluster.replicas)


def test_only_the_conversations_of_a_lost_replica_move(cluster):
    homes = {session: cluster.replica_of(session) for session in SESSIONS}
    lost = collections.Counter(homes.values()).most_common(1)[0][0]
    lost.process.terminate()
    lost.process.wait()
    moved = {session: cluster.replica_of(session) for session in SESSIONS}
    assert all((moved[session] is home) == (home is not lost) for session, home in homes.items())
    assert {session: cluster.replica_of(session) for session in SESSIONS} == moved


def test_a_request_that_a_stopping_replica_drops_is_answered_by_another(cluster):
    home = cluster.replica_of()
    home.will_say(HANG)
    home.in_background(lambda: wait_until(lambda: len(home.requests) == 2) and home.process.terminate())
    assert cluster.status({}) == 200
    assert sum(len(replica.requests) for replica in cluster.replicas if replica is not home) == 1
    home.process.wait()


def test_tokens_pass_at_once_and_a_client_that_leaves_cancels_its_reply(cluster):
    home = cluster.replica_of()
    home.will_say("Z", HANG)
    with cluster.post(CHAT, HELLO | {"stream": True}, {}) as response:
        assert any(b'"content":"Z"' in line for line in response)
    wait_until(lambda: home.cancellations == 1)


def test_the_replicas_see_the_name_and_the_origin_that_the_client_used(cluster):
    own = f"models.example:{cluster.port}"
    assert cluster.status({"Host": own, "Origin": f"http://{own}"}) == 200
    assert cluster.status({"Host": own, "Origin": "http://other.example"}) == 403
    assert cluster.status({"Host": "other.example"}) == 403


def test_a_long_history_gets_through(cluster):
    assert cluster.status({}, HELLO | {"padding": "x" * (4 << 20)}) == 200
