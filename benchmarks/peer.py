"""TorchGeo's ClassificationTask with its defaults, at 64 px with flips, for 10 epochs.

python -m benchmarks.peer TASK_FOLDER
"""

import json
import sys
import time
from pathlib import Path

import lightning
import torch
from torch.utils.data import DataLoader
from torchgeo.trainers import ClassificationTask
from torchvision import transforms

from benchmarks.eurosat import read_task
from benchmarks.plain import BATCH, Files
from sentinel_cls.config.sections import ModelConfig
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.model.weights import load_weights

_FLIPS = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()]


def _collate(pairs: list[tuple[torch.Tensor, float]]) -> dict[str, torch.Tensor]:
    images, labels = zip(*pairs, strict=True)
    return {"image": torch.stack(images), "label": torch.tensor(labels).long()}


def main(folder: Path) -> None:
    lightning.seed_everything(0, verbose=False)
    train, val, test = (
        DataLoader(
            Files(read_task(folder, split), _FLIPS if split == "train" else [], 64),
            BATCH,
            shuffle=split == "train",
            drop_last=split == "train",
            collate_fn=_collate,
        )
        for split in ("train", "val", "test")
    )
    task = ClassificationTask(model="resnet34", in_channels=3, num_classes=2)
    missing, unexpected = task.model.load_state_dict(
        load_weights(ModelConfig()).state, strict=False
    )
    assert (
        set(missing) == {"fc.weight", "fc.bias"} and not unexpected
    )  # timm's keys are torchvision's
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=10, devices=1, **quiet).fit(task, train, val)
    started = time.perf_counter()
    with torch.inference_mode():
        logits = torch.cat([task.cpu().eval()(batch["image"]) for batch in test])
    labels = torch.cat([batch["label"] for batch in test]).numpy()
    score = average_precision(labels, (logits[:, 1] - logits[:, 0]).numpy())
    print(json.dumps({"average_precision": score, "testing": time.perf_counter() - started}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
