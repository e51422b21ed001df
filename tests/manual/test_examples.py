"""Each example prints its expected result."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def extract_numbers(pattern, output):
    return [float(number) for number in re.findall(pattern, output)]


def check_tuning_output(output):
    losses = extract_numbers(r"held-out loss (\S+)", output)
    return losses[-1] < 0.9 * losses[0] and "most helpful" in output


def check_influence_output(output):
    document_ids = re.search(r"influential are (.*)", output)[1].split()
    return sorted(document_ids) == list("0123") and extract_numbers(r"correlation (\S+)", output)[0] >= 0.8


def check_position_weights_output(output):
    plain, weighted, *weights = extract_numbers(r"\d\.\d+", output)
    return (
        weighted < 0.98 * plain
        and weights[:4] == sorted(weights[:4])
        and weights[:3:-1] == sorted(weights[4:])
    )


def check_poincare_output(output):
    norms = extract_numbers(r"\d\.\d+", output)
    return extract_numbers(r"(\d+)%", output)[0] >= 90 and norms[:4] == sorted(norms[:4]) and norms[0] < 0.3


CHECKS = {
    "any_optimizer": r"(?:.*: \d\.\d+\n){3}",
    "changed_meaning": r"\Amatrix ",
    "check_a_gradient": r"with \+=: The check fails.*np.add.at.\nwith np.add.at: The gradient agrees",
    "cs224n_assignment_2": r"11.1661. The gradient agrees.*\n.*16.1512. The gradient agrees(?s:.*)saved",
    "embedding_classifier": lambda output: (
        (values := extract_numbers(r": (\S+)", output))[0] < min(values[1:])
    ),
    "equinox_module": r"eigenvaluez:.* eigenvalues?\b.*\ndistributionz:.* distributions?\b",
    "five_optimizers": lambda output: (
        (values := extract_numbers(r"loss (\S+)", output))[0] > max(values[1:5])
    ),
    "contrastive_objectives": (
        r"softmax:.* matrices\b.*\nNCE:.* matrices\b.*\n.* 0\.[5-9]\d .*\ncosine InfoNCE:.* "
        r"matrices\b"
    ),
    "flax_module": r"resuming at step 512\nmatrix:.* matrices\b",
    "graph_walks": r"walks: (9[5-9]|100)%.*\nedges: (9[5-9]|100)%",
    "poincare": check_poincare_output,
    "shifted_pmi": r"PMI 0\.9[89]\d\nshift 1\.(5[5-9]|6[0-7]), and log k is 1\.61",
    "korean": r"사과 를 먹 었.*\n사과:( (포도|딸기|바나나)){3}\n기차:( (버스|택시|비행기)){3}\n"
    r"버스를:( (기차|버스|택시|비행기)){4}\n",
    "matryoshka": lambda output: (
        (percentages := extract_numbers(r"keep (\d+)%", output))[1] > 2 * percentages[0]
    ),
    "own_loop": r"mean: .*\b(variance|median|deviation)\b",
    "own_objective": r"matrix: .*\bmatrices\b.*\nfree: .* -?0\.[0-2]\d\npulled: .* 0\.9",
    "position_weights": check_position_weights_output,
    "stable_neighbours": r"share [3-8]\d%.*\nleast stable: \w+ [12]?\d%",
    "train_and_query": r"socket: .*\b(sockets|tcp|connection|port)\b",
    "tune_by_gradient": check_tuning_output,
    "which_documents": check_influence_output,
    "words_by_year": r"year 0:.* matrices\b(?s:.*)year 3:.* (files|filename)\b.*\n"
    r"matrix: cosine 0\.[0-6].*\narray: cosine 0\.[89]",
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_prints_expected_output(path, tmp_path):
    output = subprocess.run(
        [sys.executable, path], cwd=tmp_path, capture_output=True, check=True, text=True
    ).stdout
    check = CHECKS[path.stem]
    assert check(output) if callable(check) else re.search(check, output), output
