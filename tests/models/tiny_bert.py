"""A tiny BERT with random weights, and the same model in a few lines of NumPy."""

import json
import math

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["[UNK]", "[CLS]", "[SEP]", "query", "passage", ":", "the", "port", "is", "open", "cat", "sat", "down"]
WIDTH, HEADS, LAYERS, PLACES = 32, 4, 2, 300


def write_bert(folder, *, reranker=False, seed=0, dtype=np.float32, files=None, **config):
    random, tensors = np.random.default_rng(seed), {}

    def linear(name, rows, columns):
        tensors[f"{name}.weight"] = random.normal(0, columns**-0.5, (rows, columns))
        tensors[f"{name}.bias"] = random.normal(0, 0.1, rows)

    def norm(name):
        tensors[f"{name}.LayerNorm.weight"] = random.normal(1, 0.2, WIDTH)
        tensors[f"{name}.LayerNorm.bias"] = random.normal(0, 0.1, WIDTH)

    for table, rows in {"word": len(WORDS), "position": PLACES, "token_type": 2}.items():
        tensors[f"embeddings.{table}_embeddings.weight"] = random.normal(0, 1, (rows, WIDTH))
    norm("embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linear(f"{layer}.attention.{part}", WIDTH, WIDTH)
        linear(f"{layer}.intermediate.dense", 2 * WIDTH, WIDTH)
        linear(f"{layer}.output.dense", WIDTH, 2 * WIDTH)
        norm(f"{layer}.attention.output")
        norm(f"{layer}.output")
    if reranker:
        linear("pooler.dense", WIDTH, WIDTH)
        tensors = {f"bert.{name}": tensor for name, tensor in tensors.items()}
        linear("classifier", config.get("num_labels", 1), WIDTH)

    usual = {
        "model_type": "bert",
        "architectures": ["BertForSequenceClassification" if reranker else "BertModel"],
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "max_position_embeddings": PLACES,
    }
    for name, content in {"config.json": usual | config, **(files or {})}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    save_file({name: tensor.astype(dtype) for name, tensor in tensors.items()}, folder / "model.safetensors")
    tokenizer = Tokenizer(models.WordPiece({word: number for number, word in enumerate(WORDS)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    single = [{"ids": [1]}, {"seq": "A"}, {"ids": [2]}]
    pair = [*single, {"seq": "B", "type_id": 1}, {"ids": [2], "type_id": 1}]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair)
    tokenizer.save(folder / "tokenizer.json")
    return str(folder)


class Reference:
    def __init__(self, folder):
        tensors = load_file(f"{folder}/model.safetensors")
        self.tensors = {name.removeprefix("bert."): tensor.astype(float) for name, tensor in tensors.items()}

    def linear(self, x, name):
        return x @ self.tensors[f"{name}.weight"].T + self.tensors[f"{name}.bias"]

    def norm(self, x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * self.tensors[f"{name}.LayerNorm.weight"] + self.tensors[f"{name}.LayerNorm.bias"]

    def states(self, first, second=None):
        first, second = f"[CLS] {first} [SEP]".split(), f"{second} [SEP]".split() if second else []
        rows = {
            "word": [WORDS.index(word) for word in first + second],
            "position": range(len(first + second)),
            "token_type": [0] * len(first) + [1] * len(second),
        }
        x = sum(self.tensors[f"embeddings.{table}_embeddings.weight"][list(at)] for table, at in rows.items())
        x = self.norm(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
            q, k, v = (
                self.linear(x, f"{layer}.attention.self.{part}").reshape(len(x), HEADS, -1)
                for part in ("query", "key", "value")
            )
            attention = np.exp(np.einsum("ihd,jhd->hij", q, k) / math.sqrt(WIDTH / HEADS))
            mixed = np.einsum("hij,jhd->ihd", attention / attention.sum(2, keepdims=True), v).reshape(x.shape)
            x = self.norm(x + self.linear(mixed, f"{layer}.attention.output.dense"), f"{layer}.attention.output")
            wide = self.linear(x, f"{layer}.intermediate.dense")
            wide *= (1 + np.vectorize(math.erf)(wide / math.sqrt(2))) / 2
            x = self.norm(x + self.linear(wide, f"{layer}.output.dense"), f"{layer}.output")
        return x

    def vector(self, text, pool=lambda states: states.mean(0)):
        vector = pool(self.states(text))
        return vector / np.linalg.norm(vector)

    def logit(self, query, text):
        return self.linear(np.tanh(self.linear(self.states(query, text)[0], "pooler.dense")), "classifier").item()
