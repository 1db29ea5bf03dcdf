"""Opens the embedding model that the configuration names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from router_svc.config import Config
from router_svc.http_client.client import (
    HttpClient,
    open_http_client,
)
from router_svc.http_client.model_client import ModelClient
from router_svc.routing.retrieval import model_loader
from router_svc.routing.retrieval.embedding_cache import EmbeddingCache
from router_svc.routing.retrieval.encoder import Encoder
from router_svc.routing.retrieval.search import Search


async def open_encoder(config: Config, http_client: HttpClient) -> Encoder | None:
    if isinstance(config.embeddings, str):
        return await model_loader.load_encoder_from_directory(Path(config.embeddings))
    if config.embeddings:
        return Encoder(ModelClient(config.embeddings, http_client))
    return await model_loader.load_encoder()


@asynccontextmanager
async def open_search(config: Config, *, keywords_only: bool = False) -> AsyncIterator[Search]:
    """Yield a `Search` for offline routing, without a running router."""
    async with open_http_client() as http_client:
        yield Search(
            EmbeddingCache(None if keywords_only else await open_encoder(config, http_client))
        )
