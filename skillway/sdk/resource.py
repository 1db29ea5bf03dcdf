"""Startup and shutdown hooks, for connection pools and other objects that outlive a call."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any


class Resource[T]:
    def __init__(self, hook: Callable[[], AsyncIterator[T] | Iterator[T]]) -> None:
        if not (inspect.isasyncgenfunction(hook) or inspect.isgeneratorfunction(hook)):
            raise TypeError(f"the resource {hook.__name__} must yield its value")
        self.hook: Callable[[], Any] = hook
        self.value_stack: list[T] = []

    @property
    def value(self) -> T:
        if not self.value_stack:
            raise RuntimeError(
                f"The resource {self.hook.__name__} is not open. "
                "Define it in the module that has the skills, or import it there by name."
            )
        return self.value_stack[-1]


def resource[T](hook: Callable[[], AsyncIterator[T] | Iterator[T]]) -> Resource[T]:
    """Run the generator `hook` until its `yield` at startup, and resume it after the last call.

    Skills read the yielded object as `.value`.
    """
    return Resource(hook)


@asynccontextmanager
async def open_resources(
    resources: Iterable[Resource[Any]], overrides: Mapping[Resource[Any], object] | None = None
) -> AsyncIterator[None]:
    """Open each of `resources` once, in order, and close them in reverse order on exit.

    A resource in `overrides` takes the provided value, and its hook does not run.
    """
    stack = AsyncExitStack()
    try:
        for current_resource in dict.fromkeys([*(overrides or ()), *resources]):
            if overrides and current_resource in overrides:
                current_resource.value_stack.append(overrides[current_resource])
            elif inspect.isasyncgenfunction(current_resource.hook):
                current_resource.value_stack.append(
                    await stack.enter_async_context(asynccontextmanager(current_resource.hook)())
                )
            else:
                current_resource.value_stack.append(
                    stack.enter_context(contextmanager(current_resource.hook)())
                )
            stack.callback(current_resource.value_stack.pop)
        yield
    finally:
        # No exception is thrown into the hooks, so the code after an unguarded `yield` runs.
        await stack.aclose()
