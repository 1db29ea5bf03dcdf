"""Loads a root document and the files that it references, within its directory tree or origin."""

import os
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import urllib3

from skillway.errors import Code, SkillwayError
from skillway.manifest import loader, yaml_codec

MAX_FILE_COUNT = 10_000
MAX_TOTAL_BYTES = loader.MAX_FILE_BYTES
MAX_REDIRECT_COUNT = 5
SOCKET_TIMEOUT_SECONDS = 30
TOTAL_FETCH_TIMEOUT_SECONDS = 600

_CHUNK_BYTES = 64 * 1024
_TEXT_SUFFIXES = (".md", ".markdown", ".txt")
_DEFAULT_PORTS = {"http": 80, "https": 443}


class LoadError(Exception):
    """The message is a predicate whose subject is the file, such as "is empty"."""


@dataclass(frozen=True)
class SourceFile:
    uri: str
    """The canonical URI, after symbolic links and redirects."""
    documents: list[Any]


class Loader:
    """Loads each file once. The root document counts towards the limits."""

    def __init__(self, source: str, token: str | None = None) -> None:
        """Load the root document from `source`, a file path or an HTTP URL.

        The bearer `token` is sent only to the origin of `source`.
        """
        self._token = token
        self._token_origin = _get_origin(source)
        self._results: dict[str, SourceFile | str] = {}
        self._file_count = 1
        self._remaining_bytes = MAX_TOTAL_BYTES
        self._remaining_fetch_seconds: float = TOTAL_FETCH_TIMEOUT_SECONDS
        self._directory: Path | None = None
        self._origin: tuple[object, ...] | None = None
        is_url = re.match("https?://", source) is not None
        try:
            if is_url:
                self.root = self._fetch_url(urldefrag(source).url)
                self._origin = _get_origin(self.root.uri)
            else:
                self.root = self._read_file(Path(source))
                self._directory = Path(source).resolve().parent
        except LoadError as error:
            if is_url:
                message = f"The document {error}."
                next_step = "Check the URL and any --token, or download the document to a file."
                raise SkillwayError(Code.UNAVAILABLE, message, next_step) from None
            message = f"{source} {error}."
            raise SkillwayError(Code.INVALID_MANIFEST, message, "Check the path.") from None
        self._results[self.root.uri] = self.root

    def get_root_items(self) -> list[Any]:
        """Return each document of the root file, or each item where a document is a list."""
        return [
            item
            for document in self.root.documents
            for item in (document if isinstance(document, list) else [document])
        ]

    def load_file(self, uri: str) -> SourceFile:
        """Return the referenced file at the absolute `uri`, or raise `LoadError`."""
        if uri not in self._results:
            try:
                source_file = self._load_uncached(uri)
                self._results[uri] = self._results.setdefault(source_file.uri, source_file)
            except LoadError as error:
                self._results[uri] = str(error)
            except SkillwayError as error:
                self._results[uri] = f"cannot be parsed: {error.message}"
        result = self._results[uri]
        if isinstance(result, str):
            raise LoadError(result)
        return result

    def _load_uncached(self, uri: str) -> SourceFile:
        if self._directory is None:
            if _get_origin(uri) != self._origin:
                raise LoadError("is outside the origin of the root document")
            self._count_file()
            return self._fetch_url(uri)
        parsed_url = urlsplit(uri)
        name = unquote(parsed_url.path, errors="surrogateescape")
        is_local = parsed_url.scheme == "file" and not parsed_url.netloc and "\0" not in name
        # realpath follows symbolic links without opening their targets.
        path = Path(os.path.realpath(name)) if is_local else None
        if path is None or not path.is_relative_to(self._directory):
            raise LoadError("is outside the directory tree of the root document")
        cached = self._results.get(path.as_uri())
        if isinstance(cached, SourceFile):
            return cached
        if not path.is_file():
            raise LoadError("is not a regular file" if path.exists() else "does not exist")
        self._count_file()
        return self._read_file(path)

    def _count_file(self) -> None:
        self._file_count += 1
        if self._file_count > MAX_FILE_COUNT:
            raise LoadError(f"exceeds the limit of {MAX_FILE_COUNT} files in one import")

    def _count_bytes(self, byte_count: int) -> None:
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            raise LoadError(f"exceeds the limit of {MAX_TOTAL_BYTES} bytes in one import")

    def _read_file(self, path: Path) -> SourceFile:
        content = bytearray()
        try:
            with path.open("rb") as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    self._count_bytes(len(chunk))
                    content += chunk
        except OSError as error:
            raise LoadError(f"cannot be read: {error.strerror}") from None
        name = path.relative_to(self._directory) if self._directory else path
        documents = _parse_documents(
            bytes(content), str(name), path.suffix.lower(), is_reference=self._directory is not None
        )
        return SourceFile(path.resolve().as_uri(), documents)

    def _fetch_url(self, url: str) -> SourceFile:
        start_time = time.monotonic()
        try:
            return self._follow_redirects(url, start_time + self._remaining_fetch_seconds)
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise LoadError(f"could not be fetched: {getattr(error, 'reason', error)}") from None
        finally:
            self._remaining_fetch_seconds -= time.monotonic() - start_time

    def _follow_redirects(self, url: str, deadline: float) -> SourceFile:
        """Fetch `url`, following redirects until `deadline`.

        Only the root document, which sets the origin, may redirect to another origin.
        """
        retries = urllib3.Retry(2, respect_retry_after_header=False)
        for _ in range(MAX_REDIRECT_COUNT + 1):
            _check_deadline(deadline)
            has_token = self._token and _get_origin(url) == self._token_origin
            with urllib3.request(
                "GET",
                url,
                headers={"Authorization": f"Bearer {self._token}"} if has_token else None,
                timeout=SOCKET_TIMEOUT_SECONDS,
                retries=retries,
                redirect=False,
                preload_content=False,
            ) as response:
                location = response.get_redirect_location()
                if not location:
                    return self._read_response(response, url, deadline)
            url = urldefrag(urljoin(url, location)).url
            if self._origin and _get_origin(url) != self._origin:
                raise LoadError("redirects outside the origin of the root document")
        raise LoadError(f"redirects more than {MAX_REDIRECT_COUNT} times")

    def _read_response(
        self, response: urllib3.BaseHTTPResponse, url: str, deadline: float
    ) -> SourceFile:
        if response.status != 200:
            raise LoadError(f"could not be fetched: the status is {response.status}")
        content = bytearray()
        while chunk := response.read1(_CHUNK_BYTES):
            self._count_bytes(len(chunk))
            _check_deadline(deadline)
            content += chunk
        path = urlsplit(url).path or "/"
        suffix = Path(path).suffix.lower()
        if "json" in response.headers.get("Content-Type", "") and suffix not in loader.SUFFIXES:
            suffix = ".json"
        documents = _parse_documents(
            bytes(content), path, suffix, is_reference=self._origin is not None
        )
        return SourceFile(url, documents)


