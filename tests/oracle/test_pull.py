"""`terrace pull`, and `plan` and `inspect` on a model that is not here, against a hub that the test starts."""

import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from harness import GPUS
from local_hub import REPO, Handler, LocalHub, describe
from pseudo_terminal import PseudoTerminal
from test_cli import TERRACE, error, run
from test_draft_head import Drafted

NAME = f"hf:{REPO}:Q4_0"
HEADS = "unsloth/Qwen3.8-Flash-Next-GGUF"
HEAD = "MTP/mtp-shared-Q4_K_M.gguf"
LAST_SHARD = "Q4_0/model-00003-of-00003.gguf"
GIB = 1 << 30


@pytest.fixture(scope="module")
def local(small_model, tmp_path_factory):
    """A folder with three shards and a draft head."""
    folder = tmp_path_factory.mktemp("published")
    drafted = Drafted(small_model("qwen4exp"), folder)
    (folder / "Q4_0").mkdir()
    drafted.model.write_split(folder / "Q4_0")
    drafted.write(HEAD)
    return folder


@pytest.fixture(autouse=True)
def hub(local, tmp_path, monkeypatch):
    """As published: the head lies in another repository, beside a larger one."""
    for variable in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(variable)
    with LocalHub() as server:
        server.files = {f"Q4_0/{path.name}": path.read_bytes() for path in sorted((local / "Q4_0").iterdir())}
        head = (local / HEAD).read_bytes()
        server.others = {HEADS: {"MTP/mtp-BF16.gguf": head + bytes(64), HEAD: head}}
        (tmp_path / "scratch").mkdir()
        monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
        yield server


def pull(*words):
    return Path(run("pull", *words, "--device", "cpu").stdout.decode().strip())


def plan(model, *options):
    report = json.loads(run("plan", "-m", model, "--json", *options).stdout)
    return {key: value for key, value in report.items() if key not in ("ram_limit_bytes", "ram_prefix_cache_bytes")}


def listing(*options):
    report = json.loads(run("pull", "--json", *options).stdout)
    return report, {model["name"]: model for model in report["models"]}


def whole_downloads(hub):
    """A preview asks for ranges that have an end."""
    return [(name, wanted) for name, wanted in hub.downloads() if wanted is None or wanted.endswith("-")]


def on_download(hub, name, fault):
    """`fault` answers the first download of that file."""

    def answer(handler, content):
        if handler.path.endswith(name) and handler.headers["Range"] is None:
            return fault(handler, content)
        hub.faults.append(answer)
        Handler.send_file(handler, content)

    hub.faults.append(answer)


def test_fetches_every_shard_and_the_smallest_head(hub, local, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "secret")
    path = pull(NAME)
    expected = [*(local / "Q4_0").iterdir(), local / HEAD]
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {
        file.name: file.read_bytes() for file in expected
    }
    assert {headers["Authorization"] for _, headers in hub.requests} == {"Bearer secret"}

    hub.requests.clear()
    assert pull(NAME) == path
    assert plan(NAME, "--device", "cpu")["draft_head"]
    job = ["-p", "hello", "-n", 4, "--ids", "--ignore-eos", "--device", "cpu"]
    assert run("generate", "-m", NAME, *job).stdout == run("generate", "-m", local / LAST_SHARD, *job).stdout
    assert not hub.requests


def test_a_head_can_be_left_out_and_added_later(hub):
    assert len(list(pull(NAME, "--draft", "off").parent.iterdir())) == 3
    hub.requests.clear()
    pull(NAME)
    assert whole_downloads(hub) == [(HEAD, None)]


def test_the_models_own_repository_comes_first(hub):
    hub.files["mtp-own.gguf"] = hub.others[HEADS][HEAD]
    assert (pull(NAME).parent / "mtp-own.gguf").exists()


@pytest.mark.parametrize("fault", ["absent", "not a head"])
def test_goes_on_without_a_head_that_cannot_be_used(hub, fault):
    hub.others = {} if fault == "absent" else {HEADS: {HEAD: b"GGUF and no more"}}
    result = run("pull", NAME, "--device", "cpu")
    assert f"without a draft head: {'cannot list' if fault == 'absent' else HEADS}".encode() in result.stderr
    assert [name for name, _ in whole_downloads(hub)] == list(hub.files)


