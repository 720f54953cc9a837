"""Embeds and reranks with transformers, by the rules of Qwen3's model cards."""

import numpy as np

TASK = "Given a web search query, retrieve relevant passages that answer the query"
OPENING = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

QUERY = "Why do farmers build terraces?"
PASSAGES = [
    "Level steps hold the soil and the water on a steep hillside.",
    "Rice",
    "The café's terrace opens at 9:30 — «bienvenue»!  梯田",
    "  Walls of stone store the sun's heat, and keep the frost from potatoes and maize. " * 4,
    "Level steps hold the rain.",
]


class Oracle:
    def __init__(self, folder, dtype="float32"):
        import tokenizers
        import torch
        import transformers

        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, dtype))
        self.network.requires_grad_(False)

    def ids(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def embedding_prompt(self, text, task=None, window=1 << 20):
        ids = self.ids(f"Instruct: {task}\nQuery:{text}" if task else text)
        return ids[: window - 1] + self.ids("<|endoftext|>")

    def reranking_prompt(self, query, document, task=TASK, window=1 << 20):
        opening, closing = self.ids(OPENING), self.ids(CLOSING)
        pair = self.ids(f"<Instruct>: {task}\n<Query>: {query}\n<Document>: {document}")
        return opening + pair[: window - len(opening) - len(closing)] + closing

    def hidden(self, ids):
        import torch

        return self.network.model(torch.tensor([ids]), use_cache=False).last_hidden_state[0, -1]

    def embed(self, texts, **options):
        return cropped([self.hidden(self.embedding_prompt(text, **options)).double().numpy() for text in texts])

    def rerank(self, query, documents, **options):
        """The logit of yes less that of no."""
        answers = self.network.lm_head.weight[self.ids("yes") + self.ids("no")]
        logits = [answers @ self.hidden(self.reranking_prompt(query, text, **options)) for text in documents]
        return np.array([yes.item() - no.item() for yes, no in logits])


def cropped(vectors, width=None):
    kept = np.array(vectors, "f8")[:, :width]
    return kept / np.linalg.norm(kept, axis=1, keepdims=True)


def distance(vectors, expected):
    """The largest 1 - cosine, at the width of `vectors`."""
    return np.max(np.square(cropped(vectors) - cropped(expected, len(vectors[0]))).sum(axis=1) / 2)


def logit(scores):
    scores = np.array(scores)
    return np.log(scores / (1 - scores))
