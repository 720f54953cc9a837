"""The library's public interface, `cmake --install`, the example program and the Debian packages."""

import json
import os
import re
import shutil
import string
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from serving import BUILD, END, TEMPLATE, make_tokenizer, write_text_files

ROOT = Path(__file__).parents[2]
WIDTH = 64
TURNS = "Hello\nAnd then?\n"
PLAIN_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_model(folder, template, ends_replies):
    """A random Qwen3 that prefers letters to all other tokens, and by default takes the most likely."""
    folder.mkdir()
    write_text_files(folder, template)
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["yes", "no"])
    tokenizer.save(str(folder / "tokenizer.json"))
    size = tokenizer.get_vocab_size()
    config = {"model_type": "qwen3", "vocab_size": size, "num_hidden_layers": 1, "max_position_embeddings": 1024}
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "head_dim"], WIDTH)
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "rms_norm_eps": 1e-6, "rope_theta": 1e4}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"top_k": 1}))

    rng = np.random.default_rng(0)
    matrices = [f"self_attn.{part}_proj" for part in "qkvo"] + [f"mlp.{part}_proj" for part in ("gate", "up", "down")]
    norms = ["input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"]
    weights = {f"model.layers.0.{name}": rng.normal(0, 0.2, (WIDTH, WIDTH)) for name in matrices}
    weights |= {f"model.layers.0.{name}": np.ones(WIDTH) for name in norms}
    weights |= {"model.norm": np.ones(WIDTH), "model.embed_tokens": rng.normal(size=(size, WIDTH))}
    liked = [tokenizer.token_to_id(text) for text in [*string.ascii_lowercase, "yes", "no"]] + [END] * ends_replies
    weights["lm_head"] = rng.normal(0, 0.2, (size, WIDTH)) * np.isin(range(size), liked)[:, None]
    save_file({f"{name}.weight": x.astype(np.float32) for name, x in weights.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("chat") / "model", PLAIN_TEMPLATE, ends_replies=True)


def chat(program, model):
    answers = run(program, "chat", "-m", model, input=TURNS, cwd=model)
    assert re.fullmatch(r"([a-z]+\n){2}", answers)
    return answers


def test_the_library_keeps_its_promises(tmp_path):
    model = write_model(tmp_path / "model", TEMPLATE, ends_replies=False)

    def terrace(command, *options):
        texts = "Rice grows on terraces.\nSo does tea.\n"
        return run(BUILD / "terrace", command, "-m", model, "--device", "cpu", *options, input=texts).splitlines()

    results = {
        "generated": terrace("generate", "-p", "Once", "-n", 24, "--ids"),
        "document": json.loads(terrace("embed")[1])["embedding"],
        "query": json.loads(terrace("embed", "--queries", "--dimensions", 8)[1])["embedding"],
        "scores": [json.loads(line)["score"] for line in terrace("rerank", "-q", "What grows?")],
    }
    for name, values in results.items():
        (tmp_path / f"{name}.txt").write_text(" ".join(map(str, values)))
    run(BUILD / "tests" / "install" / "library_tests", "--gtest_brief=1", cwd=tmp_path)


def test_the_installed_example_chats_as_the_installed_program_does(tmp_path, chat_model):
    run("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved prefix")
    assert sorted(os.listdir(prefix / "include" / "terrace")) == ["common.h", "model.h", "retrieval.h"]

    example, built = prefix / "share" / "doc" / "terrace" / "examples" / "chat", tmp_path / "example"
    strict = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Wpedantic -Werror"
    headers_are_not_exempt = "-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON"
    run("cmake", "-S", example, "-B", built, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", strict, headers_are_not_exempt)
    run("cmake", "--build", built)
    assert run(built / "chat", chat_model, input=TURNS, cwd=tmp_path) == chat(prefix / "bin" / "terrace", chat_model)


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="needs dpkg-dev")
def test_the_packages_name_what_they_need_and_the_program_in_them_chats(tmp_path, chat_model):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, "-D", "CPACK_DEBIAN_COMPRESSION_TYPE=zstd")
    (program,), (library,) = tmp_path.glob("terrace_*.deb"), tmp_path.glob("libterrace-dev_*.deb")
    needs = run("dpkg-deb", "--field", program, "Depends")
    assert all(name in needs for name in ["ca-certificates", "libcurl4", "libfmt", "libutf8proc"])
    assert "-dev" not in needs
    assert "./usr/include/terrace/model.h" in run("dpkg-deb", "--contents", library)

    run("dpkg-deb", "--extract", program, tmp_path / "root")
    usr = tmp_path / "root" / "usr"
    assert chat(usr / "bin" / "terrace", chat_model) == chat(BUILD / "terrace", chat_model)
    assert (usr / "lib" / "systemd" / "system" / "terrace.service").exists()
    notices = (usr / "share" / "doc" / "terrace" / "copyright").read_text()
    assert all(holder in notices for holder in ["The Terrace authors", "Gerganov", "Lohmann", "Khan Academy"])
    assert "no copy of its notice" not in notices


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_service(tmp_path):
    unit = (ROOT / "packaging" / "terrace.service").read_text()
    (tmp_path / "terrace.service").write_text(unit.replace("ExecStart=terrace", f'ExecStart="{BUILD}/terrace"'))
    run("systemd-analyze", "verify", "--man=no", "--recursive-errors=no", tmp_path / "terrace.service")
