"""Logs a run to MLflow, and fetches models from it.

MLflow takes seconds to import, and a server can stall. So every call runs in the background, in
order, and a failure costs the log and never the model.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from sentinel_cls import __version__
from sentinel_cls.errors import StoreError
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import output_folder
from sentinel_cls.runtime.light import require_full
from sentinel_cls.runtime.processes import process_pool
from sentinel_cls.workspace import markdown
from sentinel_cls.workspace.mlflow_models import MODEL_NAME, location, log_model, register
from sentinel_cls.workspace.mlflow_store import (
    ARTIFACTS,
    DATABASE,
    Store,
    gist,
    import_mlflow,
    import_quickly,
)
from sentinel_cls.workspace.mlflow_ui import headlines

_DESCRIPTION, _OUR_DESCRIPTION = "mlflow.note.content", "mlflow.note.written"

# A tracker inside another's `with` block, as a trial in a sweep, borrows its running MLflow.
_outer_pool: ContextVar[Executor | None] = ContextVar("outer_pool", default=None)


class Tracker:
    """Logs to one run. Leaving its `with` block waits for what is still being written.

    With `ends_run`, that also marks the run as finished, killed or failed.
    """

    def __init__(self, workdir: Path, run_id: str = "", *, ends_run: bool = False) -> None:
        self.store, self.run_id, self._ends_run = Store.of(workdir), run_id, ends_run
        if self.store.workdir:
            output_folder(workdir / ARTIFACTS)
        self._pool = _outer_pool.get() or _start_pool(self.store)
        self._connected = self._pool.submit(self.store.experiment)
        self._pending: list[Future[Any]] = []
        self.failed = False

    def __enter__(self) -> Self:
        self._entered = _outer_pool.set(self._pool)
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        _outer_pool.reset(self._entered)
        if self._ends_run and self.run_id:
            failure = "KILLED" if error is KeyboardInterrupt else "FAILED"
            self.status(failure if error else "FINISHED")
        self._check(wait=True)
        if not _outer_pool.get():
            self._pool.shutdown()

    def start(self, name: str, tags: Mapping[str, str], parent: str | None = None) -> str:
        """Begin a new run and return its id. This is the one call that must succeed."""
        tags = {**tags, **({"mlflow.parentRunId": parent} if parent else {})}
        try:
            self._connected.result()
            self.run_id = self._pool.submit(_create_run, self.store, name, tags).result()
        except Exception as error:
            raise self.store.failure("start a run", error) from error
        return self.run_id

    def status(self, status: str) -> None:
        self._send(_set_status, status)

    def params(self, params: Mapping[str, object]) -> None:
        self._send(_log_batch, {}, 0, {key: str(value)[:6000] for key, value in params.items()}, {})

    def tags(self, tags: Mapping[str, object]) -> None:
        self._send(_log_batch, {}, 0, {}, {key: str(value)[:5000] for key, value in tags.items()})

    def metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        values = {key: float(value) for key, value in metrics.items()}
        self._send(_log_batch, values | headlines(values), step, {}, {})

    def dataset(self, name: str, digest: str, folder: Path, facts: Mapping[str, object]) -> None:
        self._send(_log_dataset, name, digest, folder, json.dumps(facts))

    def describe(self, sentences: Sequence[str], report: str | None = None) -> None:
        """Set the run's description, unless the user has edited it. `report` is a logged file."""
        self._send(_describe, list(sentences), report)

    def files(self, path: Path, name: str) -> None:
        """Copy a file, or a folder's files, into the run's artifact folder `name`."""
        self._send(_log_files, path, name)

    def model(self, file: Path, name: str = MODEL_NAME) -> None:
        """Log a model, unless the run has this very file. Older ones, perhaps registered, stay."""
        self._send(log_model, file, name)

    def register(self, name: str, registry_name: str, aliases: list[str]) -> None:
        self._send(register, name, registry_name, aliases)

    def _send(self, call: Callable[..., None], *arguments: object) -> None:
        self._check(wait=False)
        if not self.failed:
            try:
                self._pending.append(self._pool.submit(call, self.store, self.run_id, *arguments))
            except RuntimeError as error:  # its process was killed
                self._give_up(error)

    def _check(self, wait: bool) -> None:
        while self._pending and (wait or self._pending[0].done()):
            if error := self._pending.pop(0).exception():
                self._give_up(error)

    def _give_up(self, error: BaseException) -> None:
        log.warning(
            f"MLflow at {self.store} failed ({gist(error)}). Going on without it: "
            "the results are in the work directory"
        )
        self.failed = True
        while self._pending:
            self._pending.pop().cancel()


