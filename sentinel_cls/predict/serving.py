"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run.

Logged models name this module and `_load_pyfunc`, so neither may ever move.
"""

from typing import Any

import numpy as np

from sentinel_cls.errors import ImageryError
from sentinel_cls.inference.classifier import Classifier
from sentinel_cls.inference.loading import load


class _Served:
    def __init__(self, classifier: Classifier) -> None:
        self.classifier = classifier

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """Reflectance (N, C, H, W) -> probabilities; file paths -> a table of results."""
        import pandas

        if isinstance(model_input, pandas.DataFrame):
            model_input = model_input.get("path", model_input.iloc[:, 0]).tolist()
        if isinstance(model_input, dict):
            if len(model_input) != 1:
                raise ImageryError("Send one input: reflectance, or path.")
            (model_input,) = model_input.values()
        values = np.atleast_1d(model_input)
        if values.ndim > 2:
            return self.classifier.predict_array(values.astype(np.float32))  # null becomes NaN
        return self.classifier.predict([str(path) for path in values.ravel()]).to_dataframe()


def _load_pyfunc(path: str) -> _Served:
    return _Served(load(path))
