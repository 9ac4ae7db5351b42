"""The models as scikit-learn estimators. Each keeps the ordinary model in `model_`."""

from somstream.sklearn.assom import ASSOM
from somstream.sklearn.lvq import LVQ
from somstream.sklearn.som import SOM

__all__ = ["ASSOM", "LVQ", "SOM"]
