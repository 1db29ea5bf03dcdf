"""Starts and stops real server processes on free loopback ports."""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from tests.support.binaries import provision_binary

SKILLWAY_COMMAND = (sys.executable, "-m", "skillway_cli")
DEFAULT_TIMEOUT_SECONDS = 30.0
STARTUP_TIMEOUT_SECONDS = 150
COMMAND_TIMEOUT_SECONDS = 170
ADMIN_KEY = "an-admin-key-that-only-tests-use"

_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for[T](condition: Callable[[], T], timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> T:
    """Poll `condition` and return its first truthy result. An `OSError` counts as false."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            result = condition()
            if result:
                return result
        except OSError:
            pass
        if time.monotonic() > deadline:
            raise TimeoutError(f"Condition {condition} was still false after {timeout_seconds} s.")
        time.sleep(0.02)


def find_free_ports(count: int) -> list[int]:
    with ExitStack() as exit_stack:
        listeners = [
            exit_stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


def is_listening(port: int) -> bool:
    """Return True if loopback `port` accepts a connection, and raise `OSError` otherwise."""
    with socket.create_connection(("127.0.0.1", port), timeout=1):
        return True


def fetch_url(
    url: str, body: object = None, key: str = ADMIN_KEY, headers: Mapping[str, str] = {}
) -> tuple[int, Any]:
    """Send a GET, or a POST of `body`, and return the response's status and body.

    The response body is decoded if it is a JSON object, and returned as text otherwise.
    """
    payload = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, payload, {"Authorization": f"Bearer {key}", **headers})
    try:
        response = _opener_without_proxy.open(request, timeout=DEFAULT_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
        return response.status, json.loads(text) if text.startswith("{") else text


def build_environment(overrides: Mapping[str, str]) -> dict[str, str]:
    """Return `os.environ` with `overrides` applied.

    Inherited SKILLWAY_* variables are removed, because they could name a real deployment.
    """
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("SKILLWAY_")
    }
    return inherited | dict(overrides)


def run_cli(
    *arguments: object, cwd: Path | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*SKILLWAY_COMMAND, *map(str, arguments)],
        env=build_environment(variables),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )


class Process:
    def __init__(
        self, command: Sequence[object], variables: Mapping[str, str] = {}, **options: Any
    ) -> None:
        self._command = [str(argument) for argument in command]
        self._options = {
            "env": build_environment(variables),
            "stdin": subprocess.DEVNULL,
            **options,
        }
        self.start()

    def start(self) -> None:
        self.process: subprocess.Popen[bytes] = subprocess.Popen(self._command, **self._options)

    def stop(self, stop_signal: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(stop_signal)
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(DEFAULT_TIMEOUT_SECONDS)
        finally:
            if self.process.stdout:
                self.process.stdout.close()
            self.process.kill()
        return self.process.returncode

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Service(Process):
    """A `skillway registry`, `router` or `executor` process. `start` blocks until it is ready."""

    def __init__(self, *arguments: object, port: int = 0, **variables: str) -> None:
        command = [*SKILLWAY_COMMAND, *arguments, f"--port={port}", "--admin-port=0", "--json"]
        super().__init__(command, variables, stdout=subprocess.PIPE)

    def start(self) -> None:
        super().start()
        stdout = self.process.stdout
        assert stdout is not None
        readable, _, _ = select.select([stdout], [], [], STARTUP_TIMEOUT_SECONDS)
        ready_line = stdout.readline() if readable else b""
        if not ready_line:
            self.stop(signal.SIGKILL)
            raise RuntimeError(
                f"{self._command} exited, or was not ready within {STARTUP_TIMEOUT_SECONDS} s."
            )
        addresses = json.loads(ready_line)
        self.address: str = addresses["address"]
        self.admin_url: str = addresses["admin"]


class Etcd(Process):
    """One etcd member. `peer_ports` lists all members' ports, and `index` selects this member's."""

    def __init__(
        self,
        parent_directory: Path,
        port: int,
        peer_ports: Sequence[int],
        index: int = 0,
        *flags: object,
    ) -> None:
        self.port = port
        self.directory = parent_directory / f"etcd{index}"
        self.url = f"{'https' if '--cert-file' in flags else 'http'}://127.0.0.1:{port}"
        peer_urls = [f"http://127.0.0.1:{peer_port}" for peer_port in peer_ports]
        members = [f"m{peer_index}={url}" for peer_index, url in enumerate(peer_urls)]
        self.identity_flags = [
            f"--name=m{index}",
            f"--data-dir={self.directory}",
            f"--initial-advertise-peer-urls={peer_urls[index]}",
            f"--initial-cluster={','.join(members)}",
        ]
        command = [
            provision_binary("etcd"),
            *self.identity_flags,
            f"--listen-peer-urls={peer_urls[index]}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            "--logger=zap",
            "--log-level=error",
            *flags,
        ]
        super().__init__(command, stderr=subprocess.DEVNULL)

    @classmethod
    def start_single_member(cls, parent_directory: Path, *flags: object) -> Self:
        port, peer_port = find_free_ports(2)
        member = cls(parent_directory, port, [peer_port], 0, *flags)
        wait_for(lambda: is_listening(port))
        return member.wait_until_healthy() if member.url.startswith("http:") else member

    def wait_until_healthy(self) -> Self:
        wait_for(lambda: fetch_url(f"{self.url}/health")[0] == 200)
        return self

    def run_etcdctl(self, *arguments: object) -> str:
        command = [provision_binary("etcdctl"), f"--endpoints={self.url}", *map(str, arguments)]
        return subprocess.check_output(command, text=True, timeout=DEFAULT_TIMEOUT_SECONDS)


class Valkey(Process):
    def __init__(
        self,
        directory: Path,
        *flags: object,
        sentinel_config: Path | None = None,
        tls: bool = False,
    ) -> None:
        binary = provision_binary("valkey-server", "redis-server")
        [self.port] = find_free_ports(1)
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'rediss' if tls else 'redis'}://{self.address}"
        mode_flags = [sentinel_config, "--sentinel"] if sentinel_config else ["--save", ""]
        port_flags = ["--port", 0, "--tls-port", self.port] if tls else ["--port", self.port]
        base_flags = [*mode_flags, "--bind", "127.0.0.1", *port_flags, "--dir", directory]
        super().__init__([binary, *base_flags, *flags], stdout=subprocess.DEVNULL)
        wait_for(lambda: is_listening(self.port))
