#!/usr/bin/env python3
"""Saves the weights and inputs of one layer's projections on a short text, for tests/backend/product_probe.cpp."""

import argparse
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

TEXT = (
    "Farmers cut a steep slope into level steps, and hold each step up with a wall of stone. Water that would have "
    "rushed down the hill then stands long enough to sink in."
)
OUTPUTS = 192  # of each projection, which keeps a simulated chip quick


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on Hugging Face")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    network = transformers.AutoModel.from_pretrained(arguments.model, dtype=torch.float32)
    layer = network.layers[len(network.layers) // 2]
    names = {module: name.split(".")[-1] for name, module in layer.named_modules() if name.endswith("_proj")}
    tensors = {}

    def save(module: Any, inputs: Any) -> None:
        tensors[names[module] + ".weights"] = module.weight[:OUTPUTS].bfloat16()
        tensors[names[module] + ".inputs"] = inputs[0][0].clone()

    for module in names:
        module.register_forward_pre_hook(save)
    network(torch.tensor([transformers.AutoTokenizer.from_pretrained(arguments.model).encode(TEXT)]))
    arguments.folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(tensors, arguments.folder / "model.safetensors")


if __name__ == "__main__":
    main()
