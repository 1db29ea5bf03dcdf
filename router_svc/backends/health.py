"""Polls the health URLs of HTTP endpoints."""

import asyncio
from contextlib import suppress

from yarl import URL

from router_svc.backends.requests import UrlResolver
from router_svc.catalog.snapshot import Catalog, Snapshot, Version
from router_svc.dispatch import NotStartedError
from router_svc.http_client.client import (
    HttpClient,
    HttpClientError,
)

POLL_INTERVAL_SECONDS = 2.0
TIMEOUT_SECONDS = 2.0
EJECTION_FAILURE_COUNT = 2
MAX_CONCURRENT_POLLS = 64


class HealthChecker:
    def __init__(self, http_client: HttpClient, url_resolver: UrlResolver) -> None:
        self._http_client = http_client
        self._url_resolver = url_resolver
        self._catalog = Catalog()
        self._urls: dict[Version, str] = {}
        self._failure_counts: dict[str, int] = {}
        self._poll_semaphore = asyncio.Semaphore(MAX_CONCURRENT_POLLS)

    def apply_snapshot(self, snapshot: Snapshot) -> None:
        self._catalog = snapshot.catalog

    def is_down(self, version: Version) -> bool:
        return self._failure_counts.get(self._urls.get(version, ""), 0) >= EJECTION_FAILURE_COUNT

    async def run(self) -> None:
        scanned_catalog = None
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if scanned_catalog is not self._catalog:
                scanned_catalog = self._catalog
                self._urls = await asyncio.to_thread(self._collect_health_urls, scanned_catalog)
                self._failure_counts = {
                    url: self._failure_counts.get(url, 0) for url in self._urls.values()
                }
            await asyncio.gather(*map(self._poll_url, self._failure_counts))

    def _collect_health_urls(self, catalog: Catalog) -> dict[Version, str]:
        urls = {}
        for version in catalog.manifests.values():
            endpoint = version.manifest.endpoint
            if endpoint and endpoint.health_url:
                with suppress(NotStartedError):  # Calls to the version report this error.
                    url_parts = self._url_resolver.build_template(
                        version.name, endpoint.health_url, endpoint.upstream
                    )
                    urls[version] = url_parts[0]
        return urls

    async def _poll_url(self, url: str) -> None:
        is_healthy = False
        with suppress(HttpClientError, ValueError):
            async with self._poll_semaphore:
                status = await self._http_client.fetch_status(
                    URL(url, encoded=True), TIMEOUT_SECONDS
                )
            is_healthy = 200 <= status < 300
        self._failure_counts[url] = 0 if is_healthy else self._failure_counts[url] + 1
