"""Provisions the binaries and tools that tests run, installing each into a cache on first use."""

import asyncio
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

CONDA_PACKAGE_BY_BINARY = {
    "etcd": "etcd",
    "etcdctl": "etcd",
    "valkey-server": "valkey-server",
    "wrk": "wrk",
    "prometheus": "prometheus",
    "kube-apiserver": "kubernetes-server",
    "kubectl": "kubernetes-client",
}
SCHEMATHESIS_VERSION = "4.32.5"
CHDB_VERSION = "26.12.0"
FASTMCP_VERSION = "4.2.12"
CONFORMANCE_VERSION = "0.2.0-alpha.12"
INSTALL_TIMEOUT_SECONDS = 900
CACHE_DIRECTORY = platformdirs.user_cache_path("skillway") / "programs"
COMPLETION_MARKER = "complete"


@contextmanager
def lock_provisioning(name: str) -> Iterator[None]:
    """Hold the file lock `name`, which all test processes share, with the test's timeout paused.

    pytest-timeout uses `ITIMER_REAL`. Pausing that timer keeps the download, and the wait for
    another process's download, out of the time limit of the test that triggered it.
    """
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    remaining_seconds, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        with (CACHE_DIRECTORY / f"{name}.lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            yield
    finally:
        if remaining_seconds:
            signal.setitimer(signal.ITIMER_REAL, remaining_seconds)


def provision_binary(name: str, *alternatives: str) -> str:
    """Return the path of `name` or an alternative on PATH, or else of conda-forge's `name`."""
    for candidate in (name, *alternatives):
        path = shutil.which(candidate)
        if path:
            return path
    return str(_provision_conda_package(CONDA_PACKAGE_BY_BINARY[name]) / "bin" / name)


def provision_npm_package(package: str, version: str) -> tuple[str, Path]:
    """Return the path of Node.js, and the `node_modules` directory that has `package`."""
    node_prefix = _provision_conda_package("nodejs=26")
    prefix = node_prefix / f"{package.rpartition('/')[2]}-{version}"

    def install_package() -> None:
        command = ["npm", "install", "--silent", "--ignore-scripts", f"--prefix={prefix}"]
        variables = os.environ | {"PATH": f"{node_prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(
            [*command, f"{package}@{version}"],
            check=True,
            env=variables,
            timeout=INSTALL_TIMEOUT_SECONDS,
        )

    _install_once(prefix, install_package)
    return str(node_prefix / "bin" / "node"), prefix / "node_modules"


def provision_conformance_suite() -> list[str]:
    """Return the command of the MCP conformance suite."""
    node, modules = provision_npm_package("@modelcontextprotocol/conformance", CONFORMANCE_VERSION)
    return [node, str(modules / ".bin" / "conformance")]


def provision_schemathesis() -> str:
    """Return the path of Schemathesis.

    It has a separate virtual environment, because its jsonschema-rs pin conflicts with Skillway's.
    """
    return str(_provision_venv("schemathesis", SCHEMATHESIS_VERSION) / "schemathesis")


def provision_clickhouse_python() -> str:
    """Return the path of a Python interpreter that can import chdb."""
    return str(_provision_venv("chdb-core", CHDB_VERSION) / "python")


def provision_fastmcp_python() -> str:
    """Return the path of a Python interpreter that can import FastMCP."""
    return str(_provision_venv("fastmcp", FASTMCP_VERSION, "uvloop", "httptools") / "python")


def _install_once(prefix: Path, install: Callable[[], None]) -> None:
    """Call `install` unless a process has already completed the installation in `prefix`."""
    marker = prefix / COMPLETION_MARKER
    if marker.exists():
        return
    with lock_provisioning(prefix.name):
        if not marker.exists():  # The previous holder of the lock may have installed it.
            install()
            marker.touch()


def _provision_conda_package(package: str) -> Path:
    """Return the prefix in which conda-forge's `package` is installed."""
    prefix = CACHE_DIRECTORY / package.replace("=", "-")

    def install_package() -> None:
        # Use a child process, because rattler can crash while the interpreter exits.
        command = [sys.executable, "-P", __file__, package, str(prefix)]
        exit_code = subprocess.run(command, timeout=INSTALL_TIMEOUT_SECONDS).returncode
        if exit_code:
            raise RuntimeError(f"Installing {package} from conda-forge exited with {exit_code}.")

    _install_once(prefix, install_package)
    return prefix


def _provision_venv(package: str, version: str, *extra_packages: str) -> Path:
    """Return the `bin` directory of a virtual environment with `version` of `package`."""
    prefix = CACHE_DIRECTORY / f"{package}-{version}-{sys.implementation.cache_tag}"

    def create_venv() -> None:
        subprocess.run([sys.executable, "-m", "venv", "--clear", prefix], check=True)
        pip_arguments = ["install", "--quiet", f"{package}=={version}", *extra_packages]
        command = [str(prefix / "bin" / "python"), "-m", "pip", *pip_arguments]
        subprocess.run(command, check=True, timeout=INSTALL_TIMEOUT_SECONDS)

    _install_once(prefix, create_venv)
    return prefix / "bin"


async def _install_conda_package(package: str, prefix: Path) -> None:
    import rattler

    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=virtual_packages)
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install_conda_package(sys.argv[1], Path(sys.argv[2])))
    os._exit(0)
