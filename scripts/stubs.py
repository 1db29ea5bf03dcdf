"""Generates the gRPC stubs from proto/, or with --check fails if the committed ones differ."""

import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PLUGINS = Path(sys.executable).parent


def generate_stubs(output_directory: Path) -> None:
    subprocess.run(
        [
            *(sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={ROOT / 'proto'}"),
            f"--plugin={PLUGINS / 'protoc-gen-mypy'}",
            f"--plugin={PLUGINS / 'protoc-gen-mypy_grpc'}",
            *(f"--{generator}_out={output_directory}" for generator in ("python", "grpc_python")),
            *(f"--{generator}_out=quiet:{output_directory}" for generator in ("mypy", "mypy_grpc")),
            *sorted(map(str, (ROOT / "proto").rglob("*.proto"))),
        ],
        check=True,
    )


def read_stubs(root: Path) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for path in root.glob("skillway/*/v1/*_pb2*")}


def check_stubs() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        generate_stubs(Path(temp_directory))
        if read_stubs(Path(temp_directory)) != read_stubs(ROOT):
            sys.exit("The stubs differ from proto/. Run: python scripts/stubs.py")


if __name__ == "__main__":
    if "--check" in sys.argv:
        check_stubs()
    else:
        generate_stubs(ROOT)
