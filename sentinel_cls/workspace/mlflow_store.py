"""Where MLflow keeps runs and models, and how it is reached."""

import gc
import logging
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from sentinel_cls.errors import StoreError
from sentinel_cls.runtime.locks import exclusive
from sentinel_cls.workspace.mlflow_file import keep_up, sqlite_uri

DATABASE, ARTIFACTS = "mlflow.db", "mlartifacts"


@dataclass(frozen=True)
class Store:
    """The work directory's own database, unless MLflow's environment variables name others."""

    uri: str
    registry: str
    workdir: Path | None  # set where the runs are in the work directory
    experiment_name: str | None
    experiment_id: str | None

    @classmethod
    def of(cls, workdir: Path) -> Self:
        uri, registry, name, number = (
            os.environ.get(f"MLFLOW_{variable}") or None
            for variable in ("TRACKING_URI", "REGISTRY_URI", "EXPERIMENT_NAME", "EXPERIMENT_ID")
        )
        tracking = uri or sqlite_uri(workdir / DATABASE)
        return cls(tracking, registry or tracking, None if uri else workdir, name, number)

    def client(self) -> Any:
        return import_mlflow().MlflowClient(self.uri, self.registry)

    def keep_up(self) -> None:
        """Create, upgrade or mend the database, if it is the work directory's own."""
        if self.workdir:
            keep_up(self.workdir / DATABASE, self.workdir / ARTIFACTS, _migrate)

    def experiment(self) -> str:
        """The id of the experiment to log to. One that is chosen by name is created if need be."""
        self.keep_up()
        if self.experiment_id:
            return self._check_experiment(self.experiment_id)
        if self.workdir is None:
            return self._find_experiment(None)
        artifacts = self.workdir / ARTIFACTS
        with exclusive(artifacts, quiet=True):  # two processes must not both create it
            return self._find_experiment(artifacts.as_uri())

    def _check_experiment(self, number: str) -> str:
        try:
            found = self.client().get_experiment(number)
        except import_mlflow().MlflowException as error:
            if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
                raise
            found = None
        if found is None or found.lifecycle_stage != "active":
            raise StoreError(
                f"MLFLOW_EXPERIMENT_ID is {number}, but MLflow at {self} has no such experiment, "
                "or it is deleted. Correct the variable, or unset it."
            )
        if self.experiment_name not in (None, found.name):
            raise StoreError(
                f"MLFLOW_EXPERIMENT_ID names the experiment {found.name!r}, and "
                f"MLFLOW_EXPERIMENT_NAME {self.experiment_name!r}. Unset one of them."
            )
        return found.experiment_id

    def _find_experiment(self, artifacts: str | None) -> str:
        client, wanted = self.client(), self.experiment_name or "sentinel_cls"
        name, number = wanted, 1
        while found := client.get_experiment_by_name(name):
            if found.lifecycle_stage == "active":
                return found.experiment_id
            number += 1  # a deleted experiment takes no runs, and keeps its name
            name = f"{wanted} {number}"
        kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on the runs
        return client.create_experiment(name, artifacts, kind)

    def failure(self, doing: str, error: BaseException) -> StoreError:
        if isinstance(error, StoreError):
            return StoreError(str(error))
        fix = (
            "Check that its disk has room. If the file is damaged, rename it: runs/ is enough to "
            "evaluate, export and predict."
            if self.workdir
            else "Start the server or correct MLFLOW_TRACKING_URI; unset, it is a file in the "
            "work directory."
        )
        return StoreError(f"Cannot {doing} in MLflow at {self}: {gist(error)}. {fix}")

    def __str__(self) -> str:
        places = dict.fromkeys((self.uri, self.registry))
        return " with its registry at ".join(map(without_password, places))


def without_password(uri: str) -> str:
    password = urlsplit(uri).password
    return uri.replace(f":{password}@", ":***@") if password else uri


def gist(error: BaseException) -> str:
    if cause := re.search(r"\(sqlite3\.\w+\) (.+)", str(error)):  # under lines of advice
        return cause[1]
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def import_mlflow() -> Any:
    # The defaults wait four minutes for a server that is not there.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "1")
    import mlflow

    for name in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for name in ("sqlalchemy", "mlflow.store.db.utils"):  # they also raise what they log
        logging.getLogger(name).setLevel(logging.CRITICAL)
    return mlflow


def import_quickly(store: Store) -> None:
    """For a process that does nothing but log."""
    if store.workdir:
        # MLflow imports these if it can, for work that logging never does.
        sys.modules.update(dict.fromkeys(("pandas", "scipy", "pyarrow")))  # type: ignore[arg-type]
    gc.disable()  # imports make many objects, and no garbage
    import_mlflow()
    if store.workdir:
        import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
    gc.freeze()
    gc.enable()


def _migrate(uri: str) -> None:
    import_mlflow()
    from mlflow.db import commands

    commands(["upgrade", uri], standalone_mode=False)
