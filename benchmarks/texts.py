"""Vectors and labels for whole texts, compared with gensim, fastText and TF-IDF. Times include compilation.

Each function yields a table's columns, and then its rows.
"""

from functools import partial
from itertools import compress

import fasttext
import gensim
import numpy as np
from harness import CORE_COUNT, time_call
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import jaxvec
from jaxvec.core.progress import ignore_report
from jaxvec.evaluation.labelled_files import get_single_labels, read_labelled_texts

QUERY_COUNT = 2000


def documents(context):
    """Train on the first half of each text, and measure how often its second half retrieves it."""
    yield {"Texts": "", "Vectors": "", "Training, s": ".1f", "Embedding, s": ".2f", "Found": ".3f"}
    corpora = {"English paragraphs": ("short", 40), "Korean articles": ("korean", 100)}
    for name in filter(context.is_selected, corpora):
        yield from _label_first_row(name, _compare_document_vectors(context, *corpora[name]))


def _label_first_row(name, rows):
    return (("" if index else name, *row) for index, row in enumerate(rows))


def _compare_document_vectors(context, corpus, min_length):
    lines = context.prepare_corpus(corpus).read_text("utf-8").splitlines()
    documents = [words for line in lines if len(words := line.split()) >= min_length]
    texts = [" ".join(words[: len(words) // 2]) for words in documents]
    queries = [" ".join(words[len(words) // 2 :]) for words in documents[:QUERY_COUNT]]
    (path := context.temporary_directory / "documents.txt").write_text("\n".join(texts), "utf-8")

    def compute_score(embed, text_vectors):
        rows, seconds = time_call(embed, queries)
        cosines = normalize(rows) @ normalize(text_vectors).T
        return seconds, np.mean(np.ravel(cosines.argmax(axis=1)) == np.arange(QUERY_COUNT))

    tfidf, seconds = time_call(TfidfVectorizer(analyzer=str.split, sublinear_tf=True).fit, texts)
    yield "TF-IDF", seconds, *compute_score(tfidf.transform, tfidf.transform(texts))
    model, seconds = time_call(jaxvec.train, path, jaxvec.SkipGram(), quiet=True)
    yield "Skip-gram, pooled", seconds, *compute_score(model.embed, model.embed(texts))
    common_settings = {"window": 5, "min_count": 5, "epochs": 10}
    for architecture in "dbow", "dm":
        settings = jaxvec.Doc2Vec(architecture=architecture, subsample=1e-3, **common_settings)
        model, seconds = time_call(jaxvec.train, path, settings, quiet=True)
        yield f"Doc2Vec, `{architecture}`", seconds, *compute_score(model.embed, model.documents.matrix)
        peer_settings = {"dm": int(architecture == "dm"), "workers": CORE_COUNT, **common_settings}
        peer, seconds = time_call(gensim.models.Doc2Vec, corpus_file=str(path), **peer_settings)
        yield (
            f"gensim's Doc2Vec, `{architecture}`",
            seconds,
            *compute_score(partial(_infer_with_gensim, peer), peer.dv.vectors),
        )


def _infer_with_gensim(model, texts):
    return np.array([model.infer_vector(text.split()) for text in texts])


def labels(context):
    """Train classifiers with jaxvec's defaults. The times include saving the model."""
    yield {
        "Texts": "",
        "Classifier": "",
        "Training, s": ".1f",
        "Predicting, s": ".2f",
        "MB": ",.0f",
        "Accuracy": ".3f",
    }
    # Each job has its loader, fastText's epochs, and the lengths of its character n-grams.
    jobs = {
        "Korean reviews": (_load_reviews, 25, None),
        "The same, with character n-grams": (_load_reviews, 25, (2, 4)),
        "300,000 passages, 2 labels": (partial(_load_passages, label_count=2), 5, None),
        "300,000 passages, 20 labels": (partial(_load_passages, label_count=20), 5, None),
    }
    for name in filter(context.is_selected, jobs):
        load, peer_epochs, ngrams = jobs[name]
        yield from _label_first_row(name, _compare_classifiers(context, *load(context), peer_epochs, ngrams))


def _load_reviews(context):
    """Return the Korean reviews' (label, text) pairs: four fifths for training, and the rest."""
    path = context.data / "korean/nsmc-sentiment.tsv.xz"
    labelled = read_labelled_texts(path, "utf-8", None, None, None, ignore_report)
    tokens = jaxvec.tokenize(jaxvec.WordVectors([], np.zeros((0, 1)), "words"), labelled.texts)
    examples = list(zip(map(str, get_single_labels(path, labelled)), map(" ".join, tokens), strict=True))
    is_test = np.random.default_rng(0).random(len(examples)) < 0.2
    return list(compress(examples, ~is_test)), list(compress(examples, is_test))


def _load_passages(context, label_count):
    """Cut the English corpus into passages of up to 40 words. A label is a contiguous part of the corpus."""
    lines = [line.split() for line in context.prepare_corpus("english").read_text("utf-8").splitlines()]
    examples = [
        (str(index * label_count // len(lines)), " ".join(words[start : start + 40]))
        for index, words in enumerate(lines)
        for start in range(0, len(words) - 19, 40)
    ]
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    return shuffled[:300_000], shuffled[300_000:320_000]


def _compare_classifiers(context, training, test, peer_epochs, ngrams):
    path, output = context.temporary_directory / "labels.txt", context.temporary_directory / "classifier"
    path.write_text("".join(f"__label__{label} {text}\n" for label, text in training), "utf-8")
    true_labels, texts = zip(*test, strict=True)

    def compute_scores(predict):
        predicted_labels, seconds = time_call(predict, list(texts))
        megabytes = output.stat().st_size / 1e6
        output.unlink()
        return seconds, megabytes, np.mean(np.array(predicted_labels, str) == true_labels)

    model, seconds = time_call(
        jaxvec.train, path, jaxvec.Classifier(ngrams=ngrams), output=output, quiet=True
    )
    yield "jaxvec", seconds, *compute_scores(model.classify)
    peer_settings = dict(zip(["minn", "maxn"], ngrams or (0, 0), strict=True))
    peer_settings |= {"wordNgrams": 2, "lr": 0.5, "epoch": peer_epochs, "thread": CORE_COUNT, "verbose": 0}
    peer, seconds = time_call(fasttext.train_supervised, str(path), **peer_settings)
    seconds += time_call(peer.save_model, str(output))[1]
    yield (
        "fastText",
        seconds,
        *compute_scores(
            lambda texts: [label.removeprefix("__label__") for (label,) in peer.predict(texts)[0]]
        ),
    )
