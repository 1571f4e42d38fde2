"""Scripted models that test the plumbing, and say nothing about quality."""

import zlib

import numpy as np

SYNONYMS = {"automobile": "car", "physician": "doctor"}


class Encoder:
    name = "toy"
    embedded = []  # noqa: RUF012 - a test reads it

    def passages(self, texts):
        self.embedded.extend(texts)
        return np.array([self.query(text) for text in texts])

    def query(self, text):
        vector = np.full(256, 0.01, np.float32)
        for word in text.lower().replace("?", "").replace(".", "").split():
            vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % 256] += 5 if word in (*SYNONYMS, "car") else 1
        return vector / np.linalg.norm(vector)


class OtherEncoder(Encoder):
    name = "other"


class UntiedEncoder(Encoder):
    """Like a real one, it seldom puts two texts equally near a query. Among equals, the order of indexing decides."""

    def query(self, text):
        noise = np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.005, 256).astype(np.float32)
        vector = super().query(text) + noise
        return vector / np.linalg.norm(vector)


class Reranker:
    def score(self, query, text):
        return 40.0 if "zebra" in text else -10.0
