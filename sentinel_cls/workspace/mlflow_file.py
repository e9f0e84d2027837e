"""Upkeep of a work directory's mlflow.db, where MLflow itself would leave it unusable."""

import re
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from sentinel_cls.runtime.console import log
from sentinel_cls.runtime.files import atomic
from sentinel_cls.runtime.locks import exclusive

_EMPTY = Path(__file__).with_name("empty_mlflow.sql")
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + "".join(quote(c) if c in "?%" else c for c in database.as_posix())


def keep_up(database: Path, artifacts: Path, migrate: Callable[[str], None]) -> None:
    """Fit the file to the installed MLflow and to where it now lies. Writes only if it must.

    `migrate` takes a database's address, and brings its tables up to date.
    """
    major, minor, patch = map(int, re.findall(r"\d+", version("mlflow"))[:3])
    installed = 1_000_000 * major + 1000 * minor + patch
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        if _fitted_to(connection) < installed:
            with exclusive(artifacts, quiet=True):
                if new := _revision(connection) is None:
                    connection.executescript(_EMPTY.read_text())
                if _fitted_to(connection) < installed:  # another process may have been first
                    _migrate_copy(connection, database, migrate, new)
                    connection.execute(f"PRAGMA user_version = {installed}")
        _follow_move(connection, artifacts.as_uri())


def _fitted_to(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]


def _revision(connection: sqlite3.Connection) -> str | None:
    if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'runs'").fetchall():
        return None
    return str(connection.execute("SELECT * FROM alembic_version").fetchall())


def _migrate_copy(
    connection: sqlite3.Connection, database: Path, migrate: Callable[[str], None], new: bool
) -> None:
    """MLflow migrates in many steps, and cannot go on after a kill. Copying back is one step."""
    before = _revision(connection)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, "mlflow.db")
        with closing(sqlite3.connect(file)) as copy:
            connection.backup(copy)
            migrate(sqlite_uri(file))
            if _revision(copy) != before:
                if not new:  # the file may be the user's own, and an older MLflow's
                    backup = database.with_name(f"{database.name}.before-{version('mlflow')}")
                    with atomic(backup) as partial, closing(sqlite3.connect(partial)) as old:
                        connection.backup(old)
                    log.info(f"Upgrading {database}. An older MLflow can open {backup.name}")
                copy.backup(connection)


def _follow_move(connection: sqlite3.Connection, artifacts: str) -> None:
    """MLflow stores absolute paths, and has no call to change them."""
    ours = "SELECT artifact_location AS at FROM experiments WHERE at LIKE 'file:%/mlartifacts'"
    with connection:
        for (old,) in set(connection.execute(ours)) - {(artifacts,)}:
            for table, column in _PATH_COLUMNS.items():
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                connection.execute(update, (old, artifacts))
