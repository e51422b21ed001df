"""Each method's settings. `jaxvec.methods.registry` maps each class to its code.

The two are separate so that a command can check its flags and read the corpus while JAX is still loading.
"""

from collections.abc import Callable
from typing import ClassVar, Literal

from jaxvec.core.errors import InputError
from jaxvec.settings.fields import Auto, declare_setting, define_settings, format_setting_name
from jaxvec.settings.groups import (
    Counting,
    FactorizationSettings,
    LanguageModel,
    Windowed,
    WithRepeats,
    WithSubwords,
    Word2Vec,
)
from jaxvec.text.ngrams import DEFAULT_BUCKET_COUNT


@define_settings
class SkipGram(Word2Vec):
    """Skip-gram (Mikolov et al. 2013): each word predicts the words around it."""

    name = "skipgram"
    pairwise = True


@define_settings
class CBOW(Word2Vec):
    """Continuous bag of words (Mikolov et al. 2013): the words around each word predict it."""

    name = "cbow"


@define_settings
class GloVe(WithRepeats, Counting):
    """GloVe (Pennington et al. 2014): dot products fit the logarithms of co-occurrence counts."""

    name = "glove"

    x_max: Auto[float] = declare_setting(
        "Counts from this up have full weight. Default: 100, or less for a small corpus of prose.",
        None,
        1e-30,
        1e30,
    )
    alpha: Auto[float] = declare_setting(
        "A smaller count has the weight (count / x-max) ** alpha.", 0.75, 0, 4
    )
    objective: Callable | None = declare_setting(
        "The loss of one cell, with the first five arguments of `losses.glove`.", is_custom=callable
    )
    penalty: Callable | None = declare_setting(
        "Given the words, a function of one word's vector and its id.", is_custom=callable
    )


@define_settings
class Doc2Vec(Windowed):
    """Doc2Vec (Le and Mikolov 2014): a vector for each document or tag predicts its words."""

    name = "doc2vec"
    tagged = True
    defaults: ClassVar = {"epochs": 10}

    architecture: Auto[Literal["dbow", "dm"]] = declare_setting(
        "In `dbow` the document predicts each word alone, and in `dm` together with the word's window.",
        "dbow",
    )
    train_words: Auto[bool] = declare_setting(
        "With dbow, train skip-gram too, for better word vectors.", False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train_words and self.architecture == "dm":
            raise InputError(f"dm always trains the words, so omit {format_setting_name('train_words')}")
        if self.objective == "hierarchical" and self.architecture != "dm" and not self.train_words:
            raise InputError(
                f"a tree has no row for each word, so with dbow it needs {format_setting_name('train_words')}"
            )

    @property
    def pairwise(self) -> bool:  # type: ignore[override]
        return self.architecture != "dm"


@define_settings
class Classifier(WithSubwords):
    """A text classifier (Joulin et al. 2016): the mean of a text's words and n-grams predicts its labels."""

    name = "classifier"
    tagged = True
    defaults: ClassVar = {"min_count": 1}

    dim: Auto[int] = declare_setting(
        "Dimension of each vector. Default: 100, or less for many texts with few labels.", minimum=1
    )
    word_ngrams: Auto[int] = declare_setting("Also use runs of up to this many words.", 2, 1, 10)
    buckets: Auto[int] = declare_setting(
        "Number of n-gram hash buckets. Only those in use get a row.", DEFAULT_BUCKET_COUNT, 1, 2**31 - 1
    )
    label_separator: str | None = declare_setting(
        "Split each cell into several labels at this string. With '', a cell is always one label."
    )


@define_settings
class NNLM(LanguageModel):
    """NNLM (Bengio et al. 2003): a tanh layer on the previous words predicts the next."""

    name = "nnlm"

    hidden: Auto[int] = declare_setting("Units in the tanh layer.", 127, minimum=1)


@define_settings
class HLBL(LanguageModel):
    """HLBL (Mnih and Hinton 2008): a weighted sum of the previous words predicts the next, down a tree."""

    name = "hlbl"


@define_settings
class RNN(LanguageModel):
    """The RNN language model (Mikolov et al. 2010): a state that each word updates predicts the next."""

    name = "rnn"

    window: Auto[int] = declare_setting(
        "Previous words that the state has seen, and up to 15 more.", 4, 1, 1000
    )


@define_settings
class PPMI(FactorizationSettings, Counting):
    """PPMI and SVD (Levy, Goldberg and Dagan 2015): how far co-occurrence exceeds independence."""

    name = "ppmi"
    defaults: ClassVar = {"window": 5, "weighting": "ramped", "power": 0.5}

    smoothing: Auto[float] = declare_setting("Raise context counts to this power in P(context).", 0.75, 0, 1)
    shift: Auto[float] = declare_setting(
        "Subtract its logarithm from the PMI, as that many negatives would.", 1.0, 1
    )


@define_settings
class LSA(FactorizationSettings):
    """LSA (Deerwester et al. 1990): an SVD of each word's counts in each line of the corpus."""

    name = "lsa"

    document_length: int | None = declare_setting("Split lines into documents of this many words.", minimum=2)


@define_settings
class HAL(FactorizationSettings, Counting):
    """HAL (Lund and Burgess 1996): a word's left context counts, concatenated with its right ones."""

    name = "hal"
    defaults: ClassVar = {"window": 10, "weighting": "ramped", "one_sided": True}

    columns: Auto[int] = declare_setting(
        "How many of the columns of highest variance to keep.", 14_000, minimum=2
    )


@define_settings
class COALS(FactorizationSettings, Counting):
    """COALS (Rohde, Gonnerman and Plaut 2006): correlations with the most frequent words, reduced by SVD."""

    name = "coals"
    defaults: ClassVar = {"window": 4, "weighting": "ramped", "power": 0.0}

    columns: Auto[int] = declare_setting(
        "How many of the most frequent words serve as contexts.", 14_000, minimum=2
    )


@define_settings
class Hellinger(FactorizationSettings, Counting):
    """Hellinger PCA (Lebret and Collobert 2014): PCA of the roots of each word's context probabilities."""

    name = "hellinger"
    defaults: ClassVar = {"window": 5, "weighting": "flat", "power": 0.0}

    columns: Auto[int] = declare_setting(
        "How many of the most frequent words serve as contexts.", 10_000, minimum=2
    )
