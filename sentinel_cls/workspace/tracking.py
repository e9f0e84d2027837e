"""The only module that talks to MLflow.

MLflow takes seconds to import and to set up its database, and a server can stall. So every call
runs in the background, in order, and a failure costs the log and never the model.
"""

import logging
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from sentinel_cls import __version__
from sentinel_cls.errors import StoreError
from sentinel_cls.runtime import console
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import file_digest, output_folder
from sentinel_cls.runtime.locks import exclusive
from sentinel_cls.runtime.processes import process_pool
from sentinel_cls.workspace.mlflow_file import keep_up, sqlite_uri

MODEL_NAME = "model"
_DATABASE, _ARTIFACTS = "mlflow.db", "mlartifacts"
_MODEL_TAG = "sentinel_cls.model."
_LOADER = "sentinel_cls.predict.serving"


@dataclass(frozen=True)
class Store:
    """Where MLflow keeps its runs."""

    uri: str
    workdir: Path | None  # set where the store is the work directory's own
    experiment: str

    @classmethod
    def of(cls, workdir: Path) -> Self:
        experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME", "sentinel_cls")
        if uri := os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri, None, experiment)
        return cls(sqlite_uri(workdir / _DATABASE), workdir, experiment)

    def failure(self, doing: str, error: BaseException) -> StoreError:
        fix = (
            "Check that its disk has room. If the file is damaged, rename it: runs/ is enough to "
            "evaluate, export and predict."
            if self.workdir
            else "Start the server or correct MLFLOW_TRACKING_URI; unset, it is a file in the "
            "work directory."
        )
        return StoreError(f"Cannot {doing} in MLflow at {self}: {_gist(error)}. {fix}")

    def __str__(self) -> str:
        password = urlsplit(self.uri).password
        return self.uri.replace(f":{password}@", ":***@") if password else self.uri


class Tracker:
    """Logs to one run. Leaving its `with` block waits for what is still being written.

    With `ends_run`, that also marks the run as finished, killed or failed.
    """

    def __init__(self, workdir: Path, run_id: str = "", *, ends_run: bool = False) -> None:
        self.store, self.run_id, self._ends_run = Store.of(workdir), run_id, ends_run
        if self.store.workdir:
            output_folder(workdir / _ARTIFACTS)
        # In a process of its own, MLflow starts up while this one imports torch.
        loaded = "mlflow.pyfunc" in sys.modules
        self._pool: Executor = ThreadPoolExecutor(1) if loaded else process_pool(1)
        self._connected = self._pool.submit(_experiment, self.store)
        self._pending: list[Future[Any]] = []
        self.failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._ends_run and self.run_id:
            failure = "KILLED" if error is KeyboardInterrupt else "FAILED"
            self.status(failure if error else "FINISHED")
        self._check(wait=True)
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
        self._send(_log_batch, {key: float(value) for key, value in metrics.items()}, step, {}, {})

    def files(self, folder: Path, name: str) -> None:
        self._send(_log_files, folder, name)

    def model(self, file: Path, name: str = MODEL_NAME) -> None:
        """Log a model, unless the run has this very file. Older ones, perhaps registered, stay."""
        self._send(_log_model, file, name)

    def register(self, name: str, registry_name: str, aliases: list[str]) -> None:
        self._send(_register, name, registry_name, aliases)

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
            f"MLflow at {self.store} failed ({_gist(error)}). Going on without it: "
            "the results are in the work directory"
        )
        self.failed = True
        while self._pending:
            self._pending.pop().cancel()


def _gist(error: BaseException) -> str:
    if cause := re.search(r"\(sqlite3\.\w+\) (.+)", str(error)):  # under lines of advice
        return cause[1]
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def _mlflow() -> Any:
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


def _client(store: Store) -> Any:
    return _mlflow().MlflowClient(store.uri, store.uri)


def _migrate(uri: str, new: bool) -> None:
    if new:
        _mlflow().MlflowClient(uri, uri).search_experiments()
    else:
        _mlflow()
        from mlflow.db import commands

        commands(["upgrade", uri], standalone_mode=False)


def _keep_up(workdir: Path) -> None:
    keep_up(workdir / _DATABASE, workdir / _ARTIFACTS, _migrate)


def _experiment(store: Store) -> str:
    if store.workdir is None:
        return _find_experiment(store, None)
    _keep_up(store.workdir)
    artifacts = store.workdir / _ARTIFACTS
    with exclusive(artifacts, quiet=True):  # two processes must not both create it
        return _find_experiment(store, artifacts.as_uri())


def _find_experiment(store: Store, artifacts: str | None) -> str:
    client = _client(store)
    name, number = store.experiment, 1
    while found := client.get_experiment_by_name(name):
        if found.lifecycle_stage == "active":
            return found.experiment_id
        number += 1  # a deleted experiment takes no runs, and keeps its name
        name = f"{store.experiment} {number}"
    kind = {"mlflow.experimentKind": "custom_model_development"}  # opens the UI on the runs
    return client.create_experiment(name, artifacts, kind)


