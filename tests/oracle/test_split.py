"""A model's layers on several GPUs, which here is one that is named several times."""

import json

import pytest
from harness import BUILD, GPUS, execute
from test_draft_head import Drafted


@pytest.fixture(params=GPUS[:1])
def gpu(request):
    return request.param


def plan(terrace, *options):
    return json.loads(terrace.run("plan", *options, "--json"))


def least_budget(terrace, *options):
    cards = plan(terrace, *options)["cards"]
    return ["--vram", f"{len(cards) * max(card['vram_least_bytes'] for card in cards) / 1024}K"]


@pytest.mark.parametrize("path", [[], ["--step", 3]], ids=["prompt", "decode"])
def test_logits_are_the_same_bytes_wherever_the_layers_are_cut(terrace, small_model, gpu, path):
    model = small_model("qwen4exp")
    tokens = model.tokens[:9]
    expected = terrace.logits(model.folder, tokens, gpu, *path).tobytes()
    assert terrace.logits(model.folder, tokens, f"{gpu},{gpu},{gpu}", *path).tobytes() == expected
    assert terrace.logits(model.folder, tokens, f"{gpu},{gpu}", "--layer-split", "2,1", *path).tobytes() == expected


def test_pipelined_prompts_drafts_and_expert_caches_change_no_token(terrace, small_model, tmp_path, histories, gpu):
    flash = Drafted(small_model("qwen4exp"), tmp_path)
    engine = ["-m", flash.path, "--mtp", flash.write("head.gguf", block_tokens=4), "-c", 64, "--parallel", 2]
    engine += ["--threads", 1]
    split = [*engine, "--device", f"{gpu},{gpu}", "--layer-split", "2,1", "--prefill", 16]

    def bench(*options):
        job = ["--prompt", 19, "--generate", 4, "--temp", 1, "--top-k", 20, "--runs", 1, "--draft", 3, "--json"]
        return json.loads(terrace.run("bench", *options, *job))

    alone, shared = bench(*engine, "--device", gpu), bench(*split, *least_budget(terrace, *split))
    assert "expert_cache" in shared
    assert (shared["checksum"], shared["tokens_per_step"]) == (alone["checksum"], alone["tokens_per_step"])
    assert len(list(histories.iterdir())) == 1


def test_each_card_holds_only_its_own_layers(terrace, small_model, gpu):
    options = ["-m", small_model("qwen35moe").folder, "-c", 512]
    whole = plan(terrace, *options, "--device", gpu)
    cards = plan(terrace, *options, "--device", f"{gpu},{gpu}", "--layer-split", "2,1")["cards"]
    assert [card["layers"] for card in cards] == [2, 1]
    experts = [card["vram_resident_bytes"] - card["vram_least_bytes"] for card in (*cards, whole)]
    assert experts[1] < experts[0] < experts[2]
    assert "for layers 3 to 3" in terrace.run("plan", *options, "--device", f"{gpu},{gpu}", "--layer-split", "2,1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--device", "cuda:0,cpu"], "'cpu' is not one"),
        (["--device", "cuda:0,auto"], "'auto' is not one"),
        (["--device", "cuda:0,"], "unknown device ''"),
        (["--device", ",".join(["cuda"] * 17)], "the limit is 16"),
        (["--layer-split", "1,1"], "list of as many GPUs"),
        (["--device", "cuda:0,cuda:1", "--layer-split", "1,2,3"], "has 3 shares"),
        (["--device", "cuda:0,cuda:1", "--layer-split", "1,0"], "must be from 1"),
    ],
)
def test_a_bad_list_is_a_wrong_call(options, cause):
    result = execute(BUILD / "terrace", "plan", "model.gguf", *options)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
