"""`jaxvec demo`."""

import tempfile
from pathlib import Path

from jaxvec.cli.output import print_table
from jaxvec.cli.verify_command import print_checks
from jaxvec.evaluation.figures import plot
from jaxvec.pipeline import train
from jaxvec.settings.method_settings import SkipGram
from jaxvec.text.docstrings import docstring_paragraphs
from jaxvec.verify.loss_checks import verify_losses

_QUERY_WORDS = ["file", "integer", "matrix", "socket", "mean", "error", "gaussian", "gpu"]


def demo() -> int:
    print(
        "Training skip-gram on the docstrings of Python's standard library, NumPy, SciPy and JAX.", flush=True
    )
    model = train(docstring_paragraphs(), SkipGram(dim=64, epochs=10, subsample=3e-4))
    path = Path(tempfile.mkdtemp(prefix="jaxvec-"), "demo.safetensors")
    model.save(path)
    known_words = [word for word in _QUERY_WORDS if word in model.vectors]
    plot(model.vectors, known_words, path.with_suffix(".png"), neighbours=6, projection="tsne")
    print()
    print_table(
        ["word", "nearest words"],
        [
            (word, ", ".join(neighbor for neighbor, _ in model.vectors.most_similar(word, topn=6)))
            for word in known_words
        ],
    )
    print(flush=True)
    exit_status = print_checks(verify_losses())
    print(f"\nA plot of those words is in {path.with_suffix('.png')}")
    print(f"Query this model:\n  jaxvec similar {path} thread")
    print("Or train on your own text:")
    print("  jaxvec train skipgram CORPUS.txt --tokenizer words -o model.safetensors")
    return exit_status