def _create_run(store: Store, name: str, tags: dict[str, str]) -> str:
    tags = tags | _provenance()
    return _client(store).create_run(_experiment(store), tags=tags, run_name=name).info.run_id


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
    client = _client(store)
    (client.update_run if status == "RUNNING" else client.set_terminated)(run_id, status=status)


def _log_batch(
    store: Store,
    run_id: str,
    metrics: dict[str, float],
    step: int,
    params: dict[str, str],
    tags: dict[str, str],
) -> None:
    client = _client(store)
    from mlflow.entities import Metric, Param, RunTag

    now = int(1000 * time.time())
    logged = client.get_run(run_id).data.params if params else {}  # a second value would raise
    client.log_batch(
        run_id,
        [Metric(key, value, now, step) for key, value in metrics.items()],
        [Param(key, value) for key, value in params.items() if key not in logged],
        [RunTag(key, value) for key, value in tags.items()],
    )


def _log_files(store: Store, run_id: str, folder: Path, name: str) -> None:
    _client(store).log_artifacts(run_id, str(folder), name)


def _log_model(store: Store, run_id: str, file: Path, name: str) -> None:
    client = _client(store)
    import mlflow.pyfunc
    from mlflow.entities import LoggedModelOutput

    run = client.get_run(run_id)
    checksum, known = {"checksum": file_digest(file)}, run.data.tags.get(_MODEL_TAG + name)
    if known and checksum.items() <= client.get_logged_model(known).tags.items():
        return
    model_id = client.create_logged_model(run.info.experiment_id, name, run_id, checksum).model_id
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mlflow.pyfunc.save_model(
            f"{scratch}/model",
            loader_module=_LOADER,
            data_path=str(file),
            mlflow_model=mlflow.models.Model(run_id=run_id, model_id=model_id),
            pip_requirements=["mlflow"],  # unset, they take minutes to infer
        )
        client.log_model_artifacts(model_id, f"{scratch}/model")
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, len(run.outputs.model_outputs))])
    client.set_tag(run_id, _MODEL_TAG + name, model_id)


def _register(store: Store, run_id: str, name: str, registry_name: str, aliases: list[str]) -> None:
    client = _client(store)
    if not client.search_registered_models(f"name = '{registry_name}'"):
        client.create_registered_model(registry_name)
    model = client.get_logged_model(client.get_run(run_id).data.tags[_MODEL_TAG + name])
    version = client.create_model_version(
        registry_name, model.artifact_location, run_id, {"variant": name}, model_id=model.model_id
    )
    for alias in aliases:
        client.set_registered_model_alias(registry_name, alias, version.version)


def fetch_model(uri: str, workdir: Path, folder: Path) -> Path:
    """Download the model file behind a runs:/ or models:/ address into `folder`."""
    store = Store.of(workdir)
    if store.workdir and not (workdir / _DATABASE).exists():
        raise StoreError(
            f"{uri}: there is no mlflow.db in {workdir}. Name the work directory that holds it, "
            "or set MLFLOW_TRACKING_URI."
        )
    try:
        if store.workdir:
            _keep_up(workdir)
        # Resolved here: MLflow would look a models:/ address up in its global store, not ours.
        location = _location(_client(store), uri)
        _mlflow().artifacts.download_artifacts(
            location, dst_path=str(folder), tracking_uri=store.uri
        )
        return next(folder.glob("**/data/*"))
    except Exception as error:
        raise StoreError(
            f"Cannot load {uri} from MLflow at {store}: {_gist(error)}. Check it in `make ui`."
        ) from error


def _location(client: Any, uri: str) -> str:
    kind, _, address = uri.partition(":")
    part: object
    name, _, part = address.strip("/").partition("/")
    if kind == "runs":
        name, part = client.get_run(name).data.tags[_MODEL_TAG + (part or MODEL_NAME)], ""
    if "@" in name:
        name, alias = name.split("@", 1)
        part = client.get_model_version_by_alias(name, alias).version
    elif part == "latest":
        part = max(int(v.version) for v in client.search_model_versions(f"name = '{name}'"))
    if not part:
        return client.get_logged_model(name).artifact_location
    return client.get_model_version_download_uri(name, str(part))


def serve_ui(workdir: Path, port: int) -> None:
    """Become MLflow's server, on loopback."""
    store = Store.of(workdir)
    if store.uri.startswith("http"):
        raise StoreError(f"MLFLOW_TRACKING_URI names a server, so open that: {store}")
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise StoreError(
                f"Port {port} is in use. Choose another: `make ui PORT={port + 1}`, or --port."
            )
    if store.workdir:
        output_folder(workdir / _ARTIFACTS)
    try:
        experiment = _experiment(store)
    except Exception as error:
        raise store.failure("find the runs", error) from error
    console.show(
        f"The runs, in a few seconds: http://127.0.0.1:{port}/#/experiments/{experiment}/runs"
    )
    server = ["server", "--backend-store-uri", store.uri, "--workers", "1"]
    command = [sys.executable, "-m", "mlflow", *server, "--host", "127.0.0.1", "--port", str(port)]
    # Its job runner serves language models only, and starts a dozen processes.
    os.execve(
        sys.executable, command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    )
