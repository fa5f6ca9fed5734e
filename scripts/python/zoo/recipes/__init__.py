"""How each model is made. PyTorch and the exporters are imported only by a recipe that runs."""

from ..store import Recipe
from . import decoders, encoders, speech, vision

RECIPES: dict[str, Recipe] = encoders.RECIPES | decoders.RECIPES | speech.RECIPES | vision.RECIPES
