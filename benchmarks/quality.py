"""CI's quality check: vectors trained on the English corpus must reach `MINIMUM_SCORES`."""

import sys

from harness import BASELINE_SETTINGS

import jaxvec

# jaxvec's similarity and analogy scores with two workers, minus about 0.01 and 0.015 for the variance across
# seeds. Rounding differences between CPUs have the same effect as a different seed.
MINIMUM_SCORES = {
    jaxvec.SkipGram(workers=2, **BASELINE_SETTINGS): (0.485, 0.379),
    jaxvec.CBOW(workers=2, **BASELINE_SETTINGS): (0.466, 0.326),
    jaxvec.SkipGram(objective="hierarchical", workers=2, **BASELINE_SETTINGS): (0.471, 0.364),
    jaxvec.CBOW(objective="hierarchical", workers=2, **BASELINE_SETTINGS): (0.428, 0.259),
    jaxvec.GloVe(dim=50, x_max=10, workers=2): (0.391, 0.244),
}


def floors(context):
    yield {"Job": ""} | dict.fromkeys(["Similarity", "Least similarity", "Analogy", "Least analogy"], ".3f")
    passed = True
    for method, minimum_scores in MINIMUM_SCORES.items():
        similarity, analogy = context.compute_scores(
            jaxvec.train(context.prepare_corpus("english"), method, quiet=True).vectors
        )
        passed &= similarity >= minimum_scores[0] and analogy >= minimum_scores[1]
        name = f"{method.name} {getattr(method, 'objective', None) or ''}".strip()
        yield name, similarity, minimum_scores[0], analogy, minimum_scores[1]
    if not passed:
        sys.exit("The vectors are too poor.")
