"""The detectors, one a file, each with its recipe. `detector.py` holds what they share."""

from detection.errors import OptionError
from detection.models.detector import Detector
from detection.models.recipe import FineTuning, Recipe
from detection.registry import MODELS, class_in_file, look_up

__all__ = ["MODELS", "Detector", "FineTuning", "Recipe", "model_named"]


def model_named(model: str | type) -> type[Detector]:
    """The class that the user means: one of ours by its name, or their own as FILE.py:CLASS or as itself."""
    if isinstance(model, str) and ":" not in model:
        if model not in MODELS:
            raise OptionError(f"unknown model {model!r}; choose from {', '.join(MODELS)}, or give FILE.py:CLASS")
        return look_up(MODELS, model, "model")
    kind = class_in_file(model) if isinstance(model, str) else model
    if not (isinstance(kind, type) and issubclass(kind, Detector)):
        raise OptionError(f"{model} is not a subclass of detection.models.Detector")
    if missing := [name for name in ("build", "forward", "losses", "candidates") if not hasattr(kind, name)]:
        raise OptionError(f"{model} has no method `{missing[0]}`")
    if not (kind.recipes and all(isinstance(recipe, Recipe) for recipe in kind.recipes)):
        raise OptionError(f"{model}: `recipes` must list instances of Recipe, as in [FineTuning()]")
    return kind
