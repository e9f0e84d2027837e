"""Fine-tuning, on one device or many. Imports without rasterio or MLflow."""

import os
from pathlib import Path

# Faulting a batch of large chips in 4 KB at a time costs more than filling it. torch reads this
# switch at its first allocation, and warns if the system has no huge pages.
if Path("/sys/kernel/mm/transparent_hugepage").is_dir():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
