#!/usr/bin/env python3
"""Times embedding and reranking through HTTP beside transformers, and measures both against fp32. Needs an NVIDIA card.

It writes a model of random BF16 weights with a Qwen3's shapes to FOLDER, which should be in RAM, and prints JSON lines.
"""

import argparse
import base64
import http.client
import json
import random
import re
import statistics
import string
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import tokenizers
import torch
import transformers

# Layers, width, heads and the feed-forward's width.
SHAPES = {"0.6B": (28, 1024, 16, 3072), "8B": (36, 4096, 32, 12288)}
SHARDS = 12
TASK = "Given a web search query, retrieve relevant passages that answer the query"
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    f'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: {TASK}\n'
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
END = "<|endoftext|>"
DOCUMENT_PROMPT_TOKENS = 276

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices(string.ascii_lowercase, k=5)) for _ in range(4000)]


def words(count: int) -> str:
    return "".join(" " + word for word in RANDOM.choices(WORDS, k=count))


def make_tokenizer() -> Any:
    """Every word is one token, so the prompts' fixed parts are about as long as with the real vocabulary."""
    tokenizer: Any = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=100_000,
        special_tokens=[END, "<|im_start|>", "<|im_end|>", "<think>", "</think>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [OPENING, CLOSING, "<Query>:\n<Document>:", "yes", "no", *(" " + w for w in WORDS)], trainer
    )
    return tokenizer


def make_model(shape: str, folder: Path, tokenizer: Any) -> Any:
    layers, width, heads, inner = SHAPES[shape]
    settings = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner, "vocab_size": 151936}
    settings |= {"num_attention_heads": heads, "num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
    config = transformers.AutoConfig.for_model("qwen3", max_position_embeddings=40960, rope_theta=1e6, **settings)
    maker: Any = transformers.AutoModel
    torch.manual_seed(0)
    with torch.device("cuda"):
        network = maker.from_config(config, dtype=torch.bfloat16).eval()
    config.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))

    tensors = network.state_dict()
    files = {name: f"model-{i % SHARDS:05}-of-{SHARDS:05}.safetensors" for i, name in enumerate(tensors)}

    def write(file: str) -> None:
        safetensors.torch.save_file({name: tensors[name].cpu() for name in files if files[name] == file}, folder / file)

    with ThreadPoolExecutor(SHARDS) as pool:
        list(pool.map(write, set(files.values())))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return network


@contextmanager
def serving(command: list[str]) -> Iterator[Callable[[str, object], bytes]]:
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            log = ""
            while not (started := re.search(r"serving .+ at http://\S+:(\d+)", log)):
                line = server.stderr.readline()
                if not line:
                    raise SystemExit(log)
                log += line
            threading.Thread(target=server.stderr.read, daemon=True).start()
            connection = http.client.HTTPConnection("127.0.0.1", int(started[1]), timeout=60)

            def post(route: str, body: object) -> bytes:
                connection.request("POST", route, json.dumps(body).encode())
                response = connection.getresponse()
                if response.status != 200:
                    raise SystemExit(response.read().decode())
                return response.read()

            yield post
        finally:
            server.terminate()


