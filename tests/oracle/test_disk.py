"""Experts and n-gram rows that stay on disk, and files that fail while they are in use."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from gguf_writer import encode
from harness import BUILD, GPUS, execute, output_of
from serving import Server
from test_draft_head import Drafted

CHECK = Path(__file__).parents[2] / "tools" / "check_placements.py"
EXPERTS = 96
SPLITS = [f"{gpu},{gpu}" for gpu in GPUS[:1]]
WARNING = "others are read from disk"


def evict(path):
    with path.open() as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path):
    return int(output_of("fincore", "--bytes", "--noheadings", "--output", "RES", path))


@pytest.fixture
def model(small_model, tmp_path):
    """Flash-Next in small, with so many experts that they are most of its file."""
    gguf, rng = small_model("qwen4exp").gguf(), np.random.default_rng(0)
    gguf.keys["qwen4exp.expert_count"] = EXPERTS
    for name, values in gguf.tensors.items():
        if name.endswith(("_exps.weight", "ffn_gate_inp.weight")):
            gguf.tensors[name] = encode(rng.normal(0, values.std(), (EXPERTS, *values.shape[1:])), "BF16")
    return gguf.write(tmp_path / "model.gguf")


def least_ram(*command):
    refusal = execute(*command, "--ram", "1M").stderr
    return ["--ram", refusal.split("needs ")[1].split(" MiB of RAM")[0] + "M"]


def small_card(model, device, *options):
    """Options that leave a GPU about a quarter of the experts."""
    if device == "cpu":
        return options
    sizes = json.loads(output_of(BUILD / "terrace", "plan", model, "--device", device, "--json", *options))
    return [*options, "--vram", f"{(3 * sizes['vram_least_bytes'] + sizes['vram_resident_bytes']) // 4096}K"]


@pytest.mark.parametrize("path", [[], ["--step", 3]], ids=["prompt", "decode"])
@pytest.mark.parametrize("device", ["cpu", *GPUS[:1], *SPLITS])
def test_logits_are_the_same_bytes_from_disk(terrace, small_model, model, device, path):
    tokens = small_model("qwen4exp").tokens[:9]
    expected = terrace.logits(model, tokens, device.split(",")[0], "-c", 16, *path).tobytes()
    command = [*terrace.logits_command(model, tokens, device), *small_card(model, device, "-c", 16), *path]
    evict(model)
    result = execute(*command, *least_ram(*command), "--threads", 2)
    assert result.returncode == 0 and WARNING in result.stderr, result.stderr
    assert np.load(terrace.folder / "logits.npy").tobytes() == expected


def test_drafts_and_every_way_to_read_give_the_same_reply(terrace, small_model, tmp_path):
    flash = Drafted(small_model("qwen4exp"), tmp_path)
    job = ["--tokens", terrace.token_file([1, 2, 3]), "-n", 12, "--ids", "--ignore-eos", "--device", "cpu"]
    command = [BUILD / "terrace", "generate", "-m", flash.path, "--mtp", flash.write("head.gguf"), "--draft", 3, *job]
    expected = output_of(*command)
    for policy in ["prefetch=on", "prefetch=off,uring=off"]:
        evict(flash.path)
        result = execute(*command, *least_ram(*command), "--policy", policy)
        assert result.stdout == expected and WARNING in result.stderr, result.stderr


def test_bench_reports_the_disk_and_leaves_no_experts_in_the_page_cache(model):
    job = ["--device", "cpu", "--threads", 1, "--prompt", 64, "--generate", 32, "--runs", 1, "--json"]
    command = [BUILD / "terrace", "bench", "-m", model, *job]
    whole = json.loads(output_of(*command))
    evict(model)
    on_disk = cached_bytes(model) == 0
    stored = json.loads(output_of(*command, *least_ram(*command)))
    assert stored["checksum"] == whole["checksum"] and "expert_store" not in whole

    store = stored["expert_store"]
    assert store["slots"] < store["experts"] / 2 and store["experts"] == 3 * EXPERTS
    assert store["decode"]["step_hits"] + store["decode"]["step_misses"] == pytest.approx(3 * 3)
    seconds = 31 / stored["decode_tok_s"]
    share = store["decode"]["missed_bytes"] / store["disk_bandwidth_bytes_s"] / seconds
    assert share > 0 and store["decode"]["disk_limit_share"] == pytest.approx(share)
    assert store["prompt"]["read_bytes"] > model.stat().st_size / 4
    if on_disk:
        assert cached_bytes(model) < model.stat().st_size / 10


@pytest.mark.parametrize(("device", "stored"), [("cpu", False), ("cpu", True), *((gpu, True) for gpu in GPUS[:1])])
def test_a_file_that_shrinks_fails_requests_until_it_is_whole_again(model, device, stored):
    options = small_card(model, device, "-c", 16, "--cache-ram", 0)
    command = [BUILD / "terrace", "serve", "-m", model, "--port", 0, "--device", device, "--threads", 1, *options]
    request = {"prompt": "abc", "max_tokens": 2, "temperature": 0, "logprobs": 3}
    content = model.read_bytes()
    with Server(*command, *(least_ram(*command) if stored else [])) as server:
        expected = server.post("/v1/completions", **request)["choices"]
        for size in (len(content) // 2, 0):
            os.truncate(model, size)
            answer = server.send("/v1/completions", request)
            assert answer.status == 500 and "model.gguf became shorter" in answer.body["error"]["message"]
        model.write_bytes(content)
        assert server.post("/v1/completions", **request)["choices"] == expected
        model.unlink()
        assert server.post("/v1/completions", **request)["choices"] == expected


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_every_mode_together_changes_no_logit(terrace, small_model, model, gpu):
    """Two cards with expert caches and stores, and int8 pages in RAM of which the rows select only some."""
    tokens, split = small_model("qwen4exp").tokens[:38], f"{gpu},{gpu}"
    options = ["-c", 64, "--kv", "int8", "--prefill", 19]
    expected = terrace.logits(model, tokens, gpu, *options).tobytes()
    command = [*terrace.logits_command(model, tokens, split), *small_card(model, split, *options, "--kv-resident", 24)]
    evict(model)
    result = execute(*command, *least_ram(*command), "--threads", 1)
    assert result.returncode == 0 and WARNING in result.stderr, result.stderr
    assert np.load(terrace.folder / "logits.npy").tobytes() == expected


@pytest.mark.parametrize("gpu", [gpu for gpu in GPUS[:1] if gpu.startswith("sim:")])
def test_unified_memory_holds_the_weights_once(terrace, small_model, model, gpu):
    def plan(device, *options):
        return json.loads(terrace.run("plan", model, "--device", device, "-c", 16, "--json", *options))

    unified = f"{gpu}+unified"
    apart, shared = plan(gpu, "--cache-ram", 0), plan(unified, "--cache-ram", 0)
    assert shared["ram_limit_bytes"] < apart["ram_limit_bytes"] - shared["vram_bytes"] / 2
    budget = shared["vram_least_bytes"] + shared["ram_bytes"] + 3 * shared["expert_bytes"] // 4
    options = ["--ram", f"{budget // 1024}K"]
    short = plan(unified, "--cache-ram", 0, *options)
    assert short["expert_cache_bytes"] > 0 and short["ram_store_bytes"] > 0
    assert short["vram_bytes"] + short["ram_bytes"] <= budget

    tokens = small_model("qwen4exp").tokens[:5]
    expected = terrace.logits(model, tokens, gpu, "-c", 16).tobytes()
    assert terrace.logits(model, tokens, unified, "-c", 16, *options).tobytes() == expected


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_the_check_of_placements_compares_what_applies_and_reports_a_difference(model, tmp_path, gpu, monkeypatch):
    def verdicts(terrace, device, only):
        job = ["-m", model, "--device", device, "--first", 1, "--count", 38, "--only", only, "--path", "prompt"]
        result = execute(sys.executable, CHECK, "--terrace", terrace, *job, "--threads", 1)
        return result.returncode, [line.split(" s  ")[1] for line in result.stdout.splitlines()[1:]]

    assert verdicts(BUILD / "terrace", gpu, "together") == (0, ["same"])
    assert verdicts(BUILD / "terrace", "cpu", "cards|disk") == (0, ["does not apply", "same"])
    lossy = tmp_path / "lossy"
    lossy.write_text(f'#!/bin/sh\ncase "$*" in *--ram*) set -- "$@" --kv int8; esac\nexec "{BUILD}/terrace" "$@"\n')
    lossy.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    assert verdicts("./lossy", "cpu", "disk") == (1, ["DIFFERS"])
