"""A sweep's trials, in Optuna's journal: written after every training, and enough to resume."""

import json
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState
from pydantic import BaseModel

from sentinel_cls.errors import StoreError
from sentinel_cls.runtime.files import check_format
from sentinel_cls.sweep.space import Settings, Space

FORMAT = 2
_MOST_REPEATS = 100  # suggestions of settings already tried, before a search counts as exhausted


class Trial(BaseModel):
    """One choice of settings, and how it did."""

    settings: dict[str, Any]
    run_ids: list[str] = []  # one for each fold
    score: float | None = None  # the mean validation AP; None until done, or if it failed
    spread: float | None = None  # its standard deviation over the folds
    loss: float = 0.0
    error: str | None = None
    retry: bool = False  # the failure lay outside its settings, as with a server that was down

    @property
    def is_due(self) -> bool:
        return self.score is None and (self.error is None or self.retry)


class _Unlocked:
    """The sweep holds a lock that dies with its process. Optuna's own would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Study:
    """The trials so far, and the next one to try. `facts` are what else the sweep has stored."""

    def __init__(self, file: Path, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._seed = space, seed
        first_format = file.with_suffix(".json")
        try:
            if file.exists():  # a kill or a full disk may have left half a line
                os.truncate(file, file.read_bytes().rfind(b"\n") + 1)
            storage = JournalStorage(JournalFileBackend(str(file), _Unlocked()))  # type: ignore[arg-type]
            self._study = optuna.create_study(
                storage=storage, study_name="sweep", direction="maximize", load_if_exists=True
            )
            if not self.facts and first_format.exists():
                self.save(**json.loads(first_format.read_bytes()))
            check_format(self.facts.get("format", FORMAT), FORMAT, file)
            self.trials = [Trial(**trial) for trial in self.facts.get("trials", [])]
        except (ValueError, KeyError, TypeError) as error:
            raise StoreError(f"{file} is damaged. Delete it to start the sweep again.") from error

    @property
    def facts(self) -> dict[str, Any]:
        return self._study.user_attrs.get("sweep", {})

    def save(self, **facts: Any) -> None:
        self._study.set_user_attr("sweep", self.facts | facts)

    def save_trials(self) -> None:
        self.save(format=FORMAT, trials=[trial.model_dump(mode="json") for trial in self.trials])

    def __iter__(self) -> Iterator[Trial]:
        """Every trial in turn, old and new. Run each before asking for the next."""
        for number in range(self._space.trials):
            if number == len(self.trials):
                if (settings := self._suggest()) is None:
                    return
                self.trials.append(Trial(settings=settings))
            yield self.trials[number]

    def _suggest(self) -> Settings | None:
        space, study, tried = self._space, self._study, [trial.settings for trial in self.trials]
        if space.is_grid:
            return space.settings(next(islice(space.grid(), len(tried), None)))
        for trial in self.trials[len(study.get_trials(False, [TrialState.COMPLETE])) :]:
            # A failure counts as the worst score, so that its neighbourhood is avoided.
            params, score = space.params(trial.settings), trial.score or 0
            study.add_trial(
                optuna.create_trial(params=params, distributions=space.distributions, value=score)
            )
        for repeat in range(_MOST_REPEATS):
            seed = (self._seed + len(tried) * _MOST_REPEATS + repeat) % 2**32
            # TPE keeps suggesting its favourite, so after a few repeats the choice is random.
            startup = min(10, max(3, space.trials // 3)) if repeat < 5 else len(tried) + 1
            study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup)
            asked = study.ask(space.distributions)
            study.tell(asked, state=TrialState.FAIL)  # it is added, as rounded, once it has a score
            if (settings := space.settings(asked.params)) not in tried:
                return settings
        return None