def _start_pool(store: Store) -> Executor:
    if "mlflow" in sys.modules:
        return ThreadPoolExecutor(1)
    pool = process_pool(1)  # there, MLflow starts up while this process imports torch
    pool.submit(import_quickly, store)
    return pool


def _create_run(store: Store, name: str, tags: dict[str, str]) -> str:
    tags = tags | _provenance()
    return store.client().create_run(store.experiment(), tags=tags, run_name=name).info.run_id


@cache
def _provenance() -> dict[str, str]:
    tags = {"mlflow.source.name": "sentinel-cls", "sentinel_cls.version": __version__}
    for folder in (Path.cwd(), Path(__file__).parent):
        try:
            git = ["git", "-C", str(folder), "rev-parse", "HEAD"]
            commit = subprocess.run(git, capture_output=True, text=True, check=True).stdout
            return tags | {"mlflow.source.git.commit": commit.strip()}
        except (OSError, subprocess.CalledProcessError):
            continue
    return tags


def _set_status(store: Store, run_id: str, status: str) -> None:
    client = store.client()
    (client.update_run if status == "RUNNING" else client.set_terminated)(run_id, status=status)


def _log_batch(
    store: Store,
    run_id: str,
    metrics: dict[str, float],
    step: int,
    params: dict[str, str],
    tags: dict[str, str],
) -> None:
    client = store.client()
    from mlflow.entities import Metric, Param, RunTag

    now = int(1000 * time.time())
    logged = client.get_run(run_id).data.params if params else {}  # a second value would raise
    client.log_batch(
        run_id,
        [Metric(key, value, now, step) for key, value in metrics.items()],
        [Param(key, value) for key, value in params.items() if key not in logged],
        [RunTag(key, value) for key, value in tags.items()],
    )


def _log_files(store: Store, run_id: str, path: Path, name: str) -> None:
    client = store.client()
    (client.log_artifacts if path.is_dir() else client.log_artifact)(run_id, str(path), name)


def _log_dataset(
    store: Store, run_id: str, name: str, digest: str, folder: Path, profile: str
) -> None:
    client = store.client()
    from mlflow.entities import Dataset, DatasetInput, InputTag

    dataset = Dataset(name, digest, "local", json.dumps({"uri": str(folder)}), profile=profile)
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "train")])])


def _describe(store: Store, run_id: str, sentences: list[str], report: str | None) -> None:
    client = store.client()
    run = client.get_run(run_id)
    if run.data.tags.get(_DESCRIPTION, "") != run.data.tags.get(_OUR_DESCRIPTION, ""):
        return  # the user has written their own
    first, *rest = map(markdown.escape, sentences)
    if report:  # near the top, since the UI folds the rest away
        page = f"#/experiments/{run.info.experiment_id}/runs/{run_id}/artifacts/{quote(report)}"
        first += f" [Open the report]({page}?workflowType=machine_learning)"
    text = f"{first}\n\n{' '.join(rest)}".strip()[:5000]
    _log_batch(store, run_id, {}, 0, {}, {_DESCRIPTION: text, _OUR_DESCRIPTION: text})


def fetch_model(uri: str, workdir: Path, folder: Path) -> Path:
    """Download the model file behind a runs:/ or models:/ address into `folder`."""
    require_full("A model in MLflow")
    store = Store.of(workdir)
    if store.workdir and not (workdir / DATABASE).exists():
        if store.registry == store.uri:
            raise StoreError(
                f"{uri}: there is no mlflow.db in {workdir}. Name the work directory that holds "
                "it, or set MLFLOW_TRACKING_URI."
            )
        store = replace(store, uri=store.registry, workdir=None)
    try:
        store.keep_up()
        # Resolved here: MLflow would look a models:/ address up in its global store, not ours.
        files = location(store.client(), uri)
        import_mlflow().artifacts.download_artifacts(
            files, dst_path=str(folder), tracking_uri=store.uri
        )
        return next(folder.glob("**/data/*"))
    except Exception as error:
        raise StoreError(
            f"Cannot load {uri} from MLflow at {store}: {gist(error)}. Check it in `make ui`."
        ) from error
