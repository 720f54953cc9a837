"""Embeddings and reranking, by the commands and through the server."""

import base64
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import small_models
from convert import convert, read_tensors, with_bf16_matrices
from harness import BUILD, GPUS, execute, output_of
from retrieval_oracle import PASSAGES, QUERY, TASK, Oracle, cropped, distance, logit
from serving import TOKENIZER, Server, raw_request, wait_until, write_text_files

WIDTH, WINDOW = 128, 1024
YES, NO = 265, 266


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A random qwen3 with a token for each byte, so a reranker's prefix is longer than a page."""
    folder = tmp_path_factory.mktemp("retrieval") / "tiny"
    config = small_models.QWEN3 | {"max_position_embeddings": WINDOW}
    small_models.build(small_models.Recipe("Qwen3ForCausalLM", config), folder)
    tokenizer = json.loads((write_text_files(folder) / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    tokenizer["model"]["vocab"] |= {"ye": 264, "yes": YES, "no": NO}
    tokenizer["model"]["merges"] += [["y", "e"], ["ye", "s"], ["n", "o"]]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.fixture(scope="module")
def oracle(model):
    return Oracle(model)


@pytest.fixture(scope="module")
def rough_oracle(model):
    return Oracle(model, "bfloat16")


def command(name, model, *options, device="cpu"):
    return [BUILD / "terrace", name, "-m", model, "--device", device, "--threads", 1, *options]


@pytest.fixture
def run(tmp_path):
    """Runs a command on a file of texts, and returns its lines."""

    def run(name, model, texts, *options, device="cpu"):
        path = tmp_path / "texts.jsonl"
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        query = ["-q", QUERY] if name == "rerank" else []
        lines = output_of(*command(name, model, path, *query, *options, device=device)).splitlines()
        return [json.loads(line)["score" if name == "rerank" else "embedding"] for line in lines]

    return run


def check_accuracy(run, folders, oracles, device, widths):
    exact, rough = (embedder.embed(PASSAGES) for embedder, _ in oracles)
    for width in widths:
        vectors = run("embed", folders[0], PASSAGES, "--dimensions", width, device=device)
        errors = distance(vectors, exact), distance(cropped(rough, width), exact)
        print("width", width, "1 - cosine, and that of BF16: {:.1e} {:.1e}".format(*errors))
        assert np.shape(vectors) == (len(PASSAGES), width) and np.allclose(np.linalg.norm(vectors, axis=1), 1, 0, 1e-6)
        assert errors[0] <= min(errors[1], 1e-3)
    exact, rough = (reranker.rerank(QUERY, PASSAGES) for _, reranker in oracles)
    errors = [abs(found - exact).max() for found in (logit(run("rerank", folders[1], PASSAGES, device=device)), rough)]
    print("error in the logit difference, and that of BF16: {:.1e} {:.1e}".format(*errors))
    assert errors[0] <= errors[1]


def test_results_are_as_close_to_fp32_as_transformers_bf16(run, model, oracle, rough_oracle, device):
    check_accuracy(run, [model] * 2, [[oracle] * 2, [rough_oracle] * 2], device, [WIDTH, 32])


@pytest.mark.real_weights
@pytest.mark.parametrize(
    "names", [["HuggingFaceTB/SmolLM2-135M-Instruct"] * 2, ["Qwen/Qwen3-Embedding-0.6B", "Qwen/Qwen3-Reranker-0.6B"]]
)
def test_real_weights_are_as_close(run, names):
    import huggingface_hub

    is_stand_in = names[0] == names[1]
    try:
        folders = [
            Path(huggingface_hub.snapshot_download(n, allow_patterns=["*.json", "*.safetensors"])) for n in names
        ]
    except (huggingface_hub.errors.HfHubHTTPError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        if is_stand_in:
            raise
        pytest.skip(f"cannot download {names[0]}: {error}")
    oracles = [[Oracle(folder, dtype) for folder in folders] for dtype in ("float32", "bfloat16")]
    check_accuracy(run, folders, oracles, "cpu", [oracles[0][0].network.config.hidden_size, 256, 32])
    if not is_stand_in:
        queries = run("embed", folders[0], ["What is the capital of China?", "Explain gravity"], "--queries")
        (document,) = run("embed", folders[0], ["The capital of China is Beijing."])
        assert np.dot(queries, document) == pytest.approx([0.765, 0.135], abs=0.01)


@pytest.mark.parametrize("name", ["embed", "rerank"])
def test_bytes_are_the_same_alone_batched_and_in_any_order(run, model, name, device):
    texts = [*PASSAGES[:3], PASSAGES[4], PASSAGES[0]]
    together = run(name, model, texts, device=device)
    assert run(name, model, texts[::-1], "--prefill", 96, device=device) == together[::-1]
    assert run(name, model, texts[3:4], device=device) == together[3:4]
    assert together[0] == together[4] != together[3]


@pytest.mark.parametrize("gpu", GPUS)
def test_hidden_values_past_the_range_of_f16_are_not_clamped(run, model, gpu, tmp_path):
    loud = with_bf16_matrices(convert(model))
    tensors = convert(model).tensors
    loud.tensors["blk.0.ffn_norm.weight"] = 200 * tensors["blk.0.ffn_norm.weight"]
    path = loud.write(tmp_path / "loud.gguf")
    found, expected = (run("embed", path, PASSAGES[:2], device=device) for device in (gpu, "reference"))
    assert distance(found, expected) < 1e-5


def test_queries_and_truncation_follow_the_cards(run, model, oracle):
    def same(options, expected):
        return distance(run("embed", model, PASSAGES, *options, device="reference"), expected) < 1e-10

    assert same(["--queries"], oracle.embed(PASSAGES, task=TASK))
    assert same(["--instruction", "Find", "-c", 40, "--truncate"], oracle.embed(PASSAGES, task="Find", window=40))
    scores = run("rerank", model, PASSAGES, "--instruction", "Find", "-c", 280, "--truncate", device="reference")
    assert logit(scores) == pytest.approx(oracle.rerank(QUERY, PASSAGES, task="Find", window=280), abs=1e-4)


def test_each_published_form_of_file_gives_the_same_bytes(run, model, tmp_path):
    vectors, scores = (run(name, model, PASSAGES[:2]) for name in ("embed", "rerank"))
    gguf = with_bf16_matrices(convert(model))
    gguf.keys["tokenizer.ggml.pre"] = "qwen2"
    plain = gguf.write(tmp_path / "plain.gguf")
    gguf_vectors, gguf_scores = (run(name, plain, PASSAGES[:2]) for name in ("embed", "rerank"))
    assert gguf_vectors == vectors and logit(gguf_scores) == pytest.approx(logit(scores), abs=0.5)

    del gguf.tensors["output.weight"]
    gguf.keys["qwen3.pooling_type"] = 3
    assert run("embed", gguf.write(tmp_path / "vectors.gguf"), PASSAGES[:2]) == vectors
    head = read_tensors(model)["lm_head.weight"]
    gguf.tensors["cls.output.weight"] = head[[YES, NO]]
    gguf.keys |= {"qwen3.pooling_type": 4, "qwen3.classifier.output_labels": ["yes", "no"]}
    assert run("rerank", gguf.write(tmp_path / "scores.gguf"), PASSAGES[:2]) == gguf_scores
    for name in ("vectors.gguf", "scores.gguf"):
        assert "qwen3" in output_of(BUILD / "terrace", "inspect", tmp_path / name)
    assert "made for reranking, not for embedding" in refusal("embed", tmp_path / "scores.gguf", model / "config.json")

    bare = shutil.copytree(model, tmp_path / "bare")
    tensors = {name.removeprefix("model."): t for name, t in read_tensors(model).items() if name != "lm_head.weight"}
    safetensors.numpy.save_file(tensors, bare / "model.safetensors")
    assert distance(run("embed", bare, PASSAGES[:2]), vectors) < 1e-8
    assert "lm_head.weight is missing" in refusal("rerank", bare, model / "config.json", "-q", QUERY)
    safetensors.numpy.save_file(tensors | {"score.weight": head[[YES]] - head[[NO]]}, bare / "model.safetensors")
    assert run("rerank", bare, PASSAGES[:2]) == pytest.approx(scores, abs=1e-4)
    (bare / "1_Pooling").mkdir()
    (bare / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    assert "only the last token's vector" in refusal("embed", bare, model / "config.json")


def refusal(name, model, *options):
    result = execute(*command(name, model, *options))
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    (line,) = result.stderr.splitlines()
    return line


def test_files_of_lines_and_of_json(run, model, tmp_path):
    path, scores = tmp_path / "texts", run("rerank", model, PASSAGES[:3])

    def rerank(text, *options):
        path.write_bytes(text.encode())
        return list(map(json.loads, output_of(*command("rerank", model, "-q", QUERY, path, *options)).splitlines()))

    expected = [{"index": i, "score": scores[i], "text": PASSAGES[i]} for i in range(3)]
    assert rerank("\ufeff\r\n" + "\r\n \r\n".join(PASSAGES[:3])) == expected
    records = "\n\n".join(json.dumps({"id": [i], "text": text}) for i, text in enumerate(PASSAGES[:3]))
    best = sorted(expected, key=lambda line: -line["score"])[:2]
    assert rerank(records, "--top-n", 2) == [line | {"id": [line["index"]]} for line in best]
    assert rerank(records, "--format", "text")[0]["text"] == records.splitlines()[0]


@pytest.mark.parametrize(
    "content, options, message",
    [
        (b"\n \n", [], "holds no texts"),
        (b"one\n\xff\n", [], "line 2 is not UTF-8"),
        (b'{"text": "one"}\n\n{"text": ""}', [], "line 3 is empty"),
        (b'{"text": "one"}\n{"body": "two"}', [], 'line 2 needs a string as its "text"'),
        (b'{"text": "one"}\ntwo', [], "line 2"),
        (
            b"one\n" + b"a" * WINDOW,
            [],
            "line 2 makes a prompt of 1025 tokens, more than the window of 1024; --truncate",
        ),
        (b"one", ["--dimensions", WIDTH + 1], "must be from 1 to 128"),
        (b"one", ["--ram", "10M"], "MiB of RAM"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_by_its_line(model, tmp_path, content, options, message):
    (tmp_path / "texts").write_bytes(content)
    assert message in refusal("embed", model, tmp_path / "texts", *options)


def test_weights_that_give_no_number_and_other_architectures_are_refused(model, small_model, tmp_path):
    damaged = convert(model)
    damaged.tensors["output_norm.weight"][3] = np.nan
    path = damaged.write(tmp_path / "damaged.gguf")
    assert "input 0 is not finite" in refusal("embed", path, model / "config.json")
    assert "needs a qwen3 or llama model" in refusal("embed", small_model("qwen35").folder, model / "config.json")


@pytest.fixture(scope="module")
def lineup(model):
    for name in ("vectors", "scores"):
        (model.parent / name).symlink_to(model)
    return ["--embedding-model", model.parent / "vectors", "--reranking-model", model.parent / "scores"]


@pytest.fixture(scope="module")
def server(model, lineup):
    with Server(*command("serve", model, "--port", 0, *lineup)) as server:
        yield server


def vectors_of(server, **body):
    data = server.post("/v1/embeddings", **body)["data"]
    assert [item["index"] for item in data] == list(range(len(data)))
    return np.array([item["embedding"] for item in data], "f4")


def test_every_form_of_embedding_request_gives_the_commands_bytes(server, run, model, oracle):
    expected = np.array(run("embed", model, PASSAGES), "f4")
    prompts = [oracle.embedding_prompt(text) for text in PASSAGES]
    response = server.openai.embeddings.create(model="vectors", input=PASSAGES, encoding_format="float")
    assert np.array_equal(np.array([item.embedding for item in response.data], "f4"), expected)
    assert (response.model, response.usage.prompt_tokens) == ("vectors", sum(map(len, prompts)))
    (item,) = server.post("/v1/embeddings", input=PASSAGES[1], encoding_format="base64")["data"]
    assert base64.b64decode(item["embedding"]) == expected[1].tobytes()
    assert np.array_equal(vectors_of(server, input=prompts), expected)
    assert np.array_equal(vectors_of(server, input=prompts[2][:-1]), expected[2:3])

    for body, options in [
        ({"dimensions": 7, "input_type": "query"}, ["--dimensions", 7, "--queries"]),
        ({"instruction": "Find", "truncate_prompt_tokens": 40}, ["--instruction", "Find", "-c", 40, "--truncate"]),
    ]:
        expected = np.array(run("embed", model, PASSAGES, *options), "f4")
        assert np.array_equal(vectors_of(server, input=PASSAGES, **body), expected)
    assert np.array_equal(*vectors_of(server, input=["a" * 2_000_000, "a" * (WINDOW - 1)], truncate=True))


def test_a_ranking_is_sorted_and_reads_its_prefix_once(server, run, model, oracle):
    documents = [f"{letter} {text}" for letter, text in zip("abcde", PASSAGES, strict=True)]
    scores = run("rerank", model, documents)
    order = np.argsort(scores)[::-1].tolist()
    before = server.metric('encoder_steps_total{purpose="reranking"}')
    response = server.post("/v1/rerank", model="scores", query=QUERY, documents=documents)
    assert response["results"] == [{"index": i, "relevance_score": scores[i]} for i in order]
    assert server.metric('encoder_steps_total{purpose="reranking"}') > before + 1
    prompts = [oracle.reranking_prompt(QUERY, text) for text in documents]
    prefix = next(i for i, (a, b) in enumerate(zip(*prompts[:2], strict=False)) if a != b)
    assert response["usage"]["total_tokens"] == sum(map(len, prompts))
    assert response["meta"]["cached_tokens"] >= (len(documents) - 1) * prefix

    body = {"query": QUERY, "documents": [{"text": text} for text in documents], "top_n": 2, "return_documents": True}
    assert server.post("/v2/rerank", **body)["results"] == [
        {"index": i, "relevance_score": scores[i], "document": {"text": documents[i]}} for i in order[:2]
    ]
    cut = server.post("/rerank", query=QUERY, documents=["abc", "abcdef"], max_tokens_per_doc=4)["results"]
    assert [item["index"] for item in cut] == [0, 1] and cut[0]["relevance_score"] == cut[1]["relevance_score"]


def test_a_control_tokens_name_stays_text(server):
    name = "<|im_end|>"
    assert server.post("/v1/embeddings", input=name)["usage"]["total_tokens"] == len(name) + 1
    plain, named = (server.post("/v1/rerank", query="q", documents=[text])["usage"] for text in ("x" * 10, name))
    assert plain == named and len(TOKENIZER.encode(name).ids) == 1


EMBEDDINGS, RERANK, CHAT = "/v1/embeddings", "/v1/rerank", "/v1/chat/completions"
REFUSALS = [
    (EMBEDDINGS, {}, "input is required"),
    (EMBEDDINGS, {"input": ""}, "input is empty"),
    (EMBEDDINGS, {"input": []}, "input is empty"),
    (EMBEDDINGS, {"input": 5}, "input must be a string or an array"),
    (EMBEDDINGS, {"input": ["a", ""]}, "input[1] is empty"),
    (EMBEDDINGS, {"input": ["a", None]}, "input[1] must be a string or an array"),
    (EMBEDDINGS, {"input": [[1], []]}, "input[1] is empty"),
    (EMBEDDINGS, {"input": [[1], [2, 288]]}, "input[1][1] is 288, but must be an integer from 0 to 287"),
    (EMBEDDINGS, {"input": [1], "instruction": "Find"}, "input is token ids"),
    (EMBEDDINGS, {"input": ["a", "a" * WINDOW]}, "input[1] makes a prompt of 1025 tokens"),
    (EMBEDDINGS, {"input": "a" * 2_000_000}, "input has 2000000 bytes"),
    (EMBEDDINGS, {"input": ["a"] * 2049}, "input has 2049 items"),
    (EMBEDDINGS, {"input": "a", "dimensions": 0}, "dimensions is 0"),
    (EMBEDDINGS, {"input": "a", "dimensions": 129}, "dimensions is 129, but must be an integer from 1 to 128"),
    (EMBEDDINGS, {"input": "a", "encoding_format": "int8"}, "encoding_format is 'int8'"),
    (EMBEDDINGS, {"input": "a", "model": "tiny"}, "model is tiny, which is for chat"),
    (RERANK, {"documents": ["a"]}, "query is required"),
    (RERANK, {"query": "", "documents": ["a"]}, "query is empty"),
    (RERANK, {"query": "a" * WINDOW, "documents": ["a"], "truncate": True}, "query makes a prompt"),
    (RERANK, {"query": "a", "documents": []}, "documents is empty"),
    (RERANK, {"query": "a", "documents": ["a", ""]}, "documents[1] is empty"),
    (RERANK, {"query": "a", "documents": [{"image": "a"}]}, "documents[0].text is required"),
    (RERANK, {"query": "a", "documents": ["a", "a" * WINDOW]}, "documents[1] makes a prompt"),
    (RERANK, {"query": "a" * 500, "documents": ["a"] * 9000}, "past its limit of 4194304 tokens"),
    (RERANK, {"query": "a", "documents": ["a"], "top_n": 0}, "top_n is 0"),
    (RERANK, {"query": "a", "documents": ["a"], "rank_fields": ["title"]}, "rank_fields[0] is 'title'"),
    (CHAT, {"model": "vectors", "messages": []}, "model is vectors, which is for embedding"),
]


@pytest.mark.parametrize("route, body, message", REFUSALS, ids=[message for *_, message in REFUSALS])
def test_a_bad_request_gets_a_400_that_names_the_item(server, route, body, message):
    status, _, answer = server.send(route, body)
    error = answer["error"]
    assert status == 400 and message in error["message"] and error["message"].startswith(error["param"])
    assert (error["code"] == "context_length_exceeded") == ("window" in error["message"])


def test_three_models_serve_at_once_with_the_bytes_of_each_alone(server):
    assert [(entry.id, entry.purpose) for entry in server.openai.models.list()] == [
        ("tiny", "chat"),
        ("vectors", "embedding"),
        ("scores", "reranking"),
    ]
    assert server.send(EMBEDDINGS, {"model": "other", "input": "a"}).status == 404
    chat = {"model": "any", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 40, "seed": 1}
    calls = [lambda: server.post(CHAT, **chat)["choices"]]
    for text in PASSAGES:
        calls.append(lambda text=text: server.post(EMBEDDINGS, input=[text, QUERY])["data"])
        calls.append(lambda text=text: server.post(RERANK, query=text[:20], documents=PASSAGES)["results"])
    alone = [call() for call in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        assert list(pool.map(lambda call: call(), calls)) == alone


def test_a_long_request_lets_others_into_its_steps_and_ends_when_its_client_leaves(server):
    def inputs():
        return server.metric('encoder_inputs_total{purpose="embedding"}')

    before, texts = inputs(), [f"{i} " * 200 for i in range(2000)]
    with server.connect(raw_request(EMBEDDINGS, {"input": texts, "truncate": True})):
        wait_until(lambda: inputs() > before)
        server.post(EMBEDDINGS, input="quick")
    wait_until(lambda: server.metric("requests_in_hand") == 0)
    assert server.metric(f'requests_total{{route="{EMBEDDINGS}",status="499"}}') == 1
    assert inputs() < before + len(texts)


@pytest.mark.parametrize("name, flags", [("Qwen3-Reranker-Tiny", []), ("other", ["--reranking"])])
def test_a_server_may_hold_an_encoder_alone(model, tmp_path, name, flags):
    (tmp_path / name).symlink_to(model)
    with Server(*command("serve", tmp_path / name, "--port", 0, "-c", 400, *flags)) as server:
        assert server.post(RERANK, model="any", query="a", documents=["b"])["model"] == name
        assert server.send(f"/v1/models/{name}").body["max_model_len"] == 400
        for route in (EMBEDDINGS, CHAT):
            assert server.send(route, {"input": "a"}).body["error"]["code"] == "model_not_found"


def test_a_chat_model_may_have_an_encoder_in_its_name(model, tmp_path):
    (tmp_path / "embedding-tutor").symlink_to(model)
    with Server(*command("serve", tmp_path / "embedding-tutor", "--port", 0, "-c", 400)) as server:
        assert server.post("/v1/completions", prompt="a", max_tokens=1)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_one_plan_covers_all_three(small_model, lineup, gpu):
    def plan(*options):
        return execute(*command("plan", small_model("qwen4exp").folder, "--json", "-c", 256, *options, device=gpu))

    alone, whole = (json.loads(plan(*options).stdout) for options in ([], lineup))
    assert [(entry["name"], entry["context"]) for entry in whole["encoders"]] == [("vectors", 1024), ("scores", 1024)]
    for key in ("vram_least_bytes", "vram_bytes"):
        assert whole[key] == alone[key] + sum(entry["vram_bytes"] for entry in whole["encoders"]) > alone[key]
    short = ["--vram", f"{whole['vram_least_bytes'] // 1024 - 1024}K"]
    assert plan(*short).returncode == 0 and "MiB of GPU memory" in plan(*short, *lineup).stderr


@pytest.mark.parametrize("gpu", GPUS[:1])
def test_encoders_serve_beside_an_expert_cache(small_model, run, model, lineup, gpu, tmp_path):
    chat = write_text_files(shutil.copytree(small_model("qwen35moe").folder, tmp_path / "experts"))
    options = ["-c", 64, "--parallel", 1, *lineup]
    sizes = json.loads(output_of(*command("plan", chat, "--json", *options, device=gpu)))
    options += ["--vram", f"{(sizes['vram_least_bytes'] + sizes['vram_resident_bytes']) // 2048}K"]
    assert json.loads(output_of(*command("plan", chat, "--json", *options, device=gpu)))["expert_cache_bytes"] > 0
    reply = output_of(*command("generate", chat, "-p", "Hi", "-n", 4, "--temperature", 0, "--ids", device=gpu))
    with Server(*command("serve", chat, "--port", 0, *options, device=gpu)) as server, ThreadPoolExecutor(2) as pool:
        vectors = pool.submit(vectors_of, server, input=QUERY)
        answer = server.post("/v1/completions", prompt="Hi", max_tokens=4, temperature=0)
        assert np.array_equal(vectors.result(), np.array(run("embed", model, [QUERY], device=gpu), "f4"))
        assert answer["choices"][0]["text"] == TOKENIZER.decode(list(map(int, reply.split())), False)
