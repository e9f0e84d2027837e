"""The settings that a sweep tries: a whole grid, or Optuna's suggestions."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from sentinel_cls.config import SECTIONS, Config
from sentinel_cls.errors import ConfigError
from sentinel_cls.settings import check_known, with_settings

Settings = dict[str, Any]
_DEFAULT = {"train.lr": [1e-3, 3e-3, 1e-2]}


class Space:
    def __init__(self, config: Config) -> None:
        self._seed, self._searching = config.train.seed, config.sweep.trials is not None
        self.choices = _flat(config.sweep.space) or ({} if config.sweep.folds else _DEFAULT)
        for key, choice in self.choices.items():
            self._check(key, choice, config)
        self._grid = [] if self._searching else list(product(*self.choices.values()))
        self.trials = config.sweep.trials or len(self._grid)

    def _check(self, key: str, choice: Any, config: Config) -> None:
        """Before the first trial, so that no typo waits for hours to be found."""
        check_known(key)
        if not key.startswith(("data.", "split.", "model.", "train.")):
            raise ConfigError(f"sweep.space: {key} changes no validation score. Remove it.")
        is_range = isinstance(choice, dict) and {"low", "high"} <= choice.keys() <= {
            "low",
            "high",
            "log",
        }
        if not is_range and not (isinstance(choice, list) and choice):
            raise ConfigError(f"sweep.space: give {key} a list of values, or {{low, high, log}}.")
        if is_range and not self._searching:
            raise ConfigError(f"sweep.space: {key} is a range, so set sweep.trials to search it.")
        for value in (choice["low"], choice["high"]) if is_range else choice:
            with_settings(config, {key: value})
        if is_range:
            try:
                _distribution(choice)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"sweep.space: the range of {key} is wrong: {error}") from error

    def next(self, history: Sequence[tuple[Settings, float | None]]) -> Settings:
        """The trial after these, each with its score or None. The same history gives the same
        trial, which is how an interrupted one is found again."""
        if not self._searching:
            return dict(zip(self.choices, self._grid[len(history)], strict=True))
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        distributions = {key: _distribution(choice) for key, choice in self.choices.items()}
        seed = (self._seed + len(history)) % 2**32
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=min(10, max(3, self.trials // 3))
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for settings, score in history:
            params = {
                k: c.index(settings[k]) if isinstance(c, list) else settings[k]
                for k, c in self.choices.items()
            }
            # A failure counts as the worst score, so that its neighbourhood is avoided.
            study.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=distributions, value=score or 0
                )
            )
        asked = study.ask(distributions).params
        return {
            k: c[asked[k]] if isinstance(c, list) else _rounded(asked[k], c)
            for k, c in self.choices.items()
        }


def _flat(space: Settings) -> Settings:
    """TOML nests `train.lr = [...]` unless the key is in quotes; both mean the same."""
    flat: Settings = {}
    for key, value in space.items():
        nested = key in SECTIONS and isinstance(value, dict)
        flat |= {f"{key}.{name}": item for name, item in value.items()} if nested else {key: value}
    return flat


def _distribution(choice: Any) -> Any:
    from optuna import distributions

    if isinstance(choice, list):  # by position, since Optuna takes no lists as values
        return distributions.CategoricalDistribution(range(len(choice)))
    whole = isinstance(choice["low"], int) and isinstance(choice["high"], int)
    return (distributions.IntDistribution if whole else distributions.FloatDistribution)(**choice)


def _rounded(value: float, bounds: Settings) -> float:
    return (
        value
        if isinstance(value, int)
        else min(max(float(f"{value:.3g}"), bounds["low"]), bounds["high"])
    )
