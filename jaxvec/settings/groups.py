"""The settings that several methods share. Each is None until it is given or resolved."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from jaxvec.core.errors import InputError
from jaxvec.core.files import StrPath
from jaxvec.settings.config import read_config
from jaxvec.settings.custom_objective import CustomObjective, is_custom_objective
from jaxvec.settings.fields import (
    Auto,
    declare_setting,
    define_settings,
    describe_unknown_setting,
    format_setting_name,
    validate_settings,
)
from jaxvec.text.ngrams import DEFAULT_BUCKET_COUNT
from jaxvec.text.pretrained import PretrainedTokenizer
from jaxvec.text.sources import check_encoding
from jaxvec.text.spelling import INTERNAL_TOKENIZERS, TokenizerName

OptimizerName = Literal["row-adagrad", "sgd", "momentum", "adagrad", "adam"]
ObjectiveName = Literal["negative", "hierarchical", "softmax"]
MAX_HELD_OUT_WORDS = 200_000
MAX_BATCH_SIZE = 1 << 20
WORKER_LIMIT = 64

PhraseScore = Literal["word2vec", "npmi"]

DEFAULT_MEMORY_GB = 1.0  # The default memory budget, in GB.

Weighting = Literal["harmonic", "flat", "ramped"]


def _is_optimizer(value: Any) -> bool:
    """Whether `value` is an optax optimizer, a `RowSparse` or a dict of those. It must not import JAX."""
    if isinstance(value, Mapping):
        return bool(value) and all(map(_is_optimizer, value.values()))
    return callable(getattr(getattr(value, "optimizer", value), "update", None))


def _is_custom_tokenizer(value: Any) -> bool:
    return callable(value) or value in INTERNAL_TOKENIZERS


@define_settings
class Reading:
    """How to read a corpus."""

    name: ClassVar[str]
    # A method's defaults, where they differ from the fields' defaults.
    defaults: ClassVar[dict[str, Any]] = {}

    min_count: Auto[int] = declare_setting("Discard words that occur fewer times.", 5, minimum=1)
    max_vocab: int | None = declare_setting(
        "Keep only the most frequent words. Ties keep the first seen.", minimum=2
    )
    tokenizer: TokenizerName | Callable | None = declare_setting(
        "How to split text: `whitespace`; `words`, which lowercases and splits off punctuation; `kiwi` "
        "or `kiwi-tags` for Korean; or a Hugging Face tokenizer.json. Default: suited to the text.",
        is_custom=_is_custom_tokenizer,
    )
    encoding: Auto[str] = declare_setting("Encoding of the corpus, such as cp949, cp1252 or utf-16.", "utf-8")
    phrases: int | None = declare_setting(
        "Join phrases such as new_york, in this many passes.", minimum=0, maximum=10
    )
    phrase_score: Auto[PhraseScore] = declare_setting(
        "How to score a pair of words.", "word2vec", requires="phrases"
    )
    phrase_threshold: Auto[float] = declare_setting(
        "Join the pairs that score more. Default: 10, or 0.5 for npmi.", minimum=-1, requires="phrases"
    )

    def __new__(cls, *values: Any, **keywords: Any) -> Self:
        """Raise a descriptive `TypeError` for a positional or unknown argument."""
        if values:
            raise TypeError(f"{cls.__name__} takes only keyword arguments. Pass a corpus to jaxvec.train.")
        for name in keywords:
            if message := describe_unknown_setting(cls, name):
                raise TypeError(message)
        return super().__new__(cls)

    @classmethod
    def read_config(cls, path: StrPath) -> dict[str, Any]:
        """Read settings from a TOML file, and check them.

        Args:
            path: The file. A key may be spelled as the flag or as the keyword, as in `min-count` or
                `min_count`.

        Returns:
            The settings as a dict of keywords for this class.
        """
        return read_config(cls, path)

    def __post_init__(self) -> None:
        tokenizer: Any = self.tokenizer
        if hasattr(tokenizer, "encode_batch"):  # A `tokenizers.Tokenizer`.
            object.__setattr__(self, "tokenizer", PretrainedTokenizer(tokenizer.to_str()))
        elif isinstance(tokenizer, str | Path) and str(tokenizer).endswith(".json"):
            object.__setattr__(self, "tokenizer", PretrainedTokenizer.from_file(tokenizer))
        validate_settings(self)
        if self.encoding is not None:
            check_encoding(self.encoding)
        if self.phrase_score == "npmi" and (self.phrase_threshold or 0) >= 1:
            raise InputError(f"NPMI is at most 1, so {format_setting_name('phrase_threshold')} must be less")
        if self.phrase_score != "npmi" and (self.phrase_threshold or 0) < 0:
            raise InputError(
                f"{format_setting_name('phrase_threshold')} must be at least 0, unless the score is npmi"
            )


@define_settings
class Counting(Reading):
    """How to count co-occurrences. The defaults are Stanford GloVe's."""

    name = "cooccur"

    window: Auto[int] = declare_setting("Maximum distance between a word and its context.", 15, 1, 1000)
    weighting: Auto[Weighting] = declare_setting(
        "A pair at distance d counts 1 / d, 1, or window + 1 - d.", "harmonic"
    )
    one_sided: Auto[bool] = declare_setting("Count only the words that follow a word.", False)
    memory: Auto[float] = declare_setting(
        "GB for counts; the rest spill to disk. It changes only the rounding.",
        DEFAULT_MEMORY_GB,
        0.001,
        10**6,
    )


