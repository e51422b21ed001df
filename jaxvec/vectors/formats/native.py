"""jaxvec's native file format, which docs/files.md specifies."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from jaxvec.core.errors import InputError
from jaxvec.core.files import OutputFormat, StrPath, write_atomically
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.text.phrases import Phrases
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.text.spelling import get_tokenizer_name, infer_key_tokenizer, normalize
from jaxvec.vectors.subwords import SUBWORD_TABLE_NAMES, Subwords
from jaxvec.vectors.word_vectors import Pooling, WordVectors

# A file declares the lowest version that can hold it, so that older releases open it if they can.
_FLOAT32_VERSION = 2
_QUANTIZED_VERSION = 3
FORMAT_VERSION = 4  # Only a model with `CONTEXT_WORDS` needs it.
CONTEXT_WORDS = "context_words"
Dtype = Literal["float32", "float16", "int8"]
_ROWS_PER_BLOCK = 1 << 13

Table = Literal["inputs", "outputs", "sum"]
IMPORTED = "imported"  # The header's `method` for vectors that were saved without their model.


def load_vectors(
    path: StrPath, limit: int | None, only: set[str] | None, table: Table | None, memory_mapped: bool
) -> WordVectors:
    """Read a model's word vectors, without its other tables.

    With `memory_mapped`, the vectors stay in the file, unless they must be summed, filtered or converted
    to float32.
    """
    with _open_model(path) as (file, header, words):
        table_names = set(file.keys())
        if table == "outputs" and CONTEXT_WORDS in table_names:
            words = json.loads(file.get_tensor(CONTEXT_WORDS).tobytes())
            header["tokenizer"] = infer_key_tokenizer(words)
        names = resolve_vector_tables(header, table_names, table)
        if header["format_version"] == _QUANTIZED_VERSION:
            return _load_quantized_vectors(file, header, words, limit, only)
        tables = [_memory_map_table(path, name, len(words))[:limit] for name in names]
        words = words[:limit]
        matrix = tables[0]
        if only is not None:
            rows = _find_selected_rows(words, only, header)
            words = [words[row] for row in rows]
            matrix = reduce(np.add, (mapped_table[rows] for mapped_table in tables))
        elif len(tables) > 1 or not memory_mapped:
            matrix = np.full(matrix.shape, -0.0, np.float32)  # Adding to -0.0 keeps even a zero's sign.
            for name, start in product(names, range(0, len(words), _ROWS_PER_BLOCK)):
                # Remapping the file for each block keeps few of its pages in memory.
                block = slice(start, start + _ROWS_PER_BLOCK)
                matrix[block] += _memory_map_table(path, name, 0)[:limit][block]
        subwords = None
        if names == ["inputs"] and header["settings"].get("ngrams"):
            buckets = file.get_tensor(SUBWORD_TABLE_NAMES[0])
            ngram_table = _memory_map_table(path, SUBWORD_TABLE_NAMES[1], len(buckets))
            arrays = buckets, ngram_table if memory_mapped else np.array(ngram_table)
            subwords = Subwords.from_settings(
                header["settings"], dict(zip(SUBWORD_TABLE_NAMES, arrays, strict=True))
            )
        return WordVectors(
            words,
            matrix,
            header["tokenizer"],
            _read_phrases(file),
            subwords,
            **get_pooling_options(header["settings"]),
        )


def _load_quantized_vectors(
    file: Any, header: dict[str, Any], words: list[str], limit: int | None, only: set[str] | None
) -> WordVectors:
    """Read vectors that were saved as float16 or int8. They become float32 in memory."""
    tables = _read_tables(file)
    words = words[:limit]
    rows = list(range(len(words))) if only is None else _find_selected_rows(words, only, header)
    arguments = header["tokenizer"], _read_phrases(file), Subwords.from_settings(header["settings"], tables)
    options = get_pooling_options(header["settings"])
    return WordVectors([words[row] for row in rows], tables["inputs"][rows], *arguments, **options)


def _find_selected_rows(words: list[str], only: set[str], header: dict[str, Any]) -> list[int]:
    spellings = only | {normalize(word, header["tokenizer"]) for word in only}
    return [row for row, word in enumerate(words) if normalize(word) in spellings]


def get_pooling_options(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords of `WordVectors` that configure `embed`."""
    return {"weighted": settings.get("weighted", False), "pooling": Pooling(**settings.get("pooling", {}))}


