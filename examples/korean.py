"""Find nearest neighbors from raw Korean text, with `configs/korean.toml`. Requires the `korean` extra.

Pass a text file as the argument. Without one, the script generates synthetic sentences.
"""

import random
import sys
from pathlib import Path

import jaxvec

TEMPLATES = {
    ("사과", "포도", "딸기", "바나나"): ["시장에서 {}를 샀다.", "{}가 달고 맛있다.", "아침에 {}를 먹었어요."],
    ("기차", "버스", "택시", "비행기"): [
        "{}를 타고 떠났다.",
        "{}가 늦게 도착했다.",
        "정류장에서 {}를 기다려요.",
    ],
}
random.seed(0)
synthetic_sentences = [
    random.choice(templates).format(noun).split()
    for nouns, templates in TEMPLATES.items()
    for noun in nouns * 100
]

jaxvec.encode(
    sys.argv[1:] or synthetic_sentences, "korean.encoded", tokenizer="kiwi"
)  # Tokenize once: it is slow.
config = jaxvec.SkipGram.read_config(Path(__file__).parents[1] / "configs/korean.toml")
if not sys.argv[1:]:
    config["subsample"] = 0  # In so small a vocabulary, every word counts as frequent.
vectors = jaxvec.train("korean.encoded", jaxvec.SkipGram(**config)).vectors

print(*jaxvec.tokenize(vectors, ["아침에 사과를 먹었어요."])[0])
# The last query is composed of two morphemes. The four vehicles have the same templates, so they tie.
for word, count in [("사과", 3), ("기차", 3), ("버스를", 4)]:
    print(f"{word}:", *(neighbor for neighbor, _ in vectors.most_similar(word, topn=count)))
