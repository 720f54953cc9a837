"""`hf:` downloads, from a hub that the test starts."""

import fcntl
import hashlib
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest
from format_probe import Refused, probe
from local_hub import REPO, LocalHub, describe

WEIGHTS = random.Random(0).randbytes(100_000)
WEIGHTS_HASH = hashlib.sha256(WEIGHTS).hexdigest()
GGUF_FILES = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q4_K_M.gguf",
    "m.q5 #1%.Q5_0.gguf",
    "UD-Q4_K_XL/m-UD-Q4_K_XL-00001-of-00002.gguf",
    "UD-Q4_K_XL/m-UD-Q4_K_XL-00002-of-00002.gguf",
    "IQ3_S/m-00001-of-00001.gguf",
    "Q6_K/m-Q6_K-00001-of-00002.gguf",
    "small-Q2_K.gguf",
    "large-Q2_K.gguf",
    "mmproj-F16.gguf",
    "m-mmproj-Q8_0.gguf",
    "mtp-m-Q8_0.gguf",
    "MTP/mtp-m-Q4_K_M.gguf",
]


class Client:
    def __init__(self, hub, home):
        self.home = home
        self.cache = home / "hub"
        self.repo = self.cache / "models--owner--repo"
        self.env = {"HF_ENDPOINT": hub.url + "/", "HF_HOME": str(home)}
        self.progress = []

    def fetch(self, quant="", name=f"hf:{REPO}", **env):
        *reports, path = probe("fetch", name + (quant and ":" + quant), env=self.env | env).decode().splitlines()
        self.progress = [(file, int(done), int(total)) for file, done, total in (r.split("\t") for r in reports)]
        return Path(path)


@pytest.fixture
def hub():
    with LocalHub() as server:
        server.files = {"model.gguf": WEIGHTS}
        yield server


@pytest.fixture
def client(hub, tmp_path):
    return Client(hub, tmp_path / "home")


@pytest.fixture
def gguf_hub(hub):
    hub.files = {name: name.encode() for name in GGUF_FILES}
    return hub