def _read_tables(file: Any) -> dict[str, np.ndarray]:
    tables = {
        name: file.get_tensor(name) for name in sorted({*file.keys()} - {"words", "phrases", "tokenizer"})
    }
    for name in [name for name, table in tables.items() if table.dtype in (np.int8, np.float16)]:
        tables[name] = tables[name].astype(np.float32) * tables.pop(f"{name}_scales")
    return tables


def quantize_table(table: np.ndarray, dtype: Dtype, axis: int | None = 1) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `table` to float16 or int8, and return it with the scale factors that dequantize it.

    Each row has its own scale, or with `axis=None` the whole table shares one.
    """
    max_value = np.float32(127 if dtype == "int8" else 1)
    scales = np.abs(table).max(axis=axis, keepdims=True, initial=1e-30) / max_value
    return (np.rint(table / scales) if dtype == "int8" else table / scales).astype(dtype), scales


def serialize_tokenizer(tokenizer: Any) -> dict[str, np.ndarray]:
    return (
        {"tokenizer": encode_json_array(tokenizer.description)}
        if isinstance(tokenizer, PretrainedTokenizer)
        else {}
    )


def resolve_vector_tables(
    header: dict[str, Any], table_names: Iterable[str], table: Table | None
) -> list[str]:
    """Return the names of the tables whose sum is the vectors that `table` selects."""
    if table is None:
        return header["vector_tables"]
    if table not in get_args(Table):
        raise InputError(f"the table must be inputs, outputs or sum, not {table!r}")
    has_node_rows = not get_objective_spec(header["settings"]).has_word_rows
    has_other_outputs = has_node_rows or "held_out" in header["settings"] or header["method"] == "classifier"
    if table != "inputs" and ("outputs" not in table_names or has_other_outputs):
        model_type = header["settings"].get("objective") or header["method"]
        raise InputError(
            f"this model ({model_type}) has no output vector for each word. Use the table `inputs`."
        )
    if table == "sum" and "context_counts" in table_names:
        raise InputError("this model's words and contexts are two vocabularies, so its tables have no sum")
    return ["inputs", "outputs"] if table == "sum" else [table]


def is_safetensors(head: bytes) -> bool:
    return head[4:10] == b'\0\0\0\0{"'


def has_model_signature(head: bytes) -> bool:
    return is_safetensors(head) and b'"jaxvec"' in head


def is_model(path: StrPath) -> bool:
    """Whether the file has a model's signature, even if it is truncated."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return has_model_signature(file.read(1 << 12))


def _is_replaceable_model(path: Path) -> bool:
    """Whether a file is a saved model. A damaged `.safetensors` file is, but another tool's is not."""
    with path.open("rb") as file:
        return is_model(path) or (path.suffix == ".safetensors" and not is_safetensors(file.read(10)))


MODEL_FORMAT = OutputFormat("a model", (".safetensors",), _is_replaceable_model)


def is_trained(path: StrPath) -> bool:
    """Whether the file is a trained model, of any format version, rather than only converted vectors."""
    with suppress(SafetensorError, KeyError, TypeError, ValueError):  # A damaged file counts as untrained.
        if is_model(path):
            with safe_open(path, "numpy") as file:
                return json.loads(file.metadata()["jaxvec"])["method"] != IMPORTED
    return False


def read_header(path: StrPath) -> dict[str, Any]:
    with _open_model(path) as (_, header, _):
        return header


def read_model_file(path: StrPath) -> tuple[dict[str, Any], list[str], Phrases, dict[str, np.ndarray]]:
    """Return a file's header, words, phrases and arrays."""
    with _open_model(path) as (file, header, words):
        return header, words, _read_phrases(file), _read_tables(file)


