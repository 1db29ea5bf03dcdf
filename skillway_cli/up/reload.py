"""Serves each edit of the watched modules as a development pre-release, without downtime."""

import asyncio
import importlib.util
import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from skillway.errors import SkillwayError
from skillway.manifest.loader import SUFFIXES
from skillway_cli import output
from skillway_cli.up.subprocesses import run_child_service
from skillway_common.server.tasks import StartTask, reap_process

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.3
PUSH_TIMEOUT_SECONDS = 60


@dataclass
class Reloader:
    modules: Sequence[str]
    options: Sequence[str]
    executor_environment: Mapping[str, str]
    admin_environment: Mapping[str, str]
    start_task: StartTask

    def __post_init__(self) -> None:
        self._directories = {_get_module_directory(module) for module in self.modules}
        self._loaded_mtimes: dict[Path, int] = {}
        self._executor_task: asyncio.Task[None] | None = None

    async def watch_files(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            if self._read_mtimes() != self._loaded_mtimes and not await self.load_modules():
                log.error("The edit was not published. The previous version is still serving.")

    async def load_modules(self) -> bool:
        """Start an executor with the current code, activate it, and drain the previous executor.

        Return whether the new version was published.
        """
        self._loaded_mtimes = self._read_mtimes()
        arguments = [f"--development={time.time_ns() // 10**6}", *self.modules]
        # Python's bytecode cache would miss a second edit within one second.
        no_bytecode_environment = {"PYTHONDONTWRITEBYTECODE": "1"}
        ready_future = asyncio.get_running_loop().create_future()

        async def run_executor() -> None:
            with suppress(SkillwayError):  # The executor has already printed the error.
                async with run_child_service(
                    "executor",
                    [*self.options, *arguments],
                    {**self.executor_environment, **no_bytecode_environment},
                ):
                    ready_future.set_result(None)
                    await asyncio.Event().wait()

        task = self.start_task(run_executor())
        await asyncio.wait([ready_future, task], return_when=asyncio.FIRST_COMPLETED)
        is_published = ready_future.done() and await self._push_modules(
            arguments, no_bytecode_environment
        )
        if is_published:
            previous_task = self._executor_task
            self._executor_task = task
            task = previous_task or task
        if task is not self._executor_task:
            task.cancel()
        return is_published

    async def _push_modules(
        self, arguments: Sequence[str], no_bytecode_environment: Mapping[str, str]
    ) -> bool:
        """Run `skillway push` in a subprocess, because this process cannot reimport a module."""
        command = [sys.executable, "-Pm", "skillway_cli", "push", "--activate", *arguments]
        process = await asyncio.create_subprocess_exec(
            *command, env={**os.environ, **self.admin_environment, **no_bytecode_environment}
        )
        committed_statuses = (0, output.EXIT_ROUTERS_BEHIND, output.EXIT_UNREACHABLE)
        return await reap_process(process, PUSH_TIMEOUT_SECONDS) in committed_statuses

    def _read_mtimes(self) -> dict[Path, int]:
        mtimes = {}
        for file in (file for directory in self._directories for file in directory.iterdir()):
            if file.suffix in (".py", *SUFFIXES):
                with suppress(OSError):  # Editors save by replacing the file.
                    mtimes[file] = file.stat().st_mtime_ns
        return mtimes


def _get_module_directory(module: str) -> Path:
    if module.endswith(".py"):
        return Path(module).resolve().parent
    spec = importlib.util.find_spec(module)
    return Path(spec.origin).parent if spec and spec.origin else Path.cwd()
