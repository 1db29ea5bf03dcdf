"""A client for a language model behind an OpenAI-compatible API."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from yarl import URL

from router_svc.config import ModelApi
from router_svc.dispatch import NotStartedError
from router_svc.http_client.client import HttpClient, UnexpectedResponseError
from router_svc.http_client.credentials import CredentialProvider
from router_svc.http_client.messages import Request
from skillway.secret_detection.text import redact_text

MAX_TEXTS_PER_REQUEST = 32
MIN_TRUNCATED_CHARACTERS = 32
SIZE_REJECTION_STATUSES = (400, 413, 422)
"""The statuses with which APIs reject too many texts or tokens. Their messages have no standard."""

type Vectors = list[NDArray[np.float32]]


class _Embedding(msgspec.Struct):
    embedding: list[float]
    index: int | None = None


class _Embeddings(msgspec.Struct):
    data: Annotated[list[_Embedding], msgspec.Meta(min_length=1)]


class _ChatMessage(msgspec.Struct):
    content: str


class _Choice(msgspec.Struct):
    message: _ChatMessage


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]


class ModelClient:
    """An API client whose methods raise OSError with a message that is safe to log."""

    concurrency = 32

    def __init__(self, api: ModelApi, http_client: HttpClient) -> None:
        self.name = f"{api.model} at {api.base_url}"
        self._api = api
        self._http_client = http_client
        self._credential_provider = CredentialProvider(
            [api.credential] if api.credential else [], http_client
        )
        self._batch_size = MAX_TEXTS_PER_REQUEST
        self._max_accepted_count = 1
        self._truncation_count = 0

    async def embed(self, texts: Sequence[str]) -> Vectors:
        return await self._embed_in_batches(list(map(redact_text, texts)))

    async def complete_chat(self, system_prompt: str, user_prompt: str) -> str:
        """Request a chat completion in JSON mode, and return the message's content."""
        messages = [
            {"role": "system", "content": system_prompt},
            {"role": "user", "content": user_prompt},
        ]
        body = {"messages": messages, "response_format": {"type": "json_object"}}
        completion = await self._post_json("chat/completions", body, _Completion)
        return completion.choices[0].message.content

    async def _embed_in_batches(self, texts: list[str]) -> Vectors:
        vectors: Vectors = []
        while len(vectors) < len(texts):
            start = len(vectors)
            vectors += await self._embed_batch(texts[start : start + self._batch_size])
        return vectors

    async def _embed_batch(self, texts: list[str]) -> Vectors:
        """Embed `texts`. Halve a batch that the API rejects, and then a single text's length."""
        try:
            response = await self._post_json("embeddings", {"input": texts}, _Embeddings)
        except UnexpectedResponseError as error:
            if error.status not in SIZE_REJECTION_STATUSES:
                raise
            if len(texts) > 1:
                return await self._embed_halves(texts)
            character_count = len(texts[0]) // 2
            if character_count < MIN_TRUNCATED_CHARACTERS:
                raise
            self._truncation_count += 1
            return await self._embed_batch([texts[0][:character_count]])
        if len(response.data) < len(texts):  # The API ignored the texts beyond its limit.
            return await self._embed_halves(texts)
        # The sort is stable, so items without an index keep their order.
        items = sorted(response.data, key=lambda item: item.index or 0)
        if len(items) > len(texts) or len({item.index or 0 for item in items}) not in (
            1,
            len(texts),
        ):
            raise OSError(f"{self.name} did not return one embedding for each text")
        self._max_accepted_count = max(self._max_accepted_count, len(texts))
        return [np.array(item.embedding, np.float32) for item in items]

    async def _embed_halves(self, texts: list[str]) -> Vectors:
        previous_batch_size = self._batch_size
        previous_truncation_count = self._truncation_count
        middle = (len(texts) + 1) // 2
        vectors = await self._embed_batch(texts[:middle])
        # A count that was once accepted is retained, since the limit is then on tokens.
        self._batch_size = self._max_accepted_count
        vectors += await self._embed_in_batches(texts[middle:])
        if self._truncation_count > previous_truncation_count:  # One text explains the rejection.
            self._batch_size = previous_batch_size
        return vectors

    async def _post_json[T](self, path: str, body: dict[str, Any], response_type: type[T]) -> T:
        provider = self._credential_provider
        try:
            values = await provider.get_values()
        except NotStartedError as error:
            raise OSError(f"{self.name} has no access token: {error.message}") from None
        url = f"{self._api.base_url.rstrip('/')}/{path}"
        try:
            response: T = await self._http_client.fetch_json(
                "POST",
                url,
                self._api.timeout_ms / 1000,
                response_type=response_type,
                redact_secrets=partial(provider.redact_secrets, min_characters=1),
                json={"model": self._api.model, **body},
                headers=provider.add_to_request(Request(URL(url), {}, None), values).headers,
            )
        except UnexpectedResponseError as error:
            if error.status == 401:
                provider.handle_rejection(values)
            raise
        return response