def test_a_command_that_generates_fetches_the_same(hub):
    run("generate", "-m", NAME, "-p", "a", "-n", 1, "--device", "cpu")
    assert [name for name, _ in whole_downloads(hub)] == [*hub.files, HEAD]


def test_refuses_from_the_header_a_model_that_cannot_run(hub):
    first = next(iter(hub.files))
    hub.files[first] = hub.files[first].replace(b"qwen4exp", b"mamba123")
    line = error("pull", NAME)
    assert "mamba123" in line
    assert "scratch" not in line
    assert not whole_downloads(hub)
    assert b"mamba123.block_count" in run("inspect", NAME, "--metadata").stdout


def test_counts_the_head_in_the_room_that_it_needs(hub, tmp_path):
    free = os.statvfs(tmp_path).f_bavail * os.statvfs(tmp_path).f_frsize
    hub.others = {HEADS: {HEAD: hub.others[HEADS][HEAD]}}
    hub.describe = lambda path, content: describe(path, content) | ({"size": 2 * free + GIB} if path == HEAD else {})
    hub.others[HEADS][HEAD] += bytes(1 << 20)
    assert "GiB free; HF_HOME" in error("pull", NAME, "--device", "cpu")
    assert not whole_downloads(hub)


def test_warns_of_a_model_that_does_not_fit():
    assert b"will not run here" in run("pull", NAME, "--device", "cpu", "--ram", "10M").stderr


