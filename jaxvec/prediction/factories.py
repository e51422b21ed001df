"""Map the setting `objective` to the module that implements it."""

from jaxvec.prediction import custom, hierarchical, negative, softmax
from jaxvec.prediction.objective import ObjectiveFactory
from jaxvec.settings.groups import Prediction

_FACTORIES = {module.FACTORY.name: module.FACTORY for module in (negative, hierarchical, softmax)}


def get_objective_factory(settings: Prediction) -> ObjectiveFactory:
    return _FACTORIES[settings.objective] if isinstance(settings.objective, str) else custom.FACTORY
