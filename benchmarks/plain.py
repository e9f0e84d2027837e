"""The plain recipe of tutorials, as a process of its own. Prints one JSON object.

python -m benchmarks.plain TASK_FOLDER [STEPS]

With STEPS it stops early, and says how long the remaining training steps would have taken.
"""

import json
import sys
import time
from itertools import chain, islice
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms

from benchmarks.eurosat import read_task
from sentinel_cls.config.sections import ModelConfig
from sentinel_cls.metrics.ranking import average_precision
from sentinel_cls.model.weights import load_weights

SIZE, BATCH, EPOCHS, RATE = 334, 32, 3, 1e-3
AUGMENT = [
    transforms.RandomRotation(180),
    transforms.RandomHorizontalFlip(),
    transforms.RandomVerticalFlip(),
]


class Files(Dataset):
    def __init__(self, chips: list[tuple[Path, int]], augment: list, size: int = SIZE) -> None:
        self.chips = chips
        normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        steps = [
            transforms.Resize((size, size)),
            *augment,
            transforms.ToTensor(),
            normalise,
        ]
        self.transform = transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.chips)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, float]:
        path, label = self.chips[index]
        return self.transform(Image.open(path).convert("RGB")), float(label)


def main(folder: Path, steps: int | None) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = models.resnet34(num_classes=1)
    model.load_state_dict(load_weights(ModelConfig()).state, strict=False)
    model.to(device)
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    loader = DataLoader(Files(read_task(folder, "train"), AUGMENT), BATCH, shuffle=True)
    ends = []
    for images, labels in islice(chain.from_iterable([loader] * EPOCHS), steps):
        logits = model(images.to(device))[:, 0]
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels.float().to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        ends.append(time.perf_counter())
    if steps:
        # The first two steps warm up, and are no guide to the rest.
        per_step = (ends[-1] - ends[1]) / (steps - 2)
        print(json.dumps({"remaining": per_step * (EPOCHS * len(loader.dataset) / BATCH - steps)}))
        return
    test = Files(read_task(folder, "test"), [])
    with torch.inference_mode():
        logits = torch.cat(
            [model.eval()(x.to(device))[:, 0].cpu() for x, _ in DataLoader(test, BATCH)]
        )
    labels = torch.tensor([label for _, label in test.chips])
    print(json.dumps({"average_precision": average_precision(labels.numpy(), logits.numpy())}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else None)
