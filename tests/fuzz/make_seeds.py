"""Write small valid files for the fuzzers to start from: python make_seeds.py FOLDER"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

RANDOM = np.random.default_rng(0)
XML_CALL = "<tool_call>\n<function=f>\n<parameter=u>\n[1, 'a']\n</parameter>\n</function>\n</tool_call>"
JSON_CALL = '<tool_call>\n{"name": "f", "arguments": {"s": "\\u00e9", "n": 1e3}}\n</tool_call>'
PROPERTIES = {
    "a": {"type": ["string", "number"], "maxLength": 3, "minimum": 0.5},
    "b": {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    "c": {"oneOf": [{"enum": ["x", None]}, {"type": "object", "additionalProperties": {"type": "boolean"}}]},
}
TEXTS = {
    "reply": [f"Hm\n</think>\n\nHi\n{XML_CALL}", f"<think>{JSON_CALL}"],
    "schema": [json.dumps({"properties": PROPERTIES, "required": ["a"]}), r"^(?!a)(\w|[^b-d]{1,2})+$"],
}

FUNCTION = {"name": "f", "parameters": {"type": "object", "properties": {"input": {"type": "integer"}}}}
TEXT = [{"type": "text", "text": "a"}]
# In the order of request_fuzz.cpp's dialects.
REQUESTS = [
    {
        "messages": [
            {"role": "system", "content": TEXT},
            {
                "role": "assistant",
                "tool_calls": [{"id": id, "function": FUNCTION | {"arguments": "{}"}} for id in "12"],
            },
            {"role": "tool", "tool_call_id": "2", "content": "b"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}, {"type": "custom", "custom": {"name": "g"}}],
        "tool_choice": "auto",
        "logprobs": True,
        "chat_template_kwargs": {"enable_thinking": True},
    },
    {"prompt": [[1, 2]], "logprobs": 1, "stop": ["a"], "max_tokens": 9, "temperature": 0.5},
    {
        "input": [
            {"role": "user", "content": "a"},
            {"type": "reasoning", "summary": TEXT},
            {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": "b"},
            {"type": "custom_tool_call_output", "call_id": "1", "output": TEXT},
        ],
        "tools": [{"type": "custom", "name": "f"}, {"type": "namespace", "name": "n", "tools": []}],
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"format": {"type": "text"}},
    },
    {
        "system": TEXT,
        "messages": [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": TEXT}, *TEXT]},
        ],
        "tools": [{"name": "f", "input_schema": FUNCTION["parameters"]}],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 9},
    },
]


def write_gguf(path, add_content):
    writer = gguf.GGUFWriter(path, "llama")
    add_content(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_keys(writer):
    for kind in gguf.GGUFValueType:
        if kind != gguf.GGUFValueType.ARRAY:
            value = "text" if kind == gguf.GGUFValueType.STRING else 1
            writer.add_key_value(kind.name, value, kind)
            writer.add_key_value(kind.name + "s", [value] * 8, gguf.GGUFValueType.ARRAY, kind)


def add_tensors(writer, kind):
    writer.add_custom_alignment(8)
    blocks = RANDOM.integers(0, 256, (2, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    writer.add_tensor("matrix", blocks, raw_dtype=kind)
    writer.add_tensor("vector", np.ones(3, np.float32))


def main(folder):
    for name in ("gguf", "request", "safetensors", *TEXTS):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, texts in TEXTS.items():
        for rules in range(8):
            for index, text in enumerate(texts):
                (folder / name / f"{rules}-{index}").write_text(chr(rules) + text)
    for dialect, request in enumerate(REQUESTS):
        for stream in (False, True):
            body = json.dumps(request | {"stream": stream}, separators=(",", ":"))
            (folder / "request" / f"{dialect}-{stream}").write_text(chr(dialect) + body)
    write_gguf(folder / "gguf/keys", add_keys)
    for kind in gguf.GGML_QUANT_SIZES:
        write_gguf(folder / "gguf" / kind.name, lambda writer, kind=kind: add_tensors(writer, kind))
    for dtype in ("float32", "float16", "int64", "uint64", "int8", "bool"):
        tensors = {"matrix": np.ones((2, 3), dtype), "scalar": np.ones((), dtype), "empty": np.ones((0, 2), dtype)}
        save_file(tensors, folder / "safetensors" / dtype, metadata={"format": "pt"})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