def _check_deadline(deadline: float) -> None:
    if time.monotonic() > deadline:
        limit = f"{TOTAL_FETCH_TIMEOUT_SECONDS} s of fetching in one import"
        raise LoadError(f"exceeds the limit of {limit}")


def _get_origin(url: str) -> tuple[object, ...] | None:
    """Return the scheme, host and port of `url`, or None if it is invalid.

    This uses the HTTP client's parser, so that the validated host is the host it connects to.
    """
    try:
        parsed_url = urllib3.util.parse_url(url)
    except urllib3.exceptions.LocationParseError:
        return None
    return (
        parsed_url.scheme,
        parsed_url.host,
        parsed_url.port or _DEFAULT_PORTS.get(parsed_url.scheme or ""),
    )


def _parse_documents(content: bytes, name: str, suffix: str, *, is_reference: bool) -> list[Any]:
    """Return the documents in `content`. `name` identifies the file in error messages.

    A referenced Markdown or text file is one string, as for a `description`.
    """
    try:
        text = content.decode("utf-8-sig")
        if is_reference and suffix in _TEXT_SUFFIXES:
            return [text.replace("\r\n", "\n")]
        if suffix in loader.JSON_SUFFIXES:
            return _parse_json(text, name)
        return [document for document in yaml_codec.parse_documents(text) if document is not None]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{name}:{line}: the file is not UTF-8; save it as UTF-8"
    except yaml_codec.DocumentParseError as error:
        message = f"{name}:{error.line}: {error.cause}"
    raise SkillwayError(Code.INVALID_MANIFEST, message, "Correct the file and try again.")


def _parse_json(text: str, name: str) -> list[Any]:
    """Parse `text` with the manifest file reader, which rejects duplicate keys.

    That reader accepts only a path and splits a top-level array, so `text` is written to a
    temporary file and the array is reassembled.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "source.json")
        path.write_bytes(text.encode())
        try:
            items = [document.value for document in loader.load_documents(path)]
        except SkillwayError as error:
            message = error.message.replace(str(path), name)
            raise SkillwayError(error.code, message, "Correct the file and try again.") from None
    return [items] if text.lstrip().startswith("[") else items
