"""Write a model2vec directory, which sentence-transformers also loads. Both reproduce `embed`."""

import json
from typing import Any

import numpy as np

from jaxvec.core.errors import InputError, warn
from jaxvec.core.files import StrPath, create_directory, write_atomically
from jaxvec.text.lexicon import map_words_to_first_rows
from jaxvec.text.pretrained import PretrainedTokenizer, import_huggingface_library
from jaxvec.text.spelling import IDS, get_tokenizer_name
from jaxvec.text.tokens import PUNCTUATION
from jaxvec.vectors.formats import native
from jaxvec.vectors.formats.destinations import MODEL2VEC_FILES
from jaxvec.vectors.pooling import apply_rank_weights
from jaxvec.vectors.word_vectors import WordVectors

_UNKNOWN_TOKEN = "[unknown word]"  # It contains a space, so it cannot collide with a token.


def write_vectors(path: StrPath, names: list[str], vectors: WordVectors, dtype: native.Dtype) -> None:
    """Save the rows under `names`, each scaled by its weight. A text's vector is their normalized mean."""
    tokenizer_json, words = _export_tokenizer(names, vectors)
    if vectors.subwords or vectors.phrases:
        warn("model2vec has no subwords or phrases, so it skips unseen words and does not join phrases.")
    row_by_word = map_words_to_first_rows(names)
    rows = np.array([row_by_word.get(word, -1) for word in words])
    table = apply_rank_weights(vectors, vectors.matrix, np.arange(len(vectors)))[rows] * (rows >= 0)[:, None]
    normalize = vectors.pooling.normalize or dtype != "float32"
    if dtype != "float32":  # The whole table has one scale, and normalizing cancels it.
        table, _ = native.quantize_table(table, dtype, axis=None)
    config = {"model_type": "model2vec", "architectures": ["StaticModel"], "normalize": normalize}
    config |= {"max_length": vectors.pooling.max_length}  # Without this key, model2vec truncates at 512.
    config |= {"hidden_dim": vectors.dim, "embedding_dtype": dtype}
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": module_path,
            "type": f"sentence_transformers.models.{module_type}",
        }
        for index, (module_path, module_type) in enumerate(
            [(".", "StaticEmbedding"), ("1_Normalize", "Normalize")]
        )
    ]
    directory = create_directory(path)
    native.write_arrays(directory / MODEL2VEC_FILES[0], {"embeddings": table}, {})
    for name, text in zip(
        MODEL2VEC_FILES[1:],
        [tokenizer_json, json.dumps(config), json.dumps(modules if normalize else modules[:1])],
        strict=True,
    ):
        with write_atomically(directory / name) as temporary_path:
            temporary_path.write_text(text, "utf-8")


def _export_tokenizer(names: list[str], vectors: WordVectors) -> tuple[str, list[str]]:
    """Return a tokenizer.json string equivalent to `vectors.tokenizer`, and its tokens by id."""
    if isinstance(vectors.tokenizer, PretrainedTokenizer):
        pretrained = import_huggingface_library("tokenizers").Tokenizer.from_str(
            vectors.tokenizer.description
        )
        pretrained.no_padding()
        pretrained.no_truncation()
        if vectors.pooling.max_length:
            pretrained.enable_truncation(vectors.pooling.max_length)
        return pretrained.to_str(), vectors.tokenizer.names
    if vectors.tokenizer not in ("whitespace", "words", IDS):
        raise InputError(
            f"model2vec cannot split text as the tokenizer `{get_tokenizer_name(vectors.tokenizer)}` does"
        )
    library: Any = import_huggingface_library("tokenizers")
    words = [*names, _UNKNOWN_TOKEN]
    normalizers = library.normalizers
    pre_tokenizers = library.pre_tokenizers
    tokenizer = library.Tokenizer(
        library.models.WordLevel({w: n for n, w in enumerate(words)}, _UNKNOWN_TOKEN)
    )
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if vectors.tokenizer == "words":
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.NFC(), normalizers.Replace("İ", "i"), normalizers.Lowercase(), normalizers.NFC()]
        )
        punctuation_splitter = pre_tokenizers.Split(library.Regex(PUNCTUATION), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), punctuation_splitter]
        )
    return tokenizer.to_str(), words
