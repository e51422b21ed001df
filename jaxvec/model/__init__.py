"""The trained model: its tables, inference methods and serialization."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxvec.core import gensim_names
from jaxvec.core.errors import InputError, check_count
from jaxvec.core.files import StrPath, check_output
from jaxvec.model.output_layer import OutputLayer, apply_softmax, create_output_layer
from jaxvec.prediction.objective_specs import get_objective_spec
from jaxvec.text.phrases import Phrases
from jaxvec.text.spelling import Tokenizer, get_tokenizer_name, infer_key_tokenizer
from jaxvec.vectors.formats import fasttext, native
from jaxvec.vectors.formats.reading import load
from jaxvec.vectors.similarity import find_top_k
from jaxvec.vectors.subwords import Subwords
from jaxvec.vectors.word_vectors import Neighbors, WordVectors

if TYPE_CHECKING:
    from jaxvec.text.bag_of_words import Texts


CUSTOM_PARTS = "custom_parts"
"""The key in `Model.settings` that lists the replaced parts of the task that made the model."""


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, with its tables, settings and loss history. `train` and `load_model` return one.

    Most uses need only its word vectors, which are `model.vectors`.

    Attributes:
        words: The vocabulary, in order of the tables' rows.
        counts: `[words]`, each word's count in the corpus, or 0 if that is not known.
        tables: The trained arrays by name, such as `inputs` and `outputs`, each `[words, dim]` in skip-gram.
        method: The name of the training method, such as `skipgram` or `glove`.
        tokenizer: How the training text was split, as a tokenizer's name or a function.
        settings: The settings that training used, with all automatic values resolved.
        vector_tables: The names of the tables whose sum is the word vectors.
        corpus_words: The number of tokens in the corpus, rare words included.
        losses: Each epoch's mean loss, or None for an epoch that sampled nothing to predict. It is empty for
            a method without epochs.
        loss_unit: The unit in which the losses are measured.
        phrases: The pairs of words that were joined into one token.
        held_out: A language model's scores on text held out from training. They are its `perplexity`, that
            of a `unigram` model, and the number of `words` scored. It is empty for other models.
        plan: How training divided the data among workers and rounds. It is empty if no steps were taken.
        tags: The tags of a Doc2Vec model's documents as strings, or a classifier's labels. The labels have
            the type that they had in training, and numbers are in numeric order.
        curve: The mean loss in each twentieth of each epoch, or None where nothing was predicted.
        columns: The `text` and `tags` columns of the table that the model was trained on, if there was one.
            They are the defaults for any later table.
        context_words: For a model of `Pairs`, the contexts, in order of the rows of `outputs`.
    """

    words: list[str] = field(repr=False)
    counts: np.ndarray = field(repr=False)
    tables: dict[str, np.ndarray] = field(repr=False)
    method: str
    tokenizer: Tokenizer
    settings: dict[str, Any]
    vector_tables: list[str]
    corpus_words: int
    losses: list[float | None]
    loss_unit: str
    phrases: Phrases = field(default_factory=Phrases)
    held_out: dict[str, float] = field(default_factory=dict)
    plan: dict[str, Any] = field(default_factory=dict)
    tags: list[Any] = field(default_factory=list, repr=False)
    curve: list[float | None] = field(default_factory=list, repr=False)
    columns: dict[str, str | int] = field(default_factory=dict)
    context_words: list[str] = field(default_factory=list, repr=False)

    @cached_property
    def vectors(self) -> WordVectors:
        """The word vectors, for queries such as `most_similar`. They are the sum of the `vector_tables`."""
        return self.vectors_from(None)

    def vectors_from(self, table: native.Table | None) -> WordVectors:
        """Get word vectors from the specified table.

        Args:
            table: `inputs`, `outputs` or their `sum`, or None for the same as `vectors`. Not every model has
                an output vector for each word.

        Returns:
            The vectors. Only those from `inputs` can build unseen words from their n-grams.
        """
        if table == "outputs" and self.context_words and get_objective_spec(self.settings).has_word_rows:
            return WordVectors(
                self.context_words, self.tables["outputs"], infer_key_tokenizer(self.context_words)
            )
        names = native.resolve_vector_tables(self.header(), self.tables, table)
        matrix = reduce(np.add, (self.tables[name] for name in names))
        subwords = Subwords.from_settings(self.settings, self.tables) if names == ["inputs"] else None
        return WordVectors(
            self.words,
            matrix,
            self.tokenizer,
            self.phrases,
            subwords,
            **native.get_pooling_options(self.settings),
        )

    @cached_property
    def contexts(self) -> WordVectors:
        """The vectors of the predicted words. A model of `Pairs` has a separate vocabulary for them."""
        return self.vectors_from("outputs")

    @cached_property
    def documents(self) -> WordVectors:
        """A Doc2Vec model's vector for each tag. Lines that had no tags are keyed by their numbers from 0."""
        if "documents" not in self.tables:
            raise InputError(
                f"a {self.method} model has no document vectors. Use model.embed(texts), or train Doc2Vec."
            )
        return WordVectors(self.tags, self.tables["documents"], infer_key_tokenizer(self.tags))

    def embed(self, texts: "Texts") -> np.ndarray:
        """Compute a vector for each text.

        A Doc2Vec model infers it by gradient steps, a classifier averages the text's features, and any other
        model pools its words as `WordVectors.embed` does.

        Args:
            texts: Strings, which are split as the training text was, lists of tokens, or a data frame.

        Returns:
            `[texts, dim]`. A text with no known word causes a warning, and gets zeros unless the model is a
            classifier.
        """
        texts = self._select_texts(texts)
        if "documents" in self.tables:
            from jaxvec.model.inference import infer_document_vectors  # It imports JAX.

            check_not_custom(self)
            return infer_document_vectors(self, texts)
        if "line_end" in self.tables:
            from jaxvec.model.classification import embed_texts  # It imports SciPy.

            return embed_texts(self, texts)
        return self.vectors.embed(texts)

    def classify(self, texts: "Texts") -> list[Any]:
        """Label texts with a classifier. `probabilities` gives its confidence.

        Args:
            texts: Strings, which are split as the training text was, lists of tokens, or a data frame.

        Returns:
            The most probable label of each text, of the type that it had in training.
        """
        blocks = self._iterate_probabilities(texts)
        return [self.tags[index] for block in blocks for index in block.argmax(axis=1).tolist()]

    def probabilities(self, texts: "Texts") -> np.ndarray:
        """Compute a classifier's probability of each label for each text.

        Args:
            texts: Strings, which are split as the training text was, lists of tokens, or a data frame.

        Returns:
            `[texts, labels]`, with the labels in the order of `tags`. If the classifier was trained on texts
            with several labels, each label is scored independently, so a row need not sum to 1.
        """
        blocks = self._iterate_probabilities(texts)
        return np.concatenate(list(blocks))

    def _iterate_probabilities(self, texts: "Texts") -> Iterator[np.ndarray]:
        from jaxvec.model.classification import iterate_probabilities  # It imports SciPy.

        return iterate_probabilities(self, self._select_texts(texts))

    def _select_texts(self, texts: "Texts") -> "Texts":
        from jaxvec.text.documents import Reader, iterate_texts  # Queries do not need Arrow.

        return iterate_texts(texts, Reader(default_columns=self.columns))

    def predict(
        self,
        context: str | Iterable[str],
        topn: int = 10,
        relative: bool = False,
        exclude_input: bool = False,
    ) -> Neighbors:
        """Predict the words most likely to occur near a context, with a skip-gram, CBOW or GloVe model.

        Args:
            context: A word or several words. The mean of their input vectors is scored.
            topn: The number of words to return.
            relative: Whether to divide each word's probability by its noise probability, which favors
                words that are specific to the context over frequent ones. With negative sampling,
                this is what gensim gives.
            exclude_input: Whether to exclude the words of `context` from the results, as in a recommender.

        Returns:
            Pairs of a word and its probability, in descending order.
        """
        context = (
            list(context) if isinstance(context, Iterable) and not isinstance(context, str) else [context]
        )
        rows = self._inputs[context]
        if not len(rows):
            raise InputError("predicting needs at least one word")
        self._check_predicts_from_rows()
        lexicon = self._output_layer.lexicon
        excluded_rows = {lexicon.find(word) for word in context if exclude_input}
        check_count("the number of results", topn)
        predictions = self.likeliest(rows.mean(axis=0), topn + len(excluded_rows), relative)
        return [
            (word, probability)
            for word, probability in predictions
            if lexicon.index(word) not in excluded_rows
        ][:topn]

    def recommend(
        self,
        queries: Iterable[Any],
        topn: int = 10,
        among: Iterable[Any] | None = None,
        exclude: Iterable[Iterable[Any]] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rank the items most likely to occur with each of many queries. See `predict` for the models.

        Args:
            queries: Each is an item or a list of items, such as a basket. Its own items are not recommended,
                and its unknown items are ignored. `Sessions` gives a query for each session.
            topn: The number of items to return for each query.
            among: If given, only these items are candidates.
            exclude: For each query, further items to exclude. Unknown items here and in `among` are ignored.

        Returns:
            The items' rows in `words`, or in `context_words` for a model of pairs, and their scores. Each is
            `[queries, topn]`, in descending order. A score is the mean of the probabilities that the query's
            items give. A row of -1 and a score of NaN mark a query with no known item, or a rank with no
            candidate.
        """
        from jaxvec.model.recommendation import recommend  # It imports SciPy.

        self._check_predicts_from_rows()
        return recommend(self, self._output_layer, self._inputs, queries, topn, among, exclude)

    def _check_predicts_from_rows(self) -> None:
        # A model with tags or held-out text computes its hidden vector from more than the input rows.
        if "outputs" not in self.tables or self.tags or "held_out" in self.settings:
            raise InputError(
                f"predicting needs a skip-gram, CBOW or GloVe model, not {self.method}. For a language "
                "model, use jaxvec.next_words."
            )

    def likeliest(self, hidden: np.ndarray, topn: int, relative: bool = False) -> Neighbors:
        """Find the words that the model's output layer scores highest for a hidden vector.

        Args:
            hidden: `[dim]`, a vector as wide as the rows of the table `outputs`.
            topn: The number of words to return.
            relative: Whether to divide each word's probability by its noise probability, as in `predict`.

        Returns:
            Pairs of a word and its probability, in descending order. The probabilities sum to 1 over the
            whole vocabulary.
        """
        check_count("the number of results", topn)
        layer = self._output_layer
        logits = layer.compute_scores(np.asarray(hidden)[None]) + layer.offsets
        (probabilities,) = apply_softmax(logits - layer.log_noise if relative else logits)
        return [
            (layer.lexicon.label(row), float(probabilities[row]))
            for row in find_top_k(probabilities, topn).tolist()
        ]

    @cached_property
    def _output_layer(self) -> OutputLayer:
        check_not_custom(self)
        return create_output_layer(self, self._inputs)

    @cached_property
    def _inputs(self) -> WordVectors:
        return self.vectors_from("inputs")

    if not TYPE_CHECKING:
        __getattr__ = gensim_names.raise_missing_attribute

    def header(self) -> dict[str, Any]:
        """Return the fields that are saved as JSON metadata, such as `method`, `settings` and `losses`."""
        header = {name: getattr(self, name) for name in _HEADER_FIELDS if name != "columns" or self.columns}
        return header | {"tokenizer": get_tokenizer_name(self.tokenizer)}

    def save(self, path: StrPath) -> None:
        """Write the full model as one safetensors file, which `load_model` and `load` both read.

        Args:
            path: The file to write. An existing file must be a model, and is unchanged if
                saving fails.
        """
        check_output(path, native.MODEL_FORMAT)
        json_arrays = {"tags": native.encode_json_array(self.tags)} if self.tags else {}
        if self.context_words:
            json_arrays[native.CONTEXT_WORDS] = native.encode_json_array(self.context_words)
        json_arrays |= native.serialize_tokenizer(self.tokenizer)
        native.write_model_file(
            path,
            self.header(),
            self.words,
            self.phrases,
            {"counts": self.counts, **json_arrays, **self.tables},
        )


_HEADER_FIELDS = [
    item.name
    for item in fields(Model)
    if item.name not in ("words", "counts", "tables", "phrases", "tags", "context_words")
]


def record_custom_parts(model: Model, parts: Iterable[str]) -> Model:
    all_parts = sorted({*model.settings.get(CUSTOM_PARTS, []), *parts})
    return replace(model, settings=model.settings | {CUSTOM_PARTS: all_parts}) if all_parts else model


def check_not_custom(model: Model, allowed_parts: Iterable[str] = ()) -> None:
    """Raise `InputError` if `model` was trained with custom functions, which it does not store."""
    if parts := sorted(set(model.settings.get(CUSTOM_PARTS, [])) - {"vectors", *allowed_parts}):
        raise InputError(
            f"this model came from a task with a custom {' and '.join(parts)}, so the formulas of "
            f"{model.method} do not apply to its tables. Score or predict with the task's functions."
        )


def describe_held_out(scores: dict[str, float]) -> str:
    template = "perplexity {perplexity:,.1f} on {words:,} words, against {unigram:,.1f} for a unigram model"
    return template.format(**scores)


def load_model(path: StrPath) -> Model:
    """Read a full model. If only its word vectors are needed, `load` reads less.

    Args:
        path: A file that `Model.save` or `jaxvec train` wrote, or a fastText classifier's `.bin` file.

    Returns:
        The model, with all its tables, its settings and its loss history.
    """
    if Path(path).is_file() and (model_fields := fasttext.load_classifier(path)):
        return Model(**model_fields)
    header, words, phrases, tables = native.read_model_file(path)
    try:
        header_values = {name: header[name] for name in _HEADER_FIELDS}
        for name in tables.keys() & {"tags", native.CONTEXT_WORDS}:
            header_values[name] = json.loads(tables.pop(name).tobytes())
        return Model(words, tables.pop("counts"), tables, phrases=phrases, **header_values)
    except KeyError as error:
        raise InputError(f"{path} is damaged: it has no {error}") from None


def load_embedder(path: StrPath) -> Model | WordVectors:
    """Load a model file as a `Model`, whose `embed` depends on the method, and other files as vectors."""
    return load_model(path) if native.is_model(path) or fasttext.is_classifier(path) else load(path)