def milliseconds(work: Callable[[], object], runs: int) -> float:
    """The median, after a run that is not counted."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return round(statistics.median(times[1:]), 2)


def distance(vectors: Any, exact: Any, width: int) -> float:
    """The largest 1 - cosine."""
    first, second = (v[:, :width] / np.linalg.norm(v[:, :width], axis=1, keepdims=True) for v in (vectors, exact))
    return float(np.square(first - second).sum(axis=1).max() / 2)


class Bench:
    def __init__(self, network: Any, tokenizer: Any, post: Callable[[str, object], bytes]) -> None:
        self.network, self.tokenizer, self.post = network, tokenizer, post
        self.query = words(12)

    def hidden(self, prompts: list[str]) -> Any:
        """By transformers, for prompts of one length."""
        ids = torch.tensor([encoding.ids for encoding in self.tokenizer.encode_batch(prompts)], device="cuda")
        return self.network(ids, use_cache=False).last_hidden_state[:, -1].double().cpu().numpy()

    def reranking_prompt(self, document: str) -> str:
        return f"{OPENING}<Query>: {self.query[1:]}\n<Document>: {document}{CLOSING}"

    def documents(self) -> list[str]:
        room = DOCUMENT_PROMPT_TOKENS - len(self.tokenizer.encode(self.reranking_prompt(WORDS[0])).ids) + 1
        return [words(room)[1:] for _ in range(16)]

    def post_embeddings(self, texts: list[str], form: str = "base64") -> bytes:
        return self.post("/v1/embeddings", {"input": texts, "encoding_format": form})

    def post_documents(self, documents: list[str]) -> bytes:
        return self.post("/v1/rerank", {"query": self.query[1:], "documents": documents})

    def embed(self, texts: list[str]) -> Any:
        data = json.loads(self.post_embeddings(texts))["data"]
        return np.array([np.frombuffer(base64.b64decode(item["embedding"]), "f4") for item in data], "f8")

    def rerank(self, documents: list[str]) -> Any:
        results = sorted(json.loads(self.post_documents(documents))["results"], key=lambda result: result["index"])
        scores = np.array([result["relevance_score"] for result in results])
        return np.log(scores / (1 - scores))

    def time(self, runs: int) -> None:
        def report(name: str, ours: Callable[[], bytes], prompts: list[str]) -> None:
            times = {
                "terrace_ms": milliseconds(ours, runs),
                "transformers_ms": milliseconds(lambda: self.hidden(prompts), 3),
            }
            print(json.dumps({"work": name, "tokens": json.loads(ours())["usage"]["total_tokens"]} | times), flush=True)

        query, texts, documents = words(15), [words(31) for _ in range(100)], self.documents()
        report("query", lambda: self.post_embeddings([query]), [query + END])
        report("inputs", lambda: self.post_embeddings(texts), [text + END for text in texts])
        report("inputs, as floats", lambda: self.post_embeddings(texts, "float"), [text + END for text in texts])
        report("documents", lambda: self.post_documents(documents), [*map(self.reranking_prompt, documents)])

    def check(self) -> None:
        """Leaves the network in fp32."""
        groups = [
            [words(length) for _ in range(count)] for length, count in [(1, 4), (15, 8), (31, 40), (300, 4), (4000, 1)]
        ]
        texts, documents = sum(groups, []), self.documents()
        vectors, logits = self.embed(texts), self.rerank(documents)
        same = [
            np.array_equal(self.embed(texts[::-1])[::-1], vectors),
            np.array_equal(np.concatenate([self.embed([text]) for text in texts]), vectors),
            np.array_equal(np.concatenate([self.rerank([text]) for text in documents]), logits),
        ]
        print(json.dumps({"same_bytes_reversed_and_alone": all(same)}), flush=True)

        yes, no = (self.network.embed_tokens.weight[self.tokenizer.token_to_id(w)].double() for w in ("yes", "no"))
        results = []
        for dtype in (torch.bfloat16, torch.float32):
            for parameter in self.network.parameters():
                parameter.data = parameter.data.to(dtype)
            hidden = np.concatenate([self.hidden([text + END for text in group]) for group in groups])
            results.append((hidden, self.hidden([*map(self.reranking_prompt, documents)]) @ (yes - no).cpu().numpy()))
        (rough, rough_logits), (exact, exact_logits) = results
        for width in (exact.shape[1], 256, 32):
            errors = {"terrace": distance(vectors, exact, width), "transformers_bf16": distance(rough, exact, width)}
            print(json.dumps({"error": f"1 - cosine at width {width}"} | errors))
        errors = {
            "terrace": abs(logits - exact_logits).max(),
            "transformers_bf16": abs(rough_logits - exact_logits).max(),
        }
        print(json.dumps({"error": "logit difference"} | errors), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("terrace", help="the program")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="8B")
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--policy", default="")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = make_tokenizer()
    network = make_model(arguments.shape, arguments.folder, tokenizer)
    models = ["--embedding-model", str(arguments.folder), "--reranking-model", str(arguments.folder)]
    with serving([arguments.terrace, "serve", "--device", "cuda", "--policy", arguments.policy, *models]) as post:
        bench = Bench(network, tokenizer, post)
        bench.time(arguments.runs)
        bench.check()


if __name__ == "__main__":
    main()
