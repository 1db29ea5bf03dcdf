"""Reads a routing data set."""

from pathlib import Path

import msgspec

from skillway.manifest.cases import Case
from skillway.manifest.model import Manifest

DOMAINS_DIRECTORY = Path(__file__).parent / "domains"


def list_datasets(directory: Path, split: str) -> list[Path]:
    return sorted(path.parent for path in directory.glob(f"*/{split}.jsonl"))


def read_dataset(directory: Path, split: str) -> tuple[list[Manifest], list[Case]]:
    return (
        msgspec.json.Decoder(Manifest).decode_lines((directory / "skills.jsonl").read_bytes()),
        msgspec.json.Decoder(Case).decode_lines((directory / f"{split}.jsonl").read_bytes()),
    )