def test_resumes_after_a_kill(hub, tmp_path):
    content, released = hub.files[LAST_SHARD], threading.Event()
    on_download(hub, LAST_SHARD, lambda handler, _: (handler.send_file(content, len(content) // 2), released.wait(30)))
    blob = tmp_path / "home/hub/models--owner--repo/blobs" / describe(LAST_SHARD, content)["lfs"]["oid"]
    partial = blob.with_suffix(".incomplete")
    with subprocess.Popen([TERRACE, "pull", NAME, "--device", "cpu"], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not (partial.exists() and partial.stat().st_size > len(content) // 4):
            time.sleep(0.01)
        first.kill()
    released.set()
    assert first.returncode == -signal.SIGKILL
    kept = partial.stat().st_size
    hub.requests.clear()
    pull(NAME)
    assert whole_downloads(hub) == [(LAST_SHARD, f"bytes={kept}-"), (HEAD, None)]
    assert blob.read_bytes() == content
    assert not list((tmp_path / "scratch").iterdir())


def test_a_damaged_shard_is_never_used_and_costs_only_itself(hub):
    on_download(hub, LAST_SHARD, lambda handler, content: handler.reply(200, content[:-1] + bytes([content[-1] ^ 1])))
    assert b"00003.gguf arrived with the wrong hash" in run("pull", NAME, "--device", "cpu", status=1).stderr
    hub.requests.clear()
    pull(NAME)
    assert whole_downloads(hub) == [(LAST_SHARD, None), (HEAD, None)]


def test_a_terminal_shows_the_rate_and_the_time_left(hub):
    seen = threading.Event()

    def trickle(handler, content):
        handler.send_file(content, sent := 0)
        while not seen.wait(0.05) and sent < len(content):
            sent += handler.wfile.write(content[sent : sent + 1000])
        handler.wfile.write(content[sent:])

    on_download(hub, LAST_SHARD, trickle)
    with PseudoTerminal("pull", NAME, "--device", "cpu") as terminal:
        terminal.expect(r"\[=+ +\] +\d+%  [\d.]+ MiB of [\d.]+ MiB, [\d.]+ K?i?B/s, .* left")
        seen.set()
        terminal.expect(f"terrace chat -m {NAME}")
        assert terminal.status() == 0


def test_a_shard_that_two_repositories_share_comes_once(hub):
    pull(NAME)
    hub.others["owner/twin"] = hub.files
    hub.requests.clear()
    assert pull("hf:owner/twin").exists()
    assert not whole_downloads(hub)


@pytest.mark.parametrize("device", ["cpu", *GPUS[:1]])
def test_plans_from_the_headers_alone(hub, local, device, tmp_path):
    options = ["--device", device, "--cache-ram", 0]
    remote = plan(NAME, *options)
    assert remote == plan(local / LAST_SHARD, *options)
    assert remote["draft_head"]
    assert hub.sent_bytes < 4 * 70_000 < len(hub.files[LAST_SHARD]) / 4
    assert not (tmp_path / "home").exists()
    assert not list((tmp_path / "scratch").iterdir())


def test_tokenizes_from_the_headers_alone(hub, local):
    assert (
        run("tokenize", "-m", NAME, "-p", "abc").stdout
        == run("tokenize", "-m", local / LAST_SHARD, "-p", "abc").stdout
        != ""
    )
    assert not whole_downloads(hub)


def test_inspects_safetensors_from_the_headers_alone(hub, small_model):
    folder = small_model("qwen4exp").folder
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert run("inspect", f"hf:{REPO}").stdout == run("inspect", folder).stdout
    assert not whole_downloads(hub)


def test_reads_a_long_header_from_a_hub_that_ignores_ranges(hub, small_model, tmp_path):
    model = small_model("llama3").gguf()
    model.keys["general.description"] = "long " * 100_000
    path = model.write(tmp_path / "long.gguf")
    hub.files = {"long.gguf": path.read_bytes()}
    hub.faults = [lambda handler, content: handler.send_file(content, 1000)]
    hub.faults += [lambda handler, content: handler.reply(200, content)] * 10
    assert run("inspect", f"hf:{REPO}").stdout == run("inspect", path).stdout


def test_names_a_remote_file_that_is_cut_short(hub):
    hub.files[LAST_SHARD] = hub.files[LAST_SHARD][:-1000]
    assert f"terrace: {REPO}/{LAST_SHARD}: truncated" in error("plan", NAME)


def test_names_what_is_not_a_model_of_a_hub(local):
    assert "nothing to download" in error("pull", local)
    assert "`terrace pull` lists" in error("pull", "flash-next:q9")


def test_the_list_needs_no_request_and_knows_what_is_here(hub, tmp_path):
    report, models = listing("--device", "cpu")
    assert not hub.requests
    assert not list((tmp_path / "scratch").iterdir())
    assert report["folder"] == str(tmp_path / "home/hub")
    assert not any(model["downloaded"] for model in models.values())

    hub.repo = models["flash-next:q2_0"]["source"].split(":")[1]
    hub.files = {name.replace("Q4_0", "Q2_0"): content for name, content in hub.files.items()}
    pull("Flash-Next:Q2_0")
    assert [name for name, model in listing("--device", "cpu")[1].items() if model["downloaded"]] == ["flash-next:q2_0"]


def test_a_model_that_is_not_here_is_not_taken_to_lie_in_ram():
    report, models = listing("--device", "cpu")
    fitting = [model["ram_bytes"] for model in models.values() if model["fit"] == "cpu"]
    assert max(fitting) <= report["free_ram_bytes"]


def test_the_list_follows_the_budget():
    report, models = listing("--device", "cpu", "--ram", "1500M")
    assert [name for name, model in models.items() if model["fit"] == "cpu"] == [report["suggestion"]]
    assert report["suggestion"] == "smollm2:135m"
    assert (models["qwen3:8b"]["fit"], models["qwen3:8b"]["context"]) == ("lacks_ram", 0)
    assert models["qwen3:8b"]["ram_bytes"] > models["qwen3:8b"]["disk_bytes"]
    table = run("pull", "--device", "cpu", "--ram", "1500M").stdout.decode()
    assert all(name in table for name in models)
    assert table.endswith("terrace chat -m smollm2:135m\n")
    without_head = listing("--device", "cpu", "--draft", "off")[1]["flash-next:q2_0"]
    assert models["flash-next:q2_0"]["disk_bytes"] - without_head["disk_bytes"] == 1_907_151_936


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_the_list_says_how_much_gpu_memory_would_do(gpu):
    options = ["--device", gpu, "-c", 256]
    models = listing(*options, "--vram", "3G")[1]
    assert models["smollm2:135m"]["fit"] == "gpu"
    assert models["qwen3:8b"]["fit"] == models["flash-next:q2_0"]["fit"] == "lacks_vram"
    enough = f"{models['flash-next:q2_0']['vram_bytes'] // 1024 + 1}K"
    assert listing(*options, "--vram", enough)[1]["flash-next:q2_0"]["fit"] != "lacks_vram"
