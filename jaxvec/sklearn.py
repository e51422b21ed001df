"""jaxvec as a step of a scikit-learn pipeline."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

import jaxvec
from jaxvec.core.errors import InputError
from jaxvec.model import Model, load_embedder
from jaxvec.settings.groups import Method
from jaxvec.text.documents import iterate_texts
from jaxvec.text.labels import list_cells
from jaxvec.text.tables.table_formats import is_frame


class TextVectorizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turn each text into a vector, with a model that `fit` trains or that is given.

    Args:
        method: Settings such as `jaxvec.Doc2Vec(dim=50)`, with which `fit` trains on its texts. A
            `jaxvec.Classifier` also learns from the labels. The default is skip-gram.
        vectors: A model, word vectors or the path of either, to use without training. With a `method` too,
            training starts from it.
    """

    def __init__(self, method: Method | None = None, vectors: Any = None) -> None:
        self.method = method
        self.vectors = vectors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """List the parameters, for `clone` and for searches.

        Args:
            deep: Whether to include each setting of `method`, under a name such as `method__dim`.

        Returns:
            The parameters by name.
        """
        settings = vars(self.method) if deep and self.method else {}
        return super().get_params(deep) | {f"method__{name}": value for name, value in settings.items()}

    def set_params(self, **params: Any) -> Self:
        """Change parameters. Settings are immutable, so `method__dim=50` replaces `method` by a copy.

        Args:
            **params: New values, under the names that `get_params` gives.

        Returns:
            This vectorizer.
        """
        names = [name for name in params if name.startswith("method__")]
        settings = {name.removeprefix("method__"): params.pop(name) for name in names}
        super().set_params(**params)
        if settings and self.method is None and self.vectors is not None:
            raise InputError(f"{names[0]} needs a method, since `vectors` alone are used without training")
        if settings:
            try:
                self.method = replace(self.method or jaxvec.SkipGram(), **settings)
            except TypeError as error:
                raise InputError(str(error)) from None
        return self

    def fit(self, X: Iterable[Any], y: Any = None) -> Self:
        """Train a model on the texts, or only load `vectors` if they were given without a `method`.

        Args:
            X: The texts, each a string or a list of tokens.
            y: The label or labels of each text. Only a `jaxvec.Classifier` uses them.

        Returns:
            This vectorizer, with the model or the vectors as `model_`.
        """
        if self.vectors is not None and self.method is None:
            is_path = isinstance(self.vectors, str | os.PathLike)
            self.model_ = load_embedder(self.vectors) if is_path else self.vectors
        else:
            texts = _list_documents(X)
            labels = y if isinstance(self.method, jaxvec.Classifier) else None
            # In an Arrow array, no text is interpreted as a path.
            corpus = pa.array(texts) if all(isinstance(text, str) for text in texts) else texts
            self.model_ = jaxvec.train(corpus, self.method, tags=labels, start=self.vectors, quiet=True)
        self._n_features_out = (self.model_.vectors if isinstance(self.model_, Model) else self.model_).dim
        return self

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> np.ndarray:
        """Fit, and then transform the same texts. They are read once, so `X` may be a generator.

        Args:
            X: The texts, each a string or a list of tokens.
            y: The label or labels of each text. Only a `jaxvec.Classifier` uses them.

        Returns:
            An array `[texts, dim]`.
        """
        texts = _list_documents(X)
        return self.fit(texts, y).transform(texts)

    def transform(self, X: Iterable[Any]) -> np.ndarray:
        """Turn each text into a vector, with the fitted model's `embed`.

        Args:
            X: The texts, each a string or a list of tokens.

        Returns:
            An array `[texts, dim]`.
        """
        check_is_fitted(self)
        return self.model_.embed(_list_documents(X))


def _list_documents(texts: Any) -> list[Any]:
    """Return the texts as a list. Like scikit-learn's vectorizers, decode bytes and reject missing texts."""
    if isinstance(texts, np.ndarray) and texts.shape[1:] == (1,):
        raise InputError(f"expected a 1-D sequence of texts, not the shape {texts.shape}. Give X.ravel().")
    if isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Mapping) and not is_frame(texts):
        texts = [text.decode() if isinstance(text, bytes) else text for text in list_cells(texts)]
        for index, text in enumerate(texts):
            if not isinstance(text, Iterable):
                raise InputError(f"text {index} is {text!r}, which is an invalid document. Replace it by ''.")
    return list(iterate_texts(texts))
