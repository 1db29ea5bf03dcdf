"""Encodes and decodes the records in shared state, which all have a format version."""

import functools
from typing import cast

import msgspec

from skillway.json_numbers import parse_exact
from skillway.messages import Message
from skillway_common.server.database import FORMAT_VERSION, check_format


class Record(msgspec.Struct, kw_only=True):
    """The base of stored records.

    Routers of two releases share records, so no nested type may reject an unknown field.
    """

    format: int = FORMAT_VERSION


def decode_record[R: Record](data: bytes, record_type: type[R]) -> R:
    check_format(msgspec.json.decode(data, type=Record).format, Message("storage.record"))
    return cast(R, _get_decoder(record_type).decode(data))


@functools.cache
def _get_decoder(record_type: type[Record]) -> msgspec.json.Decoder[Record]:
    return msgspec.json.Decoder(record_type, float_hook=parse_exact)
