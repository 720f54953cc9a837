"""`terrace tune`, and how the other commands use its table. tests/tune holds the search and the file."""

import json

import pytest
from harness import BUILD, GPUS, execute


@pytest.mark.parametrize("device", GPUS)
def test_a_table_is_made_used_and_ignored_once_it_does_not_match(terrace, small_model, histories, device):
    model = small_model("qwen3")
    report = terrace.run("tune", "-m", model.folder, "--device", device, "--decode", 1, "--prompt", 16)
    assert "decode 1" in report and "prompt 16" in report and "Rejected" not in report
    (path,) = histories.glob("tuning-*.json")

    def generate(*options, cards=1):
        tokens = terrace.token_file(model.tokens[:5])
        files = ["-m", model.folder, "--tokens", tokens]
        devices = ",".join([device] * cards)
        result = execute(BUILD / "terrace", "generate", *files, "--ids", "-n", 2, "--device", devices, *options)
        assert result.returncode == 0, result.stderr
        return result.stdout, [line for line in result.stderr.splitlines() if line.startswith("terrace:")]

    reply, warnings = generate()
    assert warnings == []
    path.write_text(json.dumps(json.loads(path.read_text()) | {"chip": "another"}))
    again, (warning,) = generate()
    assert again == reply and "with the chip 'another'" in warning and "ignored" in warning
    assert generate(cards=2) == (reply, [warning] * 2), "each card looks for its own table"
    assert generate("--policy", "table=off") == (reply, [])


def test_only_a_gpu_is_tuned(small_model):
    result = execute(BUILD / "terrace", "tune", "-m", small_model("qwen3").folder, "--device", "cpu")
    assert result.returncode == 1 and "only a GPU has launches to tune" in result.stderr
