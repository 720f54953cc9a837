"""Files with the names, shapes and types of the published Qwen3.8-Flash-Next releases open. Their data is a hole."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import pytest
from convert import model_keys
from gguf_writer import Encoded, Gguf
from harness import GPUS

pytestmark = pytest.mark.skipif("TERRACE_PUBLISHED_DATA" not in os.environ, reason="needs $TERRACE_PUBLISHED_DATA")


def write_release(release, experts, path, other_keys=None):
    data = Path(os.environ["TERRACE_PUBLISHED_DATA"])
    config = json.loads((data / "qwen3.8-flash-next" / "config.json").read_text())["text_config"]
    sizes = 20_000_000 + np.array([3, 23, 33, 47, 59, 63, 69, 77, 81, 93, 107, 147, 153, 159, 161, 171])
    keys = model_keys(config | {"num_experts": experts}, config["rope_parameters"]) | {
        "ple.layers": np.array([1]),
        "ple.eos_token_id": config["eos_token_id"],
        "ple.layer_multipliers": np.array([23703573157769, 20109073645365, 8052911324071]),
        "ple.head_vocab_sizes": sizes,
        "ple.head_offsets": sizes.cumsum() - sizes,
    }
    keys |= other_keys or {}
    model = Gguf({"general.architecture": "qwen4exp"} | {f"qwen4exp.{key}": value for key, value in keys.items()})
    with (data / "tensors" / f"{release}.tsv").open() as listing:
        for row in csv.DictReader(listing, delimiter="\t"):
            shape = tuple(map(int, row["shape"].split("x")))[::-1]
            model.tensors[row["name"]] = Encoded(row["type"], shape, np.broadcast_to(np.uint8(0), int(row["bytes"])))
    return model.write(path, holes=True)


@pytest.mark.parametrize(
    ("release", "experts", "gibibytes_per_token"),
    [
        ("ISTA-IQ3_S", 512, "4.80"),
        ("ISTA-Coder-IQ1_M", 256, "4.75"),
        ("unsloth-UD-Q4_K_XL-rev38bb39e", 512, "5.90"),
        ("unsloth-UD-IQ4_XS-rev38bb39e", 512, "5.44"),
    ],
)
def test_release_opens(terrace, release, experts, gibibytes_per_token, tmp_path):
    path = write_release(release, experts, tmp_path / "model.gguf")
    description = terrace.run("inspect", "-m", path)
    assert f"10 of {experts} used" in description
    assert f"read per token  {gibibytes_per_token} GiB" in description
    for gpu in GPUS[:1]:
        plan = json.loads(terrace.run("plan", path, "--device", gpu, "--vram", "12G", "-c", 40960, "--json"))
        assert plan["vram_bytes"] <= 12 << 30
        assert plan["expert_cache_bytes"] > 2 << 30


@pytest.mark.parametrize("device", ["cpu", *GPUS[:1]])
def test_pull_lists_what_plan_finds_in_the_real_layouts(terrace, device, tmp_path):
    options = ["--device", device, "-c", 8192, "--prefill", 512, "--json"]
    options += ["--vram", "12G"] if device != "cpu" else []
    listed = {model["name"]: model for model in json.loads(terrace.run("pull", *options))["models"]}
    head_keys = {"block_count": 49, "nextn_predict_layers": 1}
    head = write_release("unsloth-MTP-shared-Q4_K_M", 512, tmp_path / "mtp-head.gguf", head_keys)
    for name, release, experts in [
        ("iq3_s", "ISTA-IQ3_S", 512),
        ("coder", "ISTA-Coder-IQ1_M", 256),
        ("ud-q4_k_xl", "unsloth-UD-Q4_K_XL-rev38bb39e", 512),
    ]:
        path = write_release(release, experts, tmp_path / "model.gguf")
        plan, offer = json.loads(terrace.run("plan", path, *options, "--cache-ram", 0)), listed[f"flash-next:{name}"]
        assert plan["draft_head"]
        # The files written here have no tokenizer, and the layers of a release have their types in another order.
        assert offer["disk_bytes"] == pytest.approx(path.stat().st_size + head.stat().st_size, rel=1e-3)
        left_on_disk = plan["ram_store_bytes"] and plan["expert_bytes"] - plan["ram_store_bytes"]
        assert offer["ram_bytes"] == pytest.approx(plan["ram_bytes"] + left_on_disk, rel=1e-3)
        assert offer["vram_bytes"] == pytest.approx(plan["vram_bytes"], rel=1e-3)
