#!/usr/bin/env python3
"""Measures how far --kv int8 moves a model's logits from those with --kv f16, and prints one JSON object.

Options that it does not know, such as -m and --device, go to `terrace logits`.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float64]:
    shifted = logits.astype(np.float64) - float(logits.max())
    return shifted - float(np.log(np.exp(shifted).sum()))


def compare(plain: NDArray[np.float32], coded: NDArray[np.float32], tokens: list[int]) -> dict[str, float]:
    distances, divergences, agreements, losses = [], [], [], []
    for position, (expected, found) in enumerate(zip(plain, coded, strict=True)):
        p, q = log_softmax(expected), log_softmax(found)
        distances.append(np.linalg.norm(found - expected) / np.linalg.norm(expected))
        divergences.append(np.exp(p) @ (p - q))
        agreements.append(p.argmax() == q.argmax())
        if position + 1 < len(tokens):
            losses.append([-p[tokens[position + 1]], -q[tokens[position + 1]]])
    perplexities = np.exp(np.mean(losses, axis=0))
    return {
        "tokens": len(tokens),
        "median_distance": float(np.median(distances)),
        "mean_divergence": float(np.mean(divergences)),
        "same_best_token": float(np.mean(agreements)),
        "perplexity_f16": float(perplexities[0]),
        "perplexity_int8": float(perplexities[1]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tokens", type=Path, required=True)
    parser.add_argument("--terrace", default="build/terrace")
    arguments, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        paths = {kv: Path(folder, f"{kv}.npy") for kv in ("f16", "int8")}
        for kv, path in paths.items():
            command = [arguments.terrace, "logits", "--tokens", arguments.tokens, "--kv", kv, "-o", path, *options]
            subprocess.run(command, check=True)
        plain, coded = (np.load(path, mmap_mode="r") for path in paths.values())
        print(json.dumps(compare(plain, coded, [int(token) for token in arguments.tokens.read_text().split()])))


if __name__ == "__main__":
    main()
