"""The settings that a sweep may try, checked before the first trial."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from optuna import distributions

from sentinel_cls.config.loading import check_known, given, with_settings
from sentinel_cls.config.sections import SECTIONS, Config
from sentinel_cls.errors import ConfigError

Settings = dict[str, Any]
_DEFAULT = {"train.lr": [1e-3, 3e-3, 1e-2]}


class Space:
    """sweep.space as Optuna's distributions. A list goes by position: Optuna takes no lists."""

    def __init__(self, config: Config) -> None:
        self.choices = _flat(config.sweep.space) or ({} if config.sweep.folds else _DEFAULT)
        self.distributions = {k: _distribution(k, c, config) for k, c in self.choices.items()}
        sizes = [len(c) if isinstance(c, list) else math.inf for c in self.choices.values()]
        self.trials = int(min(config.sweep.trials or math.inf, math.prod(sizes)))
        self.is_grid = self.trials == math.prod(sizes)

    def grid(self) -> Iterator[Settings]:
        for positions in product(*(range(len(choice)) for choice in self.choices.values())):
            yield dict(zip(self.choices, positions, strict=True))

    def settings(self, params: Settings) -> Settings:
        """From Optuna's parameters. Numbers keep 3 digits, for people to copy."""
        return {key: _value(params[key], choice) for key, choice in self.choices.items()}

    def params(self, settings: Settings) -> Settings:
        return {
            key: choice.index(settings[key]) if isinstance(choice, list) else settings[key]
            for key, choice in self.choices.items()
        }


def _flat(space: Settings) -> Settings:
    """TOML nests `train.lr = [...]` unless the key is in quotes; both mean the same."""
    flat: Settings = {}
    for key, value in space.items():
        nested = key in SECTIONS and isinstance(value, dict)
        flat |= {f"{key}.{name}": item for name, item in value.items()} if nested else {key: value}
    return flat


def _distribution(key: str, choice: Any, config: Config) -> distributions.BaseDistribution:
    check_known(key)
    if not key.startswith(("data.", "split.", "model.", "train.")):
        raise ConfigError(f"sweep.space: {key} changes no validation score. Remove it.")
    if key in ("split.test", "split.test_region"):
        raise ConfigError(f"sweep.space: all trials share one test set, so remove {key}.")
    if isinstance(choice, list) and choice:
        for value in choice:
            with_settings(config, {key: value})
        return distributions.CategoricalDistribution(range(len(choice)))
    if not isinstance(choice, dict) or choice.keys() - {"log"} != {"low", "high"}:
        raise ConfigError(f"sweep.space: give {key} a list of values, or {{low, high, log}}.")
    if not config.sweep.trials:
        raise ConfigError(f"sweep.space: {key} is a range, so set sweep.trials to search it.")
    # The setting's type decides, not the bounds': 0 to 1 is a range of floats too.
    ends = [given(with_settings(config, {key: choice[end]}))[key] for end in ("low", "high")]
    whole = isinstance(ends[0], int)
    try:
        return (distributions.IntDistribution if whole else distributions.FloatDistribution)(
            **choice
        )
    except (ValueError, TypeError) as error:
        raise ConfigError(f"sweep.space: the range of {key} is wrong: {error}") from error


def _value(param: Any, choice: Any) -> Any:
    if isinstance(choice, list):
        return choice[param]
    if isinstance(param, int):
        return param
    return min(max(float(f"{param:.3g}"), choice["low"]), choice["high"])