@pytest.fixture
def safetensors_hub(hub):
    index = {"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
    hub.files = {"config.json": b"{}", "tokenizer.json": b"[]", "chat_template.jinja": b""}
    hub.files |= {"model.safetensors.index.json": json.dumps(index).encode()}
    hub.files |= {"1.safetensors": WEIGHTS, "2.safetensors": b"two"}
    hub.wanted = dict(hub.files)
    hub.files |= {"README.md": b"#", "consolidated.safetensors": b"all", "onnx/config.json": b"0", "m.gguf": b"gguf"}
    return hub


def cut_after(count):
    return lambda handler, content: handler.send_file(content, count)


def status(code, **headers):
    return lambda handler, _: handler.reply(code, b"a page about the status", headers)


@pytest.mark.parametrize(
    ("quant", "files"),
    [
        ("", ["m-Q4_K_M.gguf"]),
        ("q4_k", ["m-Q4_K.gguf"]),
        ("F16", ["m-F16.gguf"]),
        ("UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        ("Q5_0", ["m.q5 #1%.Q5_0.gguf"]),
        ("Q4_K_XL", GGUF_FILES[6:8]),
        ("IQ3_S", ["IQ3_S/m-00001-of-00001.gguf"]),
        ("small-Q2_K.gguf", ["small-Q2_K.gguf"]),
    ],
)
def test_chooses_the_files_of_one_quant(gguf_hub, client, quant, files):
    path = client.fetch(quant)
    assert path == client.repo / "snapshots" / gguf_hub.commit / files[0]
    assert path.read_text() == files[0]
    assert [name for name, _ in gguf_hub.downloads()] == files


@pytest.mark.parametrize(
    ("quant", "cause"),
    [("Q8_0", "no Q8_0 model.*m-BF16"), ("Q2_K", "2 models that match"), ("Q6_K", "lacks the shard .*00002-of-00002")],
)
def test_downloads_nothing_when_the_choice_fails(gguf_hub, client, quant, cause):
    with pytest.raises(Refused, match=cause):
        client.fetch(quant)
    assert not gguf_hub.downloads()


def test_takes_only_what_a_safetensors_model_needs(safetensors_hub, client):
    folder = client.fetch()
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == safetensors_hub.wanted


def test_reports_progress_and_ends_it_once(client):
    client.fetch()
    done = [done for _, done, _ in client.progress]
    assert done == sorted(set(done))
    assert client.progress[-1] == ("model.gguf", len(WEIGHTS), len(WEIGHTS))


def test_huggingface_hub_reads_the_cache(safetensors_hub, client):
    folder = client.fetch()
    local = {"cache_dir": client.cache, "local_files_only": True}
    assert Path(huggingface_hub.hf_hub_download(REPO, "1.safetensors", **local)) == folder / "1.safetensors"
    assert Path(huggingface_hub.snapshot_download(REPO, allow_patterns=list(safetensors_hub.wanted), **local)) == folder
    assert os.readlink(folder / "1.safetensors") == f"../../blobs/{WEIGHTS_HASH}"
    report = huggingface_hub.scan_cache_dir(client.cache)
    assert (report.warnings, report.size_on_disk) == ([], sum(map(len, safetensors_hub.wanted.values())))


def test_a_cached_model_needs_no_request(safetensors_hub, client):
    folder = client.fetch()
    safetensors_hub.requests.clear()
    assert client.fetch() == folder
    assert (safetensors_hub.requests, client.progress) == ([], [])


def test_offline_needs_every_shard_and_no_saved_listing(safetensors_hub, client):
    folder = client.fetch()
    shutil.rmtree(client.repo / "trees")
    safetensors_hub.requests.clear()
    assert client.fetch(HF_HUB_OFFLINE="1") == folder
    (folder / "2.safetensors").resolve().unlink()
    with pytest.raises(Refused, match="HF_HUB_OFFLINE is set"):
        client.fetch(HF_HUB_OFFLINE="TRUE")
    assert not safetensors_hub.requests


def test_offline_never_takes_another_gguf_for_the_one_that_a_name_stands_for(hub, client):
    hub.files = {"m-Q4_K_M.gguf": b"plain", "m-UD-Q4_K_M.gguf": b"dynamic"}
    held = client.fetch("UD-Q4_K_M")
    assert client.fetch("UD-Q4_K_M", HF_HUB_OFFLINE="1") == held
    with pytest.raises(Refused, match="HF_HUB_OFFLINE is set"):
        client.fetch("Q4_K_M", HF_HUB_OFFLINE="1")


def test_falls_back_on_the_cache_when_the_hub_is_down(hub, client):
    path = client.fetch()
    (client.repo / "trees" / f"{hub.commit}.json").write_text("{")
    hub.__exit__()
    assert client.fetch() == path
    with pytest.raises(Refused, match="cannot list the files of owner/repo: .*connect"):
        client.fetch("Q8_0")


def test_a_new_commit_keeps_old_models_and_shares_blobs(gguf_hub, client):
    old = client.fetch("F16")
    gguf_hub.commit = "b" * 40
    gguf_hub.files["m-Q3_K.gguf"] = gguf_hub.files["m-F16.gguf"]
    assert client.fetch("Q3_K").resolve() == old.resolve()
    assert client.fetch("F16") == old
    assert (len(gguf_hub.downloads()), (client.repo / "refs/main").read_text()) == (1, "b" * 40)


def test_replaces_a_truncated_blob(client):
    os.truncate(client.fetch(), 10)
    assert client.fetch().read_bytes() == WEIGHTS


def test_resumes_after_each_cut(hub, client):
    hub.faults = [cut_after(1000)] * 4 + [status(503)]
    assert client.fetch().read_bytes() == WEIGHTS
    assert [first for _, first in hub.downloads()] == [None, *(f"bytes={n}000-" for n in (1, 2, 3, 4, 4))]


def test_resumes_in_a_later_run(hub, client):
    hub.faults = [cut_after(1000), status(403)]
    with pytest.raises(Refused, match="cannot download model.gguf of owner/repo: HTTP status 403.*HF_TOKEN"):
        client.fetch()
    assert client.fetch().read_bytes() == WEIGHTS
    assert hub.downloads()[-1] == ("model.gguf", "bytes=1000-")


def test_starts_again_if_the_hub_ignores_the_range(hub, client):
    hub.faults = [cut_after(1000), lambda handler, content: handler.reply(200, content)]
    assert client.fetch().read_bytes() == WEIGHTS


def test_gives_up_when_it_gets_no_further(hub, client):
    hub.faults = [lambda handler, content: handler.reply(200, content[:1000])] * 10
    with pytest.raises(Refused, match="ended after 1000 of 100000 bytes"):
        client.fetch()
    assert len(hub.downloads()) == 4


def test_leaves_a_silent_connection(hub, client):
    hub.faults = [lambda handler, _: handler.rfile.read()]
    assert client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == WEIGHTS


@pytest.mark.parametrize("large", [False, True])
def test_deletes_a_file_with_the_wrong_hash(hub, client, large):
    if not large:
        hub.files = {"config.json": b"{}", "model.safetensors": b""}
    hub.faults = [lambda handler, content: handler.reply(200, content[::-1])]
    with pytest.raises(Refused, match="wrong hash"):
        client.fetch()
    assert not list((client.repo / "blobs").iterdir())


def test_refuses_more_bytes_than_were_listed(hub, client):
    hub.faults = [lambda handler, content: handler.reply(200, content + b"!")]
    hub.files = {"model.gguf": b"short"}
    with pytest.raises(Refused, match="more than the 5 bytes"):
        client.fetch()


def test_the_token_stays_with_the_endpoint(gguf_hub, client):
    with LocalHub() as storage:
        storage.files = gguf_hub.files
        gguf_hub.link_host = storage.url
        gguf_hub.faults = [
            status(302, Location=f"/{REPO}/resolve/{gguf_hub.commit}/m-F16.gguf"),
            status(302, Location=f"{storage.url}/{REPO}/resolve/{storage.commit}/m-F16.gguf"),
        ]
        assert client.fetch("F16", HF_TOKEN="secret").read_text() == "m-F16.gguf"
    assert {headers["Authorization"] for _, headers in gguf_hub.requests} == {"Bearer secret"}
    assert [headers["Authorization"] for _, headers in storage.requests] == [None]


def test_reads_a_saved_token(hub, client):
    client.home.mkdir()
    (client.home / "token").write_bytes(b"saved\r\n")
    client.fetch()
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer saved"}


def test_follows_redirects_only_to_http(hub, client, tmp_path):
    (tmp_path / "local").write_bytes(WEIGHTS)
    hub.faults = [status(302, Location=(tmp_path / "local").as_uri())] * 3
    with pytest.raises(Refused, match="[Pp]rotocol"):
        client.fetch()


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("path", "../../../../out.gguf", "no GGUF model"),
        ("path", "{tmp}/out.gguf", "no GGUF model"),
        ("path", "two\nlines.gguf", "no GGUF model"),
        ("lfs", {"oid": "../../../../out"}, "no valid size and hash"),
        ("size", -1, "no valid size and hash"),
        ("size", 2**62, "GiB free"),
        ("size", "big", "unexpected form"),
    ],
)
def test_distrusts_the_listing(hub, client, tmp_path, field, value, cause):
    hub.describe = lambda *file: describe(*file) | {field: value.format(tmp=tmp_path) if field == "path" else value}
    with pytest.raises(Refused, match=cause):
        client.fetch()
    assert not [path for path in tmp_path.rglob("*") if not path.is_dir()]


