"""jaxvec's equivalents of gensim's names, for error messages in scripts ported from gensim."""

from typing import NoReturn

GENSIM_SETTING_EQUIVALENTS = {
    "vector_size": "dim",
    "size": "dim",
    "negative": "negatives",
    "sample": "subsample",
    "alpha": "learning_rate, or preferably its default",
    "ns_exponent": "noise_exponent",
    "max_final_vocab": "max_vocab",
    "iter": "epochs",
    "hs": "objective",
    "sg": "the method skipgram (SkipGram) or cbow (CBOW)",
    "min_n": "ngrams",
    "max_n": "ngrams",
    "bucket": "buckets",
}
_ATTRIBUTES = {
    "wv": "model.vectors",
    "train": "jaxvec.train(corpus, start=model)",
    "predict_output_word": "model.predict(words, relative=True)",
    "index_to_key": "vectors.words",
    "key_to_index": "vectors.index(word), or `word in vectors`",
    "get_index": "vectors.index(word)",
    "vectors": "vectors.matrix",
    "vector_size": "vectors.dim",
    "get_vector": "vectors[word]",
    "get_vecattr": "model.counts[model.vectors.index(word)]",
    "get_mean_vector": "jaxvec.mean_vectors(vectors, [words])[0]",
    "n_similarity": "vectors.similarity(words, other_words)",
    "similar_by_word": "vectors.most_similar(word)",
    "similar_by_vector": "vectors.most_similar(vector)",
    "distance": "1 - vectors.similarity(first, second)",
    "distances": "1 - vectors.similarities(word)",
    "evaluate_word_pairs": "jaxvec.evaluate(vectors, path)",
    "evaluate_word_analogies": "jaxvec.evaluate(vectors, path)",
    "save": "jaxvec.save(vectors, path)",
    "save_word2vec_format": 'jaxvec.save(vectors, path, "word2vec"), or "word2vec-binary"',
}


def raise_missing_attribute(self: object, name: str) -> NoReturn:
    """A `__getattr__` that always raises, and gives jaxvec's equivalent if the name is gensim's."""
    hint = f". In jaxvec, write {_ATTRIBUTES[name]}" if name in _ATTRIBUTES else ""
    raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}{hint}")
