"""Fetches a data set's zip archive, checks it, and unpacks it."""

import hashlib
import http.client
import urllib.request
import zipfile
from pathlib import Path, PureWindowsPath
from shutil import disk_usage

from sentinel_cls import console
from sentinel_cls.errors import ConfigError, StoreError
from sentinel_cls.storage import atomic, output_folder, remove_partials


def download(url: str, checksum: str, target: Path) -> None:
    """Make `target` the unpacked archive. The caller holds the work directory's cache lock."""
    if not url.startswith(("https://", "http://")):
        raise ConfigError(
            f"data.url must start with https://, not {url!r}. For files, use data.path."
        )
    remove_partials(output_folder(target.parent))
    with atomic(target) as folder:
        folder.mkdir()
        archive = folder / ".archive.zip"
        algorithm, _, expected = checksum.partition(":")
        if (found := _fetch(url, archive, algorithm)) != expected:
            raise StoreError(
                f"{url} has the {algorithm} checksum {found}, not {expected}. The download was "
                "damaged or the file has changed: try again, or correct data.checksum."
            )
        _unpack(archive, folder, url)
        archive.unlink()


def _fetch(url: str, archive: Path, algorithm: str) -> str:
    checksum = hashlib.new(algorithm)
    console.say(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file:
            megabytes = int(response.headers.get("Content-Length", 0)) >> 20
            with console.progress("Downloading (MB)", megabytes) as advance:
                while chunk := response.read(2**20):
                    file.write(chunk)
                    checksum.update(chunk)
                    advance(1)
    except (OSError, http.client.HTTPException) as error:
        raise StoreError(
            f"Cannot download {url}: {error}. Check data.url and the connection, or unpack the "
            "archive yourself and set data.path."
        ) from error
    return checksum.hexdigest()


def _unpack(archive: Path, folder: Path, url: str) -> None:
    try:
        with zipfile.ZipFile(archive) as zipped:
            members = zipped.infolist()
            for member in members:
                name = PureWindowsPath(member.filename)  # knows both kinds of slash
                if name.anchor or ".." in name.parts:
                    raise StoreError(f"{url} would write outside its folder: {member.filename}")
            if (size := sum(member.file_size for member in members)) > disk_usage(folder).free:
                raise StoreError(f"{url} unpacks to {size / 1e9:.1f} GB. Free that much space.")
            with console.progress("Unpacking", len(members)) as advance:
                for member in members:
                    zipped.extract(member, folder)
                    advance(1)
    except zipfile.BadZipFile as error:
        raise StoreError(f"{url} is not a zip archive ({error}). Check data.url.") from error