def test_distrusts_the_commit(hub, client):
    hub.commit = "../" * 13 + "x"
    with pytest.raises(Refused, match="no valid commit"):
        client.fetch()


@pytest.mark.parametrize("name", ["hf:", "hf:repo", "hf:../repo", "hf:a/b/c", "hf:a/b?x", "hf:a--b/c", "hf:a/b:"])
def test_refuses_a_malformed_name(hub, client, name):
    with pytest.raises(Refused, match="not of the form"):
        client.fetch(name=name)
    assert not hub.requests


def test_names_an_unknown_repository(client):
    with pytest.raises(Refused, match="owner/other: HTTP status 404; check the name"):
        client.fetch(name="hf:owner/other")


def test_two_processes_download_once(hub, client):
    hub.faults = [cut_after(1000), status(503)]
    with ThreadPoolExecutor() as pool:
        assert [path.read_bytes() for path in pool.map(client.fetch, ["", ""])] == [WEIGHTS, WEIGHTS]
    assert len(hub.downloads()) == 3


def test_does_not_wait_for_ever_on_a_lock(client):
    locks = client.cache / ".locks" / client.repo.name
    locks.mkdir(parents=True)
    with (locks / f"{WEIGHTS_HASH}.lock").open("w") as lock, pytest.raises(Refused, match="another process"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        client.fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({}, ".cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_finds_the_cache_as_huggingface_hub_does(client, tmp_path, env, cache):
    assert client.fetch(**{"HOME": str(tmp_path), "HF_HOME": ""} | env).parents[3] == tmp_path / cache


@pytest.mark.real_weights
def test_downloads_a_published_model(tmp_path):
    repo = "HuggingFaceTB/SmolLM2-135M-Instruct"
    output = probe("fetch", f"hf:{repo}", env=os.environ | {"HF_HUB_CACHE": str(tmp_path)})
    weights = Path(output.decode().splitlines()[-1]) / "model.safetensors"
    assert weights.read_bytes() == Path(huggingface_hub.hf_hub_download(repo, weights.name)).read_bytes()
