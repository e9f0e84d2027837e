"""Fetches a data set's zip archive, checks it, and unpacks it."""

import logging
import sys
import zipfile
from pathlib import Path, PureWindowsPath

import pooch

from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import atomic, output_folder, remove_partials


def download(url: str, checksum: str, target: Path) -> None:
    """Make `target` the unpacked archive. The caller holds the work directory's cache lock."""
    if not url.startswith(("https://", "http://")):
        raise ConfigError(
            f"data.url must start with https://, not {url!r}. For files, use data.path."
        )
    remove_partials(output_folder(target.parent))
    log.info(f"Downloading {url}")
    pooch.get_logger().setLevel(logging.WARNING)
    with atomic(target) as folder:
        try:
            archive = pooch.retrieve(url, checksum, ".zip", folder, progressbar=sys.stderr.isatty())
            with zipfile.ZipFile(archive) as zipped:
                names = map(PureWindowsPath, zipped.namelist())  # knows both kinds of slash
                if outside := [name for name in names if name.anchor or ".." in name.parts]:
                    raise StoreError(f"{url} would write outside its folder: {outside[0]}")
                zipped.extractall(folder)
        except ValueError as error:
            raise StoreError(f"{url}: {error} Try again, or correct data.checksum.") from error
        except (OSError, zipfile.BadZipFile) as error:
            raise StoreError(
                f"Cannot download and unpack {url}: {error}. Check data.url, the connection and "
                "the free space, or unpack the archive yourself and set data.path."
            ) from error
        Path(archive).unlink()
