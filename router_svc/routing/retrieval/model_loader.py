"""Downloads embedding models, converts them to ONNX, and caches the result on disk."""

import asyncio
import hashlib
import logging
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from router_svc.routing.retrieval.encoder import Encoder
from router_svc.routing.retrieval.onnx_model import (
    GRAPH_FILE,
    POOLING_FILE,
    TOKENIZER_FILE,
    OnnxModel,
)
from skillway.errors import Code, SkillwayError
from skillway.json_codec import compute_digest
from skillway.manifest.model import EMBEDDING_MODELS
from skillway_common.server.tasks import reap_process

log = logging.getLogger(__name__)

GENERAL_MODEL = f"{EMBEDDING_MODELS[0]}@d6cffd338414d6a1c1f5decfad5fec62eebc90d5"
ENGLISH_MODEL = f"{EMBEDDING_MODELS[1]}@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
DOWNLOAD_MEGABYTES = {GENERAL_MODEL: 223, ENGLISH_MODEL: 92}
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
METADATA_TIMEOUT_SECONDS = 20
# Increment this when the graph that `quantize` builds changes.
GRAPH_FORMAT_VERSION = 3


async def load_encoder() -> Encoder | None:
    """Load the default models, or return None if the multilingual model cannot be downloaded.

    Cached models are loaded without network access.
    """
    general_model = await _load_default_model(GENERAL_MODEL)
    if not general_model:
        log.warning("The embedding model is unavailable; sentences are routed by keywords.")
        return None
    return Encoder(general_model, await _load_default_model(ENGLISH_MODEL))


async def load_encoder_from_directory(directory: Path) -> Encoder:
    """Load the model in `directory`, which is in sentence-transformers or ONNX format."""
    try:
        sources = (directory / name for name in (GRAPH_FILE, f"onnx/{GRAPH_FILE}", WEIGHTS_FILE))
        source = next(filter(Path.is_file, sources), None)
        if not source:
            raise FileNotFoundError(
                f"the directory contains neither {GRAPH_FILE} nor {WEIGHTS_FILE}"
            )
        name = await asyncio.to_thread(
            _compute_file_digest, source, directory / TOKENIZER_FILE, directory / POOLING_FILE
        )
        if source.name == WEIGHTS_FILE:
            source = await _get_or_build_model(name, f"{directory}/") / GRAPH_FILE
        return Encoder(await asyncio.to_thread(OnnxModel, name, directory, source))
    # The tokenizer and ONNX Runtime raise no more specific exception type.
    except Exception as error:
        message = f"The model in {directory} cannot be used: {error}".splitlines()[0]
        raise SkillwayError(Code.INVALID_SETTING, message) from None


async def _load_default_model(source: str) -> OnnxModel | None:
    repository, _, revision = source.partition("@")
    name = f"{repository.partition('/')[2]}-{revision[:8]}"
    if not _get_cache_directory(name).exists():
        log.info(
            "Fetching the embedding model %s (%d MB, once)", repository, DOWNLOAD_MEGABYTES[source]
        )
    try:
        directory = await _get_or_build_model(name, source)
    except OSError as error:
        log.warning("%s could not be fetched: %s", repository, error)
        return None
    return await asyncio.to_thread(OnnxModel, directory.name, directory, directory / GRAPH_FILE)


def _get_cache_directory(name: str) -> Path:
    return (
        platformdirs.user_cache_path("skillway")
        / "models"
        / f"{name}-int8-format{GRAPH_FORMAT_VERSION}"
    )


def _compute_file_digest(*paths: Path) -> str:
    file_digests = []
    for path in paths:
        with suppress(FileNotFoundError), path.open("rb") as file:
            file_digests.append(hashlib.file_digest(file, "sha256").digest())
    return compute_digest(b"".join(file_digests))


async def _get_or_build_model(name: str, source: str) -> Path:
    """Return the cache directory of model `name`, and build the model from `source` if absent.

    The build runs in a subprocess, so that the router does not retain its memory.
    """
    directory = _get_cache_directory(name)
    if directory.exists():
        return directory
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-Pm", __name__, source, directory, stdout=asyncio.subprocess.PIPE
    )
    try:
        error_output, _ = await process.communicate()
    finally:
        await reap_process(process, 0)
    if not directory.exists():
        raise OSError(error_output.decode().strip())
    return directory


def _download_model(source: str) -> Path:
    import huggingface_hub

    repository, _, revision = source.partition("@")
    if not huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision):
        # Check connectivity with one request, since an offline download would retry for 30 s.
        url = huggingface_hub.hf_hub_url(repository, WEIGHTS_FILE, revision=revision)
        huggingface_hub.get_hf_file_metadata(url, timeout=METADATA_TIMEOUT_SECONDS)
    for name in (POOLING_FILE, CONFIG_FILE, TOKENIZER_FILE, WEIGHTS_FILE):
        downloaded_path = huggingface_hub.hf_hub_download(repository, name, revision=revision)
    return Path(downloaded_path).parent


def _build_model(source: str, output_directory: Path) -> None:
    from router_svc.routing.retrieval import quantize

    source_directory = _download_model(source) if source in DOWNLOAD_MEGABYTES else Path(source)
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory.parent) as temporary_directory:
        build_directory = Path(temporary_directory, "model")
        (build_directory / POOLING_FILE).parent.mkdir(parents=True)
        for name in (TOKENIZER_FILE, POOLING_FILE):
            if (source_directory / name).exists():
                shutil.copyfile(source_directory / name, build_directory / name)
        quantize.build_graph(
            source_directory / WEIGHTS_FILE,
            source_directory / CONFIG_FILE,
            build_directory / GRAPH_FILE,
        )
        # Another router may have built it concurrently.
        if not output_directory.exists():
            build_directory.rename(output_directory)


if __name__ == "__main__":
    try:
        _build_model(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        print(f"{type(error).__name__}: {error}".splitlines()[0])