@define_settings
class Method(Reading):
    """The settings of any method that produces word vectors."""

    tagged: ClassVar[bool] = False  # Whether it learns from the tag or the labels of each line.

    dim: Auto[int] = declare_setting("Dimension of each vector.", 100, minimum=1)
    seed: Auto[int] = declare_setting("Seed of every random draw.", 0, minimum=0)


@define_settings
class FactorizationSettings(Method):
    """The settings of a method that reduces a matrix of counts by SVD."""

    power: Auto[float] = declare_setting(
        "Scale each dimension by its singular value to this power.", 1.0, 0, 1
    )


@define_settings
class GradientSettings(Method):
    """The settings of a method that takes gradient steps."""

    epochs: Auto[int] = declare_setting("Passes over the data. Default: more for a small corpus.", minimum=1)
    optimizer: OptimizerName | Any = declare_setting(
        "The update rule.", "row-adagrad", is_custom=_is_optimizer
    )
    learning_rate: Auto[float] = declare_setting(
        "Initial rate, which decays to zero. Default: suited to the other settings.", minimum=1e-12
    )
    batch_size: Auto[int] = declare_setting(
        "Words or cells in a step. Default: suited to the corpus; larger learns less.",
        minimum=1,
        maximum=MAX_BATCH_SIZE,
    )
    workers: Auto[int] = declare_setting(
        "CPU cores or devices to train on. Default: all that help.", None, 1, WORKER_LIMIT
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if _is_optimizer(self.optimizer) and self.learning_rate is not None:
            raise InputError("an optax optimizer defines its learning rate, so leave learning_rate unset")


@define_settings
class Prediction(GradientSettings):
    """The settings of a method that predicts words from a hidden vector."""

    pairwise: ClassVar[bool] = False  # Whether the loss is a sum over pairs of words, as skip-gram's is.

    objective: Auto[ObjectiveName | Callable | CustomObjective] = declare_setting(
        "Negative sampling, hierarchical softmax, or the full softmax, which is slow.",
        "negative",
        is_custom=is_custom_objective,
    )
    window: Auto[int] = declare_setting(
        "Maximum distance between a word and its context. Default: suited to the corpus.", None, 1, 1000
    )
    negatives: Auto[int] = declare_setting(
        "Noise words for each prediction, in negative sampling.", 5, 1, 1000
    )
    shared_negatives: Auto[int] = declare_setting(
        "Noise words that several predictions share. Default: 16, or more for a wide window.", None, 1, 10_000
    )
    noise_exponent: Auto[float] = declare_setting(
        "Draw noise words by their count to this power.", 0.75, -4, 4
    )
    penalty: Callable | None = declare_setting(
        "Given the words, a function of one input row and its id.", is_custom=callable
    )


@define_settings
class Windowed(Prediction):
    """The settings of a method that predicts a word from both sides of it."""

    subsample: Auto[float] = declare_setting(
        "Subsample words more frequent than this; 0 keeps all. Default: suited to the corpus.", None, 0, 1
    )
    window_kind: Literal["fixed", "whole"] | None = declare_setting(
        "`fixed` always reaches --window, and `whole` takes a line as a set. Default: a random radius."
    )


@define_settings
class WithSubwords(GradientSettings):
    """The settings of a method that can build a word from its character n-grams."""

    ngrams: tuple[int, int] | None = declare_setting(
        "MIN MAX: build words from their n-grams of these lengths, as fastText does with 3 6.", None, 1, 32
    )
    jamo: Auto[bool] = declare_setting(
        "Take the n-grams over the letters of Hangul, not its syllables.", False, requires="ngrams"
    )
    buckets: Auto[int] = declare_setting(
        "Number of n-gram hash buckets. Only those in use get a row.",
        DEFAULT_BUCKET_COUNT,
        1,
        2**31 - 1,
        requires="ngrams",
    )

    def __post_init__(self) -> None:
        if self.jamo is True and self.ngrams is None:
            object.__setattr__(self, "ngrams", (3, 6))
        super().__post_init__()
        if self.ngrams and self.ngrams[0] > self.ngrams[1]:
            raise InputError(
                f"{format_setting_name('ngrams')} takes the shorter length first, not {self.ngrams}"
            )


@define_settings
class WithRepeats(GradientSettings):
    """The settings of a method that can ignore the consecutive repeats of a word."""

    repeats: Literal["keep", "collapse"] | None = declare_setting(
        "Whether consecutive repeats of an item count once. Default: collapse them if they are frequent."
    )


@define_settings
class Word2Vec(WithRepeats, WithSubwords, Windowed):
    """The settings that skip-gram and CBOW share."""


@define_settings
class LanguageModel(Prediction):
    """The settings of a method that predicts each word from those before it."""

    defaults: ClassVar = {"objective": "hierarchical", "epochs": 5}

    window: Auto[int] = declare_setting("Previous words from which to predict the next.", 4, 1, 1000)
    held_out: Auto[float] = declare_setting(
        f"Fraction of the text, up to {MAX_HELD_OUT_WORDS:,} words, that is only scored.", 0.02, 0, 0.5
    )
