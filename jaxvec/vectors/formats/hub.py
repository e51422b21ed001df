"""Read a transformer's token table or a model2vec model, from a directory or the Hugging Face hub."""

import json
import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.text.pretrained import PretrainedTokenizer, import_huggingface_library
from jaxvec.vectors.word_vectors import Pooling, WordVectors

HUB_PREFIX = "hf:"
# The table's name in model2vec and sentence-transformers.
_STATIC_TABLE_NAMES = "embeddings", "embedding.weight"
# sentence-transformers stores each module's files in a subdirectory.
_DIRECTORY_PREFIXES = "", "0_StaticEmbedding/"
_FLOAT_DTYPES = "F64", "F32", "F16", "BF16"
_MODEL2VEC_MAX_LENGTH = 512
_TOKEN_TABLE = re.compile(r"(.*\.)?(word_embeddings|wte|embed_tokens|tok_embeddings|embed_in|shared)\.weight")


def is_hub_model(path: StrPath) -> bool:
    """Whether `path` is a directory with a `tokenizer.json`, or names a model on the hub.

    Such a name is `hf:gpt2`, or `openai-community/gpt2` if there is no directory `openai-community`.
    """
    if not isinstance(path, str | os.PathLike):
        return False
    if Path(path).exists():
        return any(Path(path, prefix + "tokenizer.json").is_file() for prefix in _DIRECTORY_PREFIXES)
    name = isinstance(path, str) and re.fullmatch(r"([\w-]+)/[\w-]+(\.\d[\w-]*)*", path)
    return str(path).startswith(HUB_PREFIX) or bool(name and not Path(name[1]).exists())


def load_vectors(path: StrPath) -> WordVectors:
    import ml_dtypes  # noqa: F401 (It registers bfloat16 with NumPy.)

    locate_file = _create_file_locator(path)
    prefix = next(
        (candidate for candidate in _DIRECTORY_PREFIXES if locate_file(f"{candidate}tokenizer.json")), ""
    )
    tokenizer_path = locate_file(f"{prefix}tokenizer.json")
    shards = _read_json(locate_file("model.safetensors.index.json")).get("weight_map", {})
    weights_path = locate_file(
        next(
            (file for name, file in shards.items() if _TOKEN_TABLE.fullmatch(name)),
            f"{prefix}model.safetensors",
        )
    )
    if not tokenizer_path or not weights_path:
        raise InputError(f"{path} needs a tokenizer.json and weights in safetensors, and lacks one of them")
    tokenizer = PretrainedTokenizer.from_file(tokenizer_path)
    try:
        with safe_open(weights_path, "numpy") as file:
            tensor_names = sorted(file.keys(), key=len)
            name = next(
                (
                    name
                    for name in tensor_names
                    if name in _STATIC_TABLE_NAMES or _TOKEN_TABLE.fullmatch(name)
                ),
                None,
            )
            if name is None:
                raise InputError(
                    f"{path} has no table of tokens among {', '.join(tensor_names[:5])} and the rest"
                )
            dtype = file.get_slice(name).get_dtype()
            # model2vec's int8 has one scale for the whole table, and it pools the integers unscaled.
            if dtype not in _FLOAT_DTYPES and not (dtype == "I8" and name in _STATIC_TABLE_NAMES):
                raise InputError(
                    f"{path}: the table {name} is quantized as {dtype}, which jaxvec cannot decode. Give the "
                    "model in float32, float16 or bfloat16."
                )
            table = file.get_tensor(name).astype(np.float32, copy=False)
            table = table[file.get_tensor("mapping")] if "mapping" in tensor_names else table
            table = table * file.get_tensor("weights")[:, None] if "weights" in tensor_names else table
    except SafetensorError as error:
        raise InputError(f"cannot read {weights_path}: {error}") from None
    row_count = min(len(table), len(tokenizer.names))  # A table may have padding rows.
    pooling = _read_pooling(locate_file, tokenizer) if name in _STATIC_TABLE_NAMES else Pooling()
    return WordVectors(
        tokenizer.names[:row_count],
        table[:row_count],
        tokenizer,
        weighted=name in _STATIC_TABLE_NAMES,
        pooling=pooling,
    )


def _read_pooling(locate_file: Callable[[str], Path | None], tokenizer: PretrainedTokenizer) -> Pooling:
    """Read how model2vec pools a text or, if its `config.json` is absent, how sentence-transformers does."""
    if config_path := locate_file("config.json"):
        config = _read_json(config_path)
        max_length = config.get("max_length", _MODEL2VEC_MAX_LENGTH)
        max_characters = max_length and max_length * tokenizer.compute_median_token_length()
        return Pooling(bool(config.get("normalize")), max_length, max_characters)
    modules = _read_json(locate_file("modules.json"))
    normalize = not modules or any(module["type"].endswith("Normalize") for module in modules)
    return Pooling(normalize, (json.loads(tokenizer.description).get("truncation") or {}).get("max_length"))


def _read_json(path: Path | None) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig")) if path else {}
    except ValueError as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _create_file_locator(path: StrPath) -> Callable[[str], Path | None]:
    """Return a function that maps a file name to its local path, or to None if the model lacks it."""
    if Path(path).is_dir():
        return lambda name: Path(path, name) if Path(path, name).is_file() else None
    hub = import_huggingface_library("huggingface_hub")
    model = str(path).removeprefix(HUB_PREFIX)

    @cache
    def download_file(name: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(model, name))
        except Exception as error:  # The hub's errors and its HTTP client's share no narrower base class.
            is_absent = isinstance(error, hub.errors.RemoteEntryNotFoundError)
            # Offline, a file that the model lacks is indistinguishable from one that was never downloaded.
            if is_absent or not name.endswith(("tokenizer.json", ".safetensors")):
                return None
            raise InputError(
                f"{path} is not a file or directory, and the Hugging Face hub returned no {name}: {error}"
            ) from None

    return download_file
