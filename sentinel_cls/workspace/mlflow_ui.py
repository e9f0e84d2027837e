"""MLflow's list of runs, arranged so that its first screen shows what is best on which data."""

import json
import os
import socket
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sentinel_cls.errors import StoreError
from sentinel_cls.runtime import console
from sentinel_cls.runtime.files import output_folder
from sentinel_cls.runtime.light import require_full
from sentinel_cls.workspace.mlflow_store import ARTIFACTS, Store, without_password

_VIEW = "sentinel-cls"
_MOST_SETTINGS = 8
# MLflow shows a metric's whole name and every digit, so the list has short, rounded copies.
_HEADLINES = {
    "best_val_average_precision": "val_ap",
    "test_average_precision": "test_ap",
    "out_of_fold_average_precision": "out_of_fold_ap",
}


def headlines(metrics: Mapping[str, float]) -> dict[str, float]:
    return {short: round(metrics[name], 4) for name, short in _HEADLINES.items() if name in metrics}


def serve_ui(workdir: Path, port: int) -> None:
    """Print the list's address. Unless a server has the runs already, become one, on loopback."""
    require_full("MLflow's UI")
    store = Store.of(workdir)
    if store.uri.startswith("http"):
        console.show(f"The runs: {without_password(store.uri).rstrip('/')}/{save_view(store)}")
        return
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise StoreError(
                f"Port {port} is in use. Choose another: `make ui PORT={port + 1}`, or --port."
            )
    if store.workdir:
        output_folder(workdir / ARTIFACTS)
    console.show(f"The runs, in a few seconds: http://127.0.0.1:{port}/{save_view(store)}")
    server = ["server", "--backend-store-uri", store.uri, "--workers", "1"]
    if not store.registry.startswith(("http", "databricks")):  # those have their own pages
        server += ["--registry-store-uri", store.registry]
    command = [sys.executable, "-m", "mlflow", *server, "--host", "127.0.0.1", "--port", str(port)]
    # Its job runner serves language models only, and starts a dozen processes.
    os.execve(
        sys.executable, command, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    )


def save_view(store: Store) -> str:
    """Store the list's layout as the UI's "Save as new view" does. Returns its relative address."""
    try:
        experiment, client = store.experiment(), store.client()
        runs = client.search_runs([experiment])
        for run in runs:  # those of an earlier release
            for name, value in headlines(run.data.metrics).items():
                if name not in run.data.metrics:
                    client.log_metric(run.info.run_id, name, value)
        state = json.dumps(_layout(runs))
        view = {"name": "Best on each data set", "createdAt": int(1000 * time.time())}
        tag = f"mlflow.sharedViewState.{_VIEW}"
        client.set_experiment_tag(experiment, tag, json.dumps(view | {"state": state}))
    except Exception as error:
        raise store.failure("find the runs", error) from error
    query = f"workflowType=machine_learning&viewStateShareKey={_VIEW}"
    return f"#/experiments/{experiment}/runs?{query}"


def _layout(runs: list[Any]) -> dict[str, Any]:
    logged = {name for run in runs for name in run.data.metrics | headlines(run.data.metrics)}
    scores = ["val_ap", "test_ap", *sorted(logged & {"map_f1", "out_of_fold_ap"})]
    widths = {"attributes.`Run Name`": 270, "runDateAndNestInfo": 125}  # the UI shows these always
    widths |= {f"metrics.`{name}`": _width(name) for name in scores}
    widths |= {f"params.`{name}`": _width(name) for name in _differing(runs)[:_MOST_SETTINGS]}
    widths |= {"tags.`task`": 110, "attributes.`Description`": 600}
    return {
        "selectedColumns": list(widths),
        "columnOrder": list(widths),
        "columnWidths": widths,
        "orderByKey": f"metrics.`{_sort_key(runs)}`",
        "orderByAsc": False,
        "groupBy": {
            "aggregateFunction": "max",
            "groupByKeys": [{"mode": "dataset", "groupByData": "dataset"}],
        },
    }


def _sort_key(runs: list[Any]) -> str:
    """The map's score, where every evaluated run has one: the map is what is handed over."""
    tested = [run.data.metrics for run in runs if "test_average_precision" in run.data.metrics]
    if not tested:
        return "val_ap"
    return "map_f1" if all("map_f1" in metrics for metrics in tested) else "test_ap"


def _width(header: str) -> int:
    return max(110, 25 + 7 * len(header))


def _differing(runs: list[Any]) -> list[str]:
    """The settings that differ between runs on one data set."""
    from sentinel_cls.config.sections import SETTINGS  # the process that logs has no need of it

    values = defaultdict(set)
    for run in runs:
        for name, value in run.data.params.items():
            values[name, run.data.tags.get("data.fingerprint")].add(value)
    differing = {name for (name, _), seen in values.items() if len(seen) > 1}
    return [name for name in SETTINGS if name in differing - {"train.name"}]
