"""Map each settings class to its method, and dispatch data loading and task construction to it."""

from typing import TYPE_CHECKING, Any

from jaxvec import methods
from jaxvec.core.errors import InputError
from jaxvec.core.progress import Progress
from jaxvec.core.types import Machine
from jaxvec.methods.data import (
    load_cooccurrences,
    load_corpus,
    load_count_tiles,
    load_labelled_corpus,
    load_split_corpus,
)
from jaxvec.methods.pair_data import PairData, load_pairs
from jaxvec.methods.spec import Algorithm, MethodSpec
from jaxvec.methods.warm_start import WarmStart
from jaxvec.settings import method_settings as kinds
from jaxvec.settings.fields import apply_static_defaults
from jaxvec.settings.groups import GradientSettings, Method, Prediction
from jaxvec.text.lexicon import Lexicon
from jaxvec.text.tables.columns import Pairs

if TYPE_CHECKING:
    from jaxvec.prediction.architecture import Architecture
    from jaxvec.training.task import Task

METHODS: dict[type[Method], MethodSpec] = {
    kinds.SkipGram: MethodSpec(load_corpus, lambda: methods.skipgram.ALGORITHM),
    kinds.CBOW: MethodSpec(load_corpus, lambda: methods.cbow.ALGORITHM),
    kinds.GloVe: MethodSpec(load_count_tiles, lambda: methods.glove.ALGORITHM),
    kinds.Doc2Vec: MethodSpec(load_corpus, lambda: methods.doc2vec.ALGORITHM),
    kinds.Classifier: MethodSpec(load_labelled_corpus, lambda: methods.classifier.ALGORITHM),
    kinds.NNLM: MethodSpec(load_split_corpus, lambda: methods.nnlm.ALGORITHM),
    kinds.HLBL: MethodSpec(load_split_corpus, lambda: methods.hlbl.ALGORITHM),
    kinds.RNN: MethodSpec(load_split_corpus, lambda: methods.rnn.ALGORITHM),
    kinds.PPMI: MethodSpec(load_cooccurrences, lambda: methods.ppmi.ALGORITHM),
    kinds.LSA: MethodSpec(load_corpus, lambda: methods.lsa.ALGORITHM),
    kinds.HAL: MethodSpec(load_cooccurrences, lambda: methods.hal.ALGORITHM),
    kinds.COALS: MethodSpec(load_cooccurrences, lambda: methods.coals.ALGORITHM),
    kinds.Hellinger: MethodSpec(load_cooccurrences, lambda: methods.hellinger.ALGORITHM),
}


def get_spec(settings: Method) -> MethodSpec:
    for settings_class in type(settings).__mro__:
        if settings_class in METHODS:
            return METHODS[settings_class]
    raise InputError(f"{type(settings).__name__} is not a method. Pass settings such as jaxvec.SkipGram().")


def find_settings_class(method_name: str) -> type[Method] | None:
    return next((settings_class for settings_class in METHODS if settings_class.name == method_name), None)


def read_data(
    source: Any, settings: Method, progress: Progress, known: Lexicon | None = None, tagged: bool = False
) -> Any:
    """Read `source` as the method needs it: as word ids, as counts, or as tiles of counts.

    The `known` words are kept regardless of `min_count`. With `tagged`, each line of text keeps its tag.
    """
    if isinstance(source, Pairs) and type(settings) is kinds.SkipGram:
        return load_pairs(source, settings, progress)
    return get_spec(settings).load_data(source, settings, progress, known, tagged)


def _import_algorithm(settings: Method, data: Any) -> Algorithm:
    return methods.pairs.ALGORITHM if isinstance(data, PairData) else get_spec(settings).import_algorithm()


def resolve_settings[Settings: Method](settings: Settings, data: Any, machine: Machine) -> Settings:
    """Return `settings` with every automatic value filled in, for `data` from `read_data`."""
    return _import_algorithm(settings, data).resolve_settings(apply_static_defaults(settings), data, machine)


def architecture_of(settings: Prediction) -> "Architecture":
    """Return the built-in architecture of a method that predicts words.

    Args:
        settings: The method's settings, such as `CBOW(dim=50)`.

    Returns:
        The `Architecture`. Change it with `_replace`, and pass it to `build`.
    """
    if not (create_architecture := get_spec(settings).import_algorithm().create_architecture):
        raise InputError(f"method={settings.name!r} predicts no words, so it has no architecture")
    return create_architecture(apply_static_defaults(settings))


def build_task(
    settings: GradientSettings, data: Any, start: WarmStart, architecture: Architecture | None = None
) -> Task:
    """Build the task for `data` from `read_data`. An `architecture` replaces the method's default."""
    from jaxvec.core.devices import detect_machine  # It imports JAX.

    algorithm = _import_algorithm(settings, data)
    settings = resolve_settings(settings, data, detect_machine())
    assert algorithm.build_task
    if not algorithm.create_architecture:
        return algorithm.build_task(settings, data, start)
    architecture = architecture or algorithm.create_architecture(settings)
    return algorithm.build_task(settings, data, start, architecture=architecture)
