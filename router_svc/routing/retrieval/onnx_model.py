"""Runs an embedding model in this process, from a directory with an ONNX graph."""

import asyncio
import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import FIFOCache

from router_svc.routing.retrieval.encoder import Vector
from router_svc.routing.retrieval.thread_pools import ENCODING_POOL

GRAPH_FILE = "model.onnx"
TOKENIZER_FILE = "tokenizer.json"
POOLING_FILE = "1_Pooling/config.json"
MAX_TOKENS = 128
EMBED_BATCH_SIZE = 8
"""The maximum number of catalog texts that a sentence waits behind in the thread pool."""
MAX_RECENT_OUTPUTS = 32


class _Output(NamedTuple):
    vector: Vector
    token_states: Vector
    ids: list[int]


class OnnxModel:
    concurrency = 1

    def __init__(self, name: str, directory: Path, graph_path: Path) -> None:
        # ONNX Runtime sends telemetry on import, before its API for disabling that can be called.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        # Import lazily, so that a router without a model does not load these libraries.
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        self.name = name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            graph_path, options, providers=["CPUExecutionProvider"]
        )
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]
        self._tokenizer = Tokenizer.from_file(str(directory / TOKENIZER_FILE)).compile()
        self._truncation = Truncation(MAX_TOKENS)
        self._pooling_slice = _load_pooling_slice(directory / POOLING_FILE)
        self._recent_outputs: FIFOCache[str, _Output] = FIFOCache(MAX_RECENT_OUTPUTS)
        self._recent_outputs_lock = threading.Lock()
        self._embed_batch(["a test"])

    async def embed(self, texts: Sequence[str]) -> list[Vector]:
        loop = asyncio.get_running_loop()
        vectors = []
        for start in range(0, len(texts), EMBED_BATCH_SIZE):
            batch = texts[start : start + EMBED_BATCH_SIZE]
            vectors += await loop.run_in_executor(ENCODING_POOL, self._embed_batch, batch)
        return vectors

    async def get_token_states(self, text: str) -> tuple[Vector, list[str]]:
        """Return each token's hidden state and text, reusing a recent output for `text` if any."""
        loop = asyncio.get_running_loop()
        with self._recent_outputs_lock:
            output = self._recent_outputs.get(text)
        if output is None:
            output = await loop.run_in_executor(ENCODING_POOL, self._run_inference, text)
        return output.token_states, [
            self._tokenizer.id_to_token(token_id) or "" for token_id in output.ids
        ]

    def _embed_batch(self, texts: Sequence[str]) -> list[Vector]:
        return [self._run_inference(text).vector for text in texts]

    def _run_inference(self, text: str) -> _Output:
        encoding = self._tokenizer.encode(
            text, encode_special_tokens=True, padding=None, truncation=self._truncation
        )
        token_ids = np.array([encoding.ids], np.int64)
        input_feed = {
            name: token_ids
            if name == "input_ids"
            else np.full_like(token_ids, name == "attention_mask")
            for name in self._input_names
        }
        outputs = self._session.run(None, input_feed)
        vector = np.atleast_2d(outputs[0][0])[self._pooling_slice].mean(axis=0)
        # Use the last output that has per-token states. A graph with only a pooled output has none.
        layers = [tensor[0] for tensor in outputs if tensor.ndim == 3]
        states = layers[-1] if layers else np.zeros((token_ids.size, len(vector)), np.float32)
        output = _Output(vector, states, token_ids[0].tolist())
        with self._recent_outputs_lock:
            self._recent_outputs[text] = output
        return output


def _load_pooling_slice(config_path: Path) -> slice:
    """Return the slice of tokens to mean-pool, from a sentence-transformers pooling config."""
    config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
    if config.get("pooling_mode_cls_token") or config.get("pooling_mode") == "cls":
        return slice(1)
    if config.get("pooling_mode_lasttoken") or config.get("pooling_mode") == "lasttoken":
        return slice(-1, None)
    return slice(None)
