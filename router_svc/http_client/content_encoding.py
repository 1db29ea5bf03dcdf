"""Decompresses a response body. aiohttp's own decoder accepts a truncated gzip stream."""

import gzip
import io
import zlib
from compression import zstd

ACCEPT_ENCODING = "gzip, deflate, zstd"
_CHUNK_BYTES = 256 * 1024


class ContentEncodingError(Exception):
    """The body is truncated or corrupt."""


def decompress_body(content: bytes, encoding: str, max_bytes: int) -> bytes:
    """Decompress up to `max_bytes` of `content`. An unknown `encoding` leaves it unchanged."""
    try:
        match encoding.lower():
            case "gzip" | "x-gzip":
                return _decompress_gzip(content, max_bytes)
            case "zstd":
                return zstd.ZstdFile(io.BytesIO(content)).read(max_bytes)
            case "deflate":
                return _decompress_deflate(content, max_bytes)
    except (EOFError, OSError, zlib.error, zstd.ZstdError) as error:
        raise ContentEncodingError from error
    return content


def _decompress_gzip(content: bytes, max_bytes: int) -> bytes:
    """Read each gzip member. As browsers do, ignore trailing bytes after a complete member."""
    stream = gzip.GzipFile(fileobj=io.BytesIO(content))
    output = bytearray()
    try:
        while len(output) < max_bytes and (
            chunk := stream.read1(min(_CHUNK_BYTES, max_bytes - len(output)))
        ):
            output += chunk
    except gzip.BadGzipFile as error:
        if not (output and str(error).startswith("Not a gzipped file")):
            raise
    return bytes(output)


def _decompress_deflate(content: bytes, max_bytes: int) -> bytes:
    has_zlib_header = content[0] & 0x0F == zlib.DEFLATED  # Some servers send a raw stream.
    decompressor = zlib.decompressobj(zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS)
    inflated = decompressor.decompress(content, max_bytes)
    if not decompressor.eof and len(inflated) < max_bytes:
        raise EOFError
    return inflated
