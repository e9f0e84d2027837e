"""Models in MLflow: logged with a signature and an example, registered, and found again."""

import json
import platform
import shutil
import tempfile
import uuid
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sentinel_cls.runtime.files import file_digest
from sentinel_cls.workspace.mlflow_store import Store

MODEL_NAME = "model"
_MODEL_TAG = "sentinel_cls.model."
_LOADER = "sentinel_cls.predict.serving"
_EXAMPLE_SIDE = 64  # at most: MLflow stores the example twice, as JSON


def log_model(store: Store, run_id: str, file: Path, name: str) -> None:
    client = store.client()
    from mlflow.entities import LoggedModelOutput

    run = client.get_run(run_id)
    checksum, known = {"checksum": file_digest(file)}, run.data.tags.get(_MODEL_TAG + name)
    if known and checksum.items() <= client.get_logged_model(known).tags.items():
        return
    metadata = _metadata(file)
    tags = checksum | {key: metadata[key] for key in ("bands", "threshold")}
    tags["task"] = json.loads(metadata["class_names"])[1][:250]
    model_id = client.create_logged_model(run.info.experiment_id, name, run_id, tags).model_id
    with tempfile.TemporaryDirectory() as scratch:
        _write_pyfunc(Path(scratch), file, metadata, {"run_id": run_id, "model_id": model_id})
        client.log_model_artifacts(model_id, scratch)
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, len(run.outputs.model_outputs))])
    client.set_tag(run_id, _MODEL_TAG + name, model_id)


def _metadata(file: Path) -> dict[str, str]:
    if file.suffix == ".onnx":
        import onnx

        return {entry.key: entry.value for entry in onnx.load(file).metadata_props}
    from safetensors import safe_open

    with safe_open(file, "numpy") as tensors:
        return tensors.metadata()


def _write_pyfunc(folder: Path, file: Path, metadata: dict[str, str], ids: dict[str, str]) -> None:
    """MLflow's model format. Its `save_model` takes a second, and runs the model on the example."""
    import yaml

    means, side = json.loads(metadata["sentinel_cls"])["mean"], int(metadata["chip_size"])
    side = min(side, _EXAMPLE_SIDE)
    example = json.dumps([[[[round(mean, 4)] * side] * side for mean in means]])
    python = platform.python_version()
    model = ids | {
        "flavors": {
            "python_function": {
                "loader_module": _LOADER,
                "data": f"data/{file.name}",
                "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
                "python_version": python,
            }
        },
        "signature": {"inputs": _tensor(-1, len(means), -1, -1), "outputs": _tensor(-1)},
        # Leaves the check of the input to the model, which also takes float64, and paths.
        "is_signature_from_type_hint": True,
        "saved_input_example_info": {
            "type": "ndarray",
            "artifact_path": "input_example.json",
            "serving_input_path": "serving_input_example.json",
        },
        "metadata": {key: metadata[key] for key in ("bands", "chip_size", "threshold")},
        "mlflow_version": version("mlflow"),
        "model_size_bytes": file.stat().st_size,
        "model_uuid": uuid.uuid4().hex,
        "utc_time_created": str(datetime.now(UTC).replace(tzinfo=None)),
    }
    requirements = "-r requirements.txt"
    conda = [f"python={python}", "pip", {"pip": ["mlflow"]}]
    texts = {
        "MLmodel": yaml.safe_dump(model),
        "conda.yaml": yaml.safe_dump({"channels": ["conda-forge"], "dependencies": conda}),
        "python_env.yaml": yaml.safe_dump({"python": python, "dependencies": [requirements]}),
        "requirements.txt": "mlflow\n",
        "input_example.json": example,
        "serving_input_example.json": f'{{"inputs": {example}}}',
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "data").mkdir()
    shutil.copyfile(file, folder / "data" / file.name)


def _tensor(*shape: int) -> str:
    return json.dumps([{"type": "tensor", "tensor-spec": {"dtype": "float32", "shape": shape}}])


def register(store: Store, run_id: str, name: str, registry_name: str, aliases: list[str]) -> None:
    client = store.client()
    if not client.search_registered_models(f"name = '{registry_name}'"):
        client.create_registered_model(registry_name)
    model = client.get_logged_model(client.get_run(run_id).data.tags[_MODEL_TAG + name])
    tags = {"variant": name} | {key: v for key, v in model.tags.items() if key != "checksum"}
    registered = client.create_model_version(
        registry_name, model.artifact_location, run_id, tags, model_id=model.model_id
    )
    for alias in aliases:
        client.set_registered_model_alias(registry_name, alias, registered.version)


def location(client: Any, uri: str) -> str:
    """Where the files of a runs:/ or models:/ address lie."""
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
