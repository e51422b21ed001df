"""The `jaxvec` command. Each subcommand loads on use, so only those that need JAX import it."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import TextIO

from cyclopts import App, Parameter

from jaxvec.core.errors import JaxvecError, JaxvecWarning
from jaxvec.core.progress import print_to_stderr

_COMMANDS = {
    "demo": ("demo:demo", "Train on built-in text, and show the results."),
    "train": ("train:app", "Train word vectors on a corpus."),
    "encode": ("encode:encode", "Tokenize a corpus once, and save it for training."),
    "cooccur": ("cooccur:cooccur", "Count co-occurrences, and save them for training."),
    "ratios": ("ratios_command:ratios", "Compare two words by their co-occurrence probabilities."),
    "similar": ("query:similar", "List the nearest neighbors of the query words."),
    "analogy": ("query:analogy", "Solve the analogy A : B :: C : ?"),
    "similarity": ("query:similarity", "Print the cosine similarity of two words or phrases."),
    "odd-one-out": ("query:odd_one_out", "Find the word least similar to the others."),
    "predict": ("query:predict", "List the most probable words for a context."),
    "search": ("text_commands:search", "Find the texts nearest to a query."),
    "label": ("text_commands:label", "Predict each text's most probable labels."),
    "test": ("text_commands:test", "Score a classifier on labeled texts."),
    "neighbors": ("neighbors_command:neighbors", "Write every word's neighbors as a table."),
    "recommend": ("item_commands:recommend", "Recommend items for one basket or for many."),
    "evaluate-ranking": ("item_commands:evaluate_ranking", "Score recommendations on held-out sessions."),
    "weat": ("study_commands:weat", "Run the word embedding association test."),
    "changes": ("study_commands:changes", "Find the words whose meaning differs between two corpora."),
    "senses": ("senses:senses", "List a word's senses."),
    "wordnet": ("senses:wordnet", "List a word's synonyms and hypernyms beside its neighbors."),
    "evaluate": ("scores:evaluate", "Score vectors on similarity or analogy sets."),
    "compare": ("scores:compare", "Score several vector sets on the items that all cover."),
    "classify": ("scores:classify", "Score vectors by a classifier of labeled texts."),
    "plot": ("plot:plot", "Plot a 2D projection of words, or a loss curve."),
    "convert": ("convert:convert", "Write vectors in another format."),
    "info": ("info:info", "Describe a model, vectors or counts."),
    "verify": ("verify_command:verify", "Check autodiff against closed forms and finite differences."),
}


def main(arguments: Sequence[str] | None = None) -> None:
    app = App(
        name="jaxvec",
        help="Fast word vectors in JAX, trained on losses that autodiff verifies.",
        help_format="plaintext",
        default_parameter=Parameter(negative=()),
    )
    for index, (name, (target, summary)) in enumerate(_COMMANDS.items()):
        app.command(f"jaxvec.cli.{target}", name=name, help=summary, sort_key=index)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For words that the console's encoding lacks.
    if arguments is None:  # The process ends with the command, so garbage collection would only delay it.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings(action="always", category=JaxvecWarning):
            warnings.showwarning = lambda message, *_: print_to_stderr(f"jaxvec: warning: {message}")
            app(arguments)
    except BrokenPipeError:  # The program that reads the output, such as `head`, has closed the pipe.
        _redirect_to_devnull(sys.stdout)
        sys.exit(1)
    except (JaxvecError, OSError, MemoryError) as error:
        print_to_stderr(f"jaxvec: {str(error) or 'out of memory.'}")
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            os._exit(1)  # `sys.exit` would wait for the other processes.
        sys.exit(1)
    finally:
        try:
            if sys.stderr:
                sys.stderr.flush()
        except OSError:
            _redirect_to_devnull(sys.stderr)


def _redirect_to_devnull(stream: TextIO) -> None:
    """Redirect a broken stream to the null device, or Python would fail when it flushes it at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