def write_model_file(
    path: StrPath, header: dict[str, Any], words: list[str], phrases: Phrases, arrays: dict[str, np.ndarray]
) -> None:
    for name, array in arrays.items():
        if array.size and not np.isfinite([array.min(), array.max()]).all():
            raise InputError(f"not saving {path}: the table {name!r} holds NaN or infinity")
    # The words are a tensor because safetensors caps its header, and the header is one key because
    # safetensors writes several in a random order.
    tensors = arrays | {
        name: encode_json_array(value)
        for name, value in {"words": words, "phrases": phrases.passes}.items()
        if value or name == "words"
    }
    version = FORMAT_VERSION if CONTEXT_WORDS in arrays else _FLOAT32_VERSION
    write_arrays(
        path, tensors, {"jaxvec": json.dumps({"format_version": version, **header}, allow_nan=False)}
    )


def encode_json_array(value: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(value, ensure_ascii=False).encode(), np.uint8)


def write_arrays(path: StrPath, arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """Write a safetensors file atomically.

    The arrays are made contiguous first, because the library corrupts non-contiguous arrays.
    """
    with write_atomically(path) as temporary_path:
        try:
            save_file(
                {name: np.require(array, requirements="C") for name, array in arrays.items()},
                temporary_path,
                metadata,
            )
        except SafetensorError as error:
            raise OSError(str(error)) from None


def write_vectors(path: StrPath, words: list[str], vectors: WordVectors, dtype: Dtype) -> None:
    """Save vectors as a model with no output rows and no training history. `words` replaces their words."""
    settings: dict[str, Any] = {}
    arrays: dict[str, np.ndarray] = {
        "counts": np.zeros(len(words), np.int64 if dtype == "float32" else np.uint8),
        "inputs": vectors.matrix,
    }
    if vectors.subwords:
        settings = vectors.subwords.ngrams.settings()
        arrays = arrays | vectors.subwords.tables()
    settings |= {"weighted": True} if vectors.weighted else {}
    settings |= {"pooling": vectors.pooling._asdict()} if vectors.pooling != Pooling() else {}
    for name in [name for name in ("inputs", "ngrams") if name in arrays and dtype != "float32"]:
        arrays[name], arrays[f"{name}_scales"] = quantize_table(arrays[name], dtype)
    arrays |= serialize_tokenizer(vectors.tokenizer)
    header: dict[str, Any] = {
        "method": IMPORTED,
        "tokenizer": get_tokenizer_name(vectors.tokenizer),
        "settings": settings,
    }
    history = {"vector_tables": ["inputs"], "corpus_words": 0, "losses": [], "loss_unit": ""}
    header |= {} if dtype == "float32" else {"format_version": _QUANTIZED_VERSION}
    write_model_file(path, header | history, words, vectors.phrases, arrays)


def _read_phrases(file: Any) -> Phrases:
    return Phrases(json.loads(file.get_tensor("phrases").tobytes()) if "phrases" in set(file.keys()) else [])


def _memory_map_table(path: StrPath, name: str, min_row_count: int) -> np.ndarray:
    """Memory-map a table of a file that safetensors has checked. Writes to the array never reach the file."""
    with Path(path).open("rb") as file:
        header_size = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(header_size))[name]
        if entry["dtype"] != "F32" or len(entry["shape"]) != 2 or entry["shape"][0] < min_row_count:
            raise TypeError(f"{name} is not a float32 row for each word")
        return np.memmap(file, "<f4", "c", 8 + header_size + entry["data_offsets"][0], tuple(entry["shape"]))


@contextmanager
def _open_model(path: StrPath) -> Iterator[tuple[Any, dict[str, Any], list[str]]]:
    if not Path(path).is_file():
        raise InputError(
            f"{path} is a directory, not a model" if Path(path).is_dir() else f"no such file: {path}"
        )
    try:
        with safe_open(path, "numpy") as file:
            header = {"held_out": {}, "plan": {}, "curve": [], "columns": {}} | json.loads(
                file.metadata()["jaxvec"]
            )
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['format_version']}, and this jaxvec reads up to "
                    f"{FORMAT_VERSION}. Upgrade jaxvec."
                )
            words = json.loads(file.get_tensor("words").tobytes())
            if not isinstance(words, list) or set(map(type, words)) - {str}:
                raise TypeError("its words are not a list of strings")
            if "tokenizer" in set(file.keys()):
                header["tokenizer"] = PretrainedTokenizer(json.loads(file.get_tensor("tokenizer").tobytes()))
            yield file, header, words
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a jaxvec model, or is damaged ({error}). Give a file that `jaxvec train` wrote."
        ) from None
