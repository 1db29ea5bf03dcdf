"""Groups items into batches, so that no message or transaction exceeds its limits."""

from collections.abc import Callable, Iterable, Iterator

# Well below gRPC's 4 MiB for a message, and etcd's 1.5 MiB for a transaction.
MAX_BATCH_BYTES = 1024 * 1024


def split_into_batches[T](
    items: Iterable[T],
    get_size: Callable[[T], int],
    max_items: int | None = None,
    max_bytes: int = MAX_BATCH_BYTES,
) -> Iterator[list[T]]:
    """Yield `items` in batches of at most `max_items` items and `max_bytes` bytes.

    An item larger than `max_bytes` forms a batch of its own.
    """
    batch: list[T] = []
    batch_bytes = 0
    for item in items:
        item_bytes = get_size(item)
        if batch and (batch_bytes + item_bytes > max_bytes or len(batch) == max_items):
            yield batch
            batch = []
            batch_bytes = 0
        batch.append(item)
        batch_bytes += item_bytes
    if batch:
        yield batch
