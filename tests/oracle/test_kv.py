"""Keys and values as int8, and in RAM, in whole models."""

import json

import pytest
from harness import GPUS, assert_close, errors
from test_draft_head import Drafted

INT8 = ["--kv", "int8"]


@pytest.fixture(params=GPUS[:1])
def gpu(request):
    return request.param


def test_int8_is_close_and_does_not_depend_on_the_steps(terrace, small_model, device):
    model = small_model("qwen3")
    tokens, expected = model.tokens[:12], model.logits[:12]
    logits = terrace.logits(model.folder, tokens, device, *INT8)
    assert_close(logits, expected, "cpu", quantised=True)
    assert errors(logits, expected).min() > 1e-3
    assert terrace.logits(model.folder, tokens, device, *INT8, "--prefill", 5).tobytes() == logits.tobytes()
    singly, in_windows = (terrace.logits(model.folder, tokens, device, *INT8, "--step", step) for step in (1, 5))
    assert_close(singly, expected, "cpu", quantised=True)
    assert singly.tobytes() == in_windows.tobytes()


def test_the_cpus_plan_counts_what_int8_saves(terrace, small_model):
    model = small_model("qwen3")
    config = json.loads((model.folder / "config.json").read_text())
    lines = 2 * config["num_hidden_layers"] * config["num_key_value_heads"] * 256

    def planned(kv):
        plan = json.loads(terrace.run("plan", "-m", model.folder, "--device", "cpu", "-c", 256, "--kv", kv, "--json"))
        return plan["ram_bytes"] - plan["ram_prefix_cache_bytes"]

    assert planned("f16") - planned("int8") == lines * (config["head_dim"] - 16)


def test_a_model_without_an_indexer_keeps_its_pages(terrace, small_model, gpu):
    model = small_model("qwen3")
    logits = [terrace.logits(model.folder, model.tokens[:4], gpu, "--kv-resident", count) for count in (0, 1)]
    assert logits[0].tobytes() == logits[1].tobytes()


@pytest.mark.parametrize("kv", ["f16", "int8"])
def test_pages_in_ram_change_no_logit(terrace, small_model, gpu, kv):
    """A row selects 32 tokens from position 35 on, and the GPU holds fewer. With int8 the layers are split too."""
    model = small_model("qwen4exp")

    def logits(devices, *options):
        return terrace.logits(model.folder, model.tokens[:40], devices, "--kv", kv, *options).tobytes()

    paged = logits(f"{gpu},{gpu}" if kv == "int8" else gpu, "--kv-resident", 24, "--prefill", 19)
    assert paged == logits(gpu, "--kv-resident", 0)


def test_pages_in_ram_change_no_token(terrace, small_model, tmp_path, gpu):
    """With drafts, two requests, and an expert cache that borrows the stage."""
    flash = Drafted(small_model("qwen4exp"), tmp_path)
    head = flash.write("head.gguf", block_tokens=4)
    engine = ["-m", flash.path, "--mtp", head, "--device", gpu, "--threads", 1, "-c", 64, *INT8, "--parallel", 2]
    job = ["--prompt", 14, "--generate", 5, "--temp", 1, "--top-k", 20, "--runs", 1, "--json"]

    def checksum(*options):
        return json.loads(terrace.run("bench", *engine, *job, *options))["checksum"]

    in_ram = ["--kv-resident", 16]
    least = json.loads(terrace.run("plan", *engine, *in_ram, "--kv-pool", 512, "--json"))["vram_least_bytes"]
    assert checksum(*in_ram, "--draft", 3, "--vram", f"{least / 1024}K") == checksum("--kv-resident", 0, "--draft", 1)
