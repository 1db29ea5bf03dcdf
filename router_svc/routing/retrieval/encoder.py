"""Encodes texts as centered, unit-length vectors."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from router_svc.routing.retrieval import lexical
from router_svc.routing.retrieval.token_states import TokenStates, align_pieces
from skillway.json_codec import compute_digest

type Vector = NDArray[np.float32]

# A model's vectors share a common direction, so unrelated texts have a high cosine similarity. The
# mean vector of these generic texts estimates that direction. Unlike the catalog's own mean, it
# also works for a catalog with a single skill.
_BACKGROUND_TEXTS = """
what time does the museum open|tell me something about whales|my neighbour has a loud dog
how do I fix a leaking tap|show me the latest numbers|I would like some help with this
is it going to be cold tomorrow|please send that to my sister|why is the screen so dark
can you look that up for me|the meeting ran late again|where did I leave the keys
make a list of good novels|who won the match last night|change it back to how it was
a tool that provides information and answers questions|I need a new pair of glasses
thanks, that is all for today|how much does a ticket cost|explain how engines work
博物馆几点开门|给我讲讲鲸鱼的事|邻居家的狗太吵了|水龙头漏水怎么修|看一下最新的数据
我想请你帮个忙|明天会不会很冷|请把这个发给我姐姐|屏幕为什么这么暗|能帮我查一下吗
会议又拖了很久|我的钥匙放哪儿了|列几本好看的小说|昨晚的比赛谁赢了|把它改回原来的样子
一个提供信息并回答问题的工具|我需要一副新眼镜|谢谢，今天就这些|一张票多少钱|解释一下发动机的原理
"""


class Model(Protocol):
    name: str
    concurrency: int
    """The maximum number of in-flight requests for one caller."""

    async def embed(self, texts: Sequence[str]) -> list[Vector]: ...


@runtime_checkable
class TokenModel(Protocol):
    """A model that also returns each token's hidden state and text, unlike an embeddings API."""

    async def get_token_states(self, text: str) -> tuple[Vector, list[str]]: ...


class Encoder:
    """Combines a multilingual model with an optional English model of the same dimension."""

    def __init__(self, general_model: Model, english_model: Model | None = None) -> None:
        self.models = [general_model, english_model] if english_model else [general_model]
        self.name = " ".join(
            [*(model.name for model in self.models), compute_digest(_BACKGROUND_TEXTS.encode())]
        )
        """Identifies the vector space. Vectors are comparable only if this name is equal."""
        self._token_models = [model for model in self.models if isinstance(model, TokenModel)]
        self._mean_vectors: dict[Model, Vector] = {}

    async def encode(self, texts: Sequence[str]) -> Vector:
        """Return the vectors of `texts`, with shape [text, model, dimension].

        Each vector has length 1, or is zero if the model does not support the text's language.
        """
        general_vectors = await self._encode_with_model(self.models[0], texts)
        vectors = np.zeros((len(texts), len(self.models), general_vectors.shape[1]), np.float32)
        vectors[:, 0] = general_vectors
        if len(self.models) > 1:
            rows = [row for row, text in enumerate(texts) if _can_be_english(text)]
            if rows:
                vectors[rows, 1] = await self._encode_with_model(
                    self.models[1], [texts[row] for row in rows]
                )
        return vectors

    async def encode_words(self, words: Sequence[str]) -> Vector:
        """Return the multilingual model's vectors of `words`, with shape [word, dimension]."""
        return await self._encode_with_model(self.models[0], words)

    async def get_token_states(self, text: str) -> list[TokenStates | None]:
        """Return an entry for each TokenModel, which is None if it does not support `text`."""
        masked_text = lexical.mask_identifiers(text)
        normalized_text = lexical.normalize_text(text) or "."
        entries: list[TokenStates | None] = []
        for model in self._token_models:
            if model is self._token_models[0] or _can_be_english(normalized_text):
                states, pieces = await model.get_token_states(normalized_text)
                entries.append(TokenStates(states, align_pieces(masked_text, pieces)))
            else:
                entries.append(None)
        return entries

    async def get_dimension(self) -> int:
        return len(await self._get_mean_vector(self.models[0]))

    async def _encode_with_model(self, model: Model, texts: Sequence[str]) -> Vector:
        mean_vector = await self._get_mean_vector(model)
        # Some APIs reject an empty text.
        vectors = np.array(await model.embed([text or "." for text in texts]))
        if vectors.shape[1:] == mean_vector.shape and np.isfinite(vectors).all():
            vectors = normalize_vectors(normalize_vectors(vectors) - mean_vector)
            if vectors.any(axis=1).all():
                return vectors
        raise ValueError(
            f"{model.name} returned a vector that is zero or not finite,"
            f" or whose dimension is not {len(mean_vector)}"
        )

    async def _get_mean_vector(self, model: Model) -> Vector:
        if model not in self._mean_vectors:
            background_texts = _BACKGROUND_TEXTS.strip().replace("\n", "|").split("|")
            supported_texts = [
                text
                for text in background_texts
                if model is self.models[0] or _can_be_english(text)
            ]
            vectors = normalize_vectors(np.array(await model.embed(supported_texts)))
            if not np.any(vectors != vectors[0]):
                raise ValueError(f"{model.name} returned the same vector for every text")
            self._mean_vectors[model] = vectors.mean(axis=0)
        return self._mean_vectors[model]


def _can_be_english(text: str) -> bool:
    return text.isascii() or not any(char.isalpha() and not char.isascii() for char in text)


def normalize_vectors(vectors: Vector) -> Vector:
    """Scale `vectors` to length 1 along the last axis. A zero vector stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return np.asarray(vectors / np.maximum(lengths, 1e-9), np.float32)
