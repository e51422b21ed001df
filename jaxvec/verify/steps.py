"""Check the training step, on a batch from the production sampler, against the closed forms."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from typing import Any, get_args

import jax
import numpy as np
from jax import Array

from jaxvec.core.limits import count_usable_cores
from jaxvec.core.types import Tables
from jaxvec.functional import build, starting_tables
from jaxvec.gradient_check.checks import run_check
from jaxvec.gradient_check.report import GradientCheck
from jaxvec.settings.fields import fill_defaults
from jaxvec.settings.groups import GradientSettings
from jaxvec.settings.method_settings import CBOW, HLBL, NNLM, RNN, Classifier, Doc2Vec, GloVe, SkipGram
from jaxvec.text.tables.columns import Pairs, Texts
from jaxvec.verify.reference import compute_reference_gradients
from jaxvec.verify.sgd import LINE_LENGTHS, create_text, get_first_batch, take_sgd_step, use_float64_on_cpu
from jaxvec.verify.subword_checks import Location, check_subword_update

_OBJECTIVES = "softmax", "negative", "hierarchical"


def verify_steps(seed: int, language_models: bool) -> dict[tuple[str, str], GradientCheck]:
    common_settings: dict[str, Any] = {
        "dim": 3,
        "window": 3,
        "min_count": 1,
        "epochs": 1,
        "workers": 1,
        "seed": seed,
    }
    common_settings["batch_size"] = 1024  # The whole text fits in one batch.
    factories: dict[str, Callable[..., GradientSettings]] = {}
    for factory in (SkipGram, CBOW):
        factories[f"{factory.name} step"] = partial(factory, subsample=0)
        factories[f"{factory.name} subword step"] = partial(factory, subsample=0, ngrams=(2, 2))
    factories["doc2vec dm step"] = partial(Doc2Vec, subsample=0, architecture="dm")
    factories["doc2vec dbow and words step"] = partial(Doc2Vec, subsample=0, train_words=True)
    if language_models:
        factories["nnlm step"] = partial(NNLM, held_out=0, hidden=4)
        factories |= {f"{factory.name} step": partial(factory, held_out=0) for factory in (HLBL, RNN)}
    methods = {
        (name, objective): factory(objective=objective, negatives=2, shared_negatives=4, **common_settings)
        for name, factory in factories.items()
        for objective in _OBJECTIVES
    }
    methods["doc2vec dbow step", "negative"] = Doc2Vec(
        subsample=0, negatives=2, shared_negatives=4, **common_settings
    )
    methods["classifier step", "softmax"] = Classifier(dim=3, buckets=5, batch_size=512, workers=1, seed=seed)
    methods["glove step", "least squares"] = GloVe(x_max=10, **common_settings)
    with ThreadPoolExecutor(count_usable_cores()) as pool:  # Compilation dominates the run time.
        checks = {name: pool.submit(check_step, method) for name, method in methods.items()}
        for objective in _OBJECTIVES:
            method: GradientSettings = fill_defaults(
                SkipGram(window=1), **vars(methods["skipgram step", objective])
            )
            checks["skipgram pairs step", objective] = pool.submit(check_step, method, as_pairs=True)
        for factory, location in product((SkipGram, CBOW), get_args(Location)):
            # Seven dimensions have two principal directions.
            method = factory(
                subsample=0, ngrams=(2, 2), negatives=2, shared_negatives=4, **common_settings | {"dim": 7}
            )
            name = f"{factory.name} periodic subword update on the {location}", "negative"
            checks[name] = pool.submit(check_subword_update, method, location)
        return {name: check.result() for name, check in checks.items()}


def check_step(method: GradientSettings, as_pairs: bool = False) -> GradientCheck:
    """Check one method's step. The update of plain SGD is used as the autodiff gradient."""
    rng = np.random.default_rng(method.seed)
    text = create_text(rng)
    with use_float64_on_cpu():
        if as_pairs:
            task = build(
                Pairs(
                    [
                        (line[index], f"after {line[index + 1]}")
                        for line in text
                        for index in range(len(line) - 1)
                    ]
                ),
                method,
            )
        else:
            task = build(Texts(text, tags=list(LINE_LENGTHS)) if method.tagged else text, method)
        batch = get_first_batch(task)
        tables = jax.tree.map(lambda table: rng.normal(size=table.shape), starting_tables(task))
        take_step = jax.jit(partial(take_sgd_step, task, batch))

        @jax.custom_vjp
        def loss(tables: Tables) -> Array:
            return take_step(tables)[0]

        loss.defvjp(
            take_step, lambda updates, cotangent: (jax.tree.map(lambda update: cotangent * update, updates),)
        )
        return run_check(
            "gradient",
            loss,
            partial(compute_reference_gradients, task, text, batch),
            (tables,),
            is_random_point=True,
        )
