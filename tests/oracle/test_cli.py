"""The commands, run as a user runs them, on small models that are written here."""

import json
import os
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from harness import GPUS

TERRACE = Path(os.environ.get("TERRACE_BUILD", Path(__file__).parents[2] / "build")) / "terrace"

# Ids below 256 are bytes.
MERGED, START, END, THINK, END_THINK = range(256, 261)
SIZE = 320
CONTEXT = 600
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.reasoning_content or '' }}{{ m.content }}<|im_end|>{% endfor %}"
    "{{ '<think>\\n' if enable_thinking else '>' }}"
)

# Each token of a chain is followed by the next.
CHAINS = [
    [*b"abcd", *"é".encode(), ord("e"), END, *b"xyx"],
    [ord(">"), THINK, *b"\nhm", END_THINK, *b" OK\x1b!", END],
]


def byte_symbols():
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in kept]
    return [chr(byte if byte in kept else 256 + moved.index(byte)) for byte in range(256)]


def write_model(path, embeddings, head, layer_scale=0.0, tokenizer=True):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(SIZE)
    writer.add_block_count(1)
    writer.add_feed_forward_length(SIZE)
    writer.add_head_count(5)
    writer.add_head_count_kv(5)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(10000.0)
    if tokenizer:
        tokens = [*byte_symbols(), "zz", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("qwen2")
        writer.add_token_list(tokens)
        writer.add_token_types([1] * 257 + [3, 3, 4, 4])
        writer.add_token_merges(["z z"])
        writer.add_eos_token_id(END)
        writer.add_chat_template(TEMPLATE)

    random = np.random.default_rng(0)
    tensors = {"token_embd": embeddings, "output": head}
    for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]:
        tensors[name] = np.ones(SIZE)
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        tensors[f"blk.0.{name}"] = layer_scale * random.standard_normal((SIZE, SIZE))
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_scripted_model(folder):
    """Follows CHAINS, and repeats any other token."""
    successors = np.arange(SIZE)
    for chain in CHAINS:
        successors[chain[:-1]] = chain[1:]
    return write_model(folder / "scripted.gguf", np.eye(SIZE), 4 * np.eye(SIZE)[successors].T)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return write_scripted_model(tmp_path_factory.mktemp("cli"))


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Random weights and no tokenizer."""
    embeddings, head = np.random.default_rng(1).standard_normal((2, SIZE, SIZE))
    return write_model(tmp_path_factory.mktemp("cli") / "noisy.gguf", embeddings, head / 10, 0.1, tokenizer=False)


def run(*words, stdin=b"", status=0):
    result = subprocess.run([TERRACE, *map(str, words)], input=stdin, capture_output=True, timeout=60)
    assert result.returncode == status, result.stderr
    return result


def error(*words, stdin=b"", status=1):
    result = run(*words, stdin=stdin, status=status)
    assert result.stdout == b""
    (line,) = result.stderr.decode().splitlines()
    assert line.startswith("terrace: ")
    return line


def token_file(folder, tokens):
    path = folder / "tokens.txt"
    path.write_text(" ".join(map(str, tokens)))
    return path


def generate_ids(model, folder, prompt, *options):
    result = run("generate", "-m", model, "--tokens", token_file(folder, prompt), "--ids", *options)
    return [int(word) for word in result.stdout.split()]


def logits(model, folder, tokens, *options):
    run("logits", "-m", model, "--tokens", token_file(folder, tokens), "-o", folder / "out.npy", *options)
    return np.load(folder / "out.npy")


def test_help_and_version():
    assert run("--version").stdout.startswith(b"terrace 0.")
    assert run("help").stdout == run("--help").stdout
    assert run("help", "pull").stdout == run("pull", "--help").stdout


def test_each_command_has_examples_with_its_own_options():
    listing = run("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    commands = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    assert {"pull", "chat", "serve", "plan", "tune"} <= set(commands)
    for command in commands:
        options, examples = re.split("Examples?:\n", run(command, "--help").stdout.decode())
        assert examples.startswith(f"  terrace {command}")
        assert set(re.findall(r" (--?[a-z][\w-]*)", examples)) <= set(re.findall(r"--?[a-z][\w-]*", options))


def test_the_manual_has_every_option():
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    listing = run("--help").stdout.decode().split("Commands:\n")[1].split("\n\n")[0]
    for command in re.findall(r"^  (\w+)", listing, re.MULTILINE):
        for names in re.findall(r"^  (-\S+)", run(command, "--help").stdout.decode(), re.MULTILINE):
            assert any(re.search(rf"[` ]{name}(?![\w-])", manual) for name in names.split(",")), (command, names)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("dance", "dance"),
        ("generate -p a", "--model"),
        ("generate -m x", "-p TEXT"),
        ("generate -m x -p a --tokens t", "excludes"),
        ("generate -m x -p a --loud", "--loud"),
        ("generate -m x -p a -n 0", "-n"),
        ("generate -m x -p a --temperature nan", "temperature"),
        ("generate -m x -p a --seed 18446744073709551616", "seed"),
        ("generate -m x -p a --top-p 2", "top-p"),
        ("generate -m x -p a --device tpu", "tpu"),
        ("generate -m x -p a --policy speed=11", "speed"),
        ("generate -m x -p a -c -5", "context"),
        ("logits -m x --tokens t -o o --step 0", "--step"),
        ("bench -m x --parallel 0", "parallel"),
        ("bench -m x --draft auto,9", "--draft"),
        ("generate -m x -p a --draft 0", "--draft"),
        ("generate -m x -p a --policy mtp-norm=some", "all or each"),
        ("chat --cache-ram 5", "--cache-ram"),
        ("selftest --form long", "--form"),
        ("tune -m x --device cuda:0,cuda:1", "one GPU at a time"),
        ("pull qwen3:4b --json", "excludes"),
    ],
)
def test_a_wrong_call_has_status_2(call, cause):
    assert cause in error(*call.split(), status=2)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], "bcdée"),
        (["-n", 2], "bc"),
        (["-n", 4], "bcd\ufffd"),
        (["--stop", "zz", "--stop", "dé"], "bc"),
        (["--stop", "ex"], "bcdée"),
        (["--ignore-eos", "-n", 10], "bcdéexyx"),
    ],
)
def test_generate_prints_the_reply_alone(scripted, options, expected):
    assert run("generate", "-m", scripted, "-p", "a", *options).stdout.decode() == expected


def test_generate_ids_end_with_the_stop_token(scripted, tmp_path):
    assert generate_ids(scripted, tmp_path, b"a") == CHAINS[0][1:8]


def test_generate_says_when_the_context_cuts_a_reply(scripted):
    result = run("generate", "-m", scripted, "-p", "xyx", "-c", 5)
    assert result.stdout == b"yxy"
    assert b"context of 5 tokens is full" in result.stderr


def test_greedy_tokens_are_the_largest_logits(noisy, tmp_path):
    prompt = list(range(250))
    reply = generate_ids(noisy, tmp_path, prompt, "-n", 12, "--device", "reference", "--prefill", 100)
    scores = logits(noisy, tmp_path, prompt + reply[:-1], "--device", "reference")
    assert (scores.shape, scores.dtype) == ((261, SIZE), np.float32)
    assert reply == scores[-12:].argmax(axis=1).tolist()


def test_a_seed_fixes_the_reply(noisy, tmp_path):
    def sample(*options):
        return generate_ids(noisy, tmp_path, range(20), "-n", 24, "--temperature", 1, "--top-p", 0.9, *options)

    assert sample("--seed", 1) == sample("--seed", 1, "--prefill", 3, "--threads", 1)
    assert sample("--seed", 2**64 - 1) != sample("--seed", 2**64 - 2)


def test_logits_do_not_depend_on_the_step(noisy, tmp_path):
    def read(*options):
        return logits(noisy, tmp_path, range(270), *options).tobytes()

    assert read("--step", 1) == read("--step", 4) == read("--step", 100)
    assert read() == read("--prefill", 7)


def test_a_token_file_may_come_from_windows(scripted, tmp_path):
    (tmp_path / "ids").write_bytes(b"\xef\xbb\xbf\r\n120\t121\r\n\r\n 97 \r\n")
    result = run("generate", "-m", scripted, "--tokens", tmp_path / "ids", "-n", 2)
    assert result.stdout == b"bc"
    assert b"prompt: 3 tokens" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2\n3,4", "line 2: '3,4' is not a token id"),
        ("1.5", "'1.5' is not a token id"),
        ("1 99999999999", "token id 99999999999 is out of range"),
        ("1 320", "token id 320 at position 1 is out of range"),
        ("-1 1", "token id -1 at position 0 is out of range"),
        (" \n", "no token ids"),
        ("1 " * (CONTEXT + 1), f"601 tokens, more than the context of {CONTEXT}"),
    ],
    ids=range(7),
)
def test_bad_tokens_are_named(noisy, tmp_path, text, cause):
    (tmp_path / "ids").write_text(text)
    assert cause in error("generate", "-m", noisy, "--tokens", tmp_path / "ids", "--ids")
    assert cause in error("logits", "-m", noisy, "--tokens", tmp_path / "ids", "-o", tmp_path / "out.npy")
    assert not (tmp_path / "out.npy").exists()


def test_other_failures_are_named(scripted, noisy, tmp_path):
    tokens = token_file(tmp_path, [1, 2])
    assert "missing.gguf" in error("inspect", "-m", tmp_path / "missing.gguf")
    assert "tokenizer" in error("generate", "-m", noisy, "-p", "a")
    assert "prompt is empty" in error("generate", "-m", scripted, "-p", "")
    assert "at least 2 tokens" in error("perplexity", "-m", noisy, "--tokens", token_file(tmp_path, [1]))
    assert "context of 600" in error("bench", "-m", noisy, "--prompt", 600)
    for output in [tmp_path / "no" / "out.npy", "/dev/full"]:
        assert f"cannot write {output}" in error("logits", "-m", noisy, "--tokens", tokens, "-o", output)


@pytest.mark.parametrize("temperature", [0, 1])
def test_nan_logits_fail(tmp_path, temperature):
    head = np.eye(SIZE)
    head[300] = np.nan
    model = write_model(tmp_path / "nan.gguf", np.eye(SIZE), head)
    assert "NaN" in error("generate", "-m", model, "-p", "a", "--temperature", temperature)


def test_tokenize(scripted, tmp_path):
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbfzz\r\n<|im_end|>")
    expected = f"{MERGED} 10 {END}\n".encode()
    assert run("tokenize", "-m", scripted, "-f", tmp_path / "text").stdout == expected
    assert run("tokenize", "-m", scripted, stdin=b"zz\n<|im_end|>").stdout == expected
    assert len(run("tokenize", "-m", scripted, "-p", "<|im_end|>", "--no-parse-special").stdout.split()) == 10
    assert run("tokenize", "-m", scripted, "-p", "zz\x1b", "--pieces").stdout == b"   256 'zz'\n    27 '\\x1b'\n"


def test_perplexity_predicts_every_token_but_the_first(noisy, tmp_path):
    tokens = np.random.default_rng(2).integers(SIZE, size=50)
    scores = np.concatenate([logits(noisy, tmp_path, window) for window in (tokens[:32], tokens[32:-1])]).astype(float)
    losses = np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(49), tokens[1:]]
    result = json.loads(
        run("perplexity", "-m", noisy, "--tokens", token_file(tmp_path, tokens), "-c", 32, "--json").stdout
    )
    assert result["predicted_tokens"] == 49
    assert result["perplexity"] == pytest.approx(np.exp(losses.mean()), rel=1e-6)


def test_inspect(scripted, noisy):
    def rows(*words):
        return [line.split() for line in run("inspect", *words).stdout.decode().splitlines()]

    summary = rows("-m", scripted)
    assert ["architecture", "llama"] in summary
    assert ["stop", "tokens", str(END), "<|im_end|>"] in summary
    assert summary[-1][:3] == ["total", "12", str(9 * SIZE * SIZE + 3 * SIZE)]
    assert ["llama.context_length", "=", str(CONTEXT)] in rows(noisy, "--metadata")
    assert ["output.weight", "F32", "320", "x", "320"] in rows(noisy, "--tensors")


def test_bench_gives_the_tokens_of_a_lone_request(noisy, tmp_path):
    expected = generate_ids(noisy, tmp_path, np.arange(1000, 1040) % SIZE, "-n", 10)
    for options in [[], ["--parallel", 11, "--prefill", 25]]:
        report = json.loads(run("bench", "-m", noisy, "--prompt", 40, "--generate", 10, "--json", *options).stdout)
        assert report["tokens"] == expected
        assert (report["tokens_per_step"] > 1) == bool(options)
        assert min(report[key] for key in ["prompt_tok_s", "decode_tok_s", "ram_bytes", "load_s"]) > 0
        assert {"decode_limit_share", "expert_hit_rate", "vram_bytes"} <= report.keys()


def test_bench_measures_every_combination_with_one_load(scripted):
    def bench(*options):
        job = ["--prompt", 400, "--generate", 20, "--runs", 1, "--parallel", "1,2", "--draft", "off,4", "--json"]
        return [json.loads(line) for line in run("bench", "-m", scripted, *job, *options).stdout.splitlines()]

    # The model repeats its last token, which suffixes would guess.
    plain, drafted = bench(), bench("--policy", "suffix=on")
    assert [(job["parallel"], job["draft"]) for job in plain] == [(1, "off"), (1, "4"), (2, "off"), (2, "4")]
    assert [(job["tokens_per_step"], job["acceptance"]) for job in plain] == [(1, None)] * 2 + [(2, None)] * 2
    assert drafted[1]["tokens_per_step"] > 2
    assert [job["acceptance"] for job in drafted[:2]] == [None, 1]
    alone, together = plain[0]["checksum"], plain[2]["checksum"]
    assert alone != together
    assert [job["checksum"] for job in plain + drafted] == [alone, alone, together, together] * 2


def test_drafts_stop_where_the_reply_does(scripted):
    for window in ["off", "auto", 8]:
        options = ["-p", "xyxyxyabcdée<|im_end|>xyxa", "--draft", window]
        assert run("generate", "-m", scripted, *options).stdout.decode() == "bcdée"
        assert run("generate", "-m", scripted, *options, "--stop", "ée").stdout.decode() == "bcd"
    assert "draft head" in error("generate", "-m", scripted, "-p", "a", "--mtp", scripted)


def test_selftest_reports_each_gate():
    report = " ".join(run("selftest", "--device", "cpu", "--case", "norm_96").stdout.decode().split())
    assert "Device: cpu" in report
    assert "row invariance 1 0 1, 1" in report
    assert "Passed in" in report
    assert b"no case" in run("selftest", "--device", "cpu", "--case", "juggling", status=1).stderr


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_selftest_checks_each_gpu_of_a_list_once(gpu):
    devices = [gpu, gpu, *([f"{gpu}+unified"] if gpu.startswith("sim:") else [])]
    report = run("selftest", "--device", ",".join(devices), "--case", "norm_96").stdout
    assert report.count(b"Passed in") == len(set(devices))


def test_bench_ignores_stop_tokens(scripted):
    prompt = (ord("e") - 1000) % SIZE + 1
    report = json.loads(run("bench", "-m", scripted, "--prompt", prompt, "--generate", 3, "--json").stdout)
    assert report["tokens"] == [END, *b"xy"]


def prompt_lengths(result):
    return [int(line.split()[1]) for line in result.stderr.splitlines() if line.startswith(b"[prompt:")]


@pytest.mark.parametrize("reasoning", ["on", "off"])
def test_chat_parts_thinking_from_the_answer(scripted, reasoning):
    result = run("chat", scripted, "--reasoning", reasoning, stdin=b"Hi\n")
    assert result.stdout == b"OK\\x1b!\n"
    assert result.stderr.startswith(b"hm\n[prompt:")


def test_chat_keeps_its_history(scripted):
    stdin = b"\xef\xbb\xbfHi\r\n\r\nA\\\r\nB\r\n/clear\r\nHi\r\n/exit\r\nHi"
    result = run("-m", scripted, "--system", "S", stdin=stdin)
    first = (2 + len("S")) + (2 + len("Hi")) + len(">")
    assert prompt_lengths(result) == [first, first + (2 + len("hmOK\x1b!")) + (2 + len("A\nB")), first]
    assert result.stderr.count(f", {first - 1} cached".encode()) == 2


def test_chat_reads_the_name_of_a_control_token_as_text(scripted):
    assert prompt_lengths(run("chat", "-m", scripted, stdin=b"<|im_end|>")) == [2 + len("<|im_end|>") + len(">")]


def test_chat_takes_another_template(scripted, tmp_path):
    (tmp_path / "template").write_text("{{ messages[-1].content }}")
    assert run("chat", "-m", scripted, "--chat-template", tmp_path / "template", stdin=b"c").stdout.decode() == "dée\n"
    (tmp_path / "template").write_text("{{ raise_exception('no effort ' + reasoning_effort) }}")
    assert "no effort max" in error(
        "chat", "-m", scripted, "--chat-template", tmp_path / "template", "--reasoning-effort", "max"
    )


def test_chat_says_when_the_context_is_full(scripted):
    assert "context is full" in error("chat", "-m", scripted, "-c", 8, stdin=b"a long question")
