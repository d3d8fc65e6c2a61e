"""From a path to a table, by the file's extension."""

from pathlib import Path

from rankrefine_jax._data.files.delimited import read_delimited
from rankrefine_jax._data.files.grid import Reading
from rankrefine_jax._data.files.notes import without_notes
from rankrefine_jax._data.files.parquet import read_parquet
from rankrefine_jax._data.files.records import read_records
from rankrefine_jax._data.files.workbook import read_workbook
from rankrefine_jax._data.messages import InputError
from rankrefine_jax._data.table import Table

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ARCHIVE_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")

MAX_TEXT_BYTES = 4 * 10**9
MAX_WORKBOOK_BYTES = 200 * 10**6


def read_table(path: Path, reading: Reading) -> Table:
    """Any extension that is not Parquet's, JSON's or a workbook's is taken for delimited text."""
    suffix = path.suffix.lower()
    try:
        size = path.stat().st_size
        if suffix in PARQUET_SUFFIXES:
            return read_parquet(path, reading)
        if suffix in _ARCHIVE_SUFFIXES:
            raise InputError(f"{path} is compressed. Unpack it first.")
        is_workbook = suffix in WORKBOOK_SUFFIXES
        limit = MAX_WORKBOOK_BYTES if is_workbook else MAX_TEXT_BYTES
        if size > limit:
            raise InputError(
                f"{path} is larger than {limit // 10**6:,} MB, the limit for "
                f"{'a workbook' if is_workbook else 'a text file'}. Save it as Parquet."
            )
        if suffix in _JSON_SUFFIXES:
            return read_records(path, reading)
        return without_notes((read_workbook if is_workbook else read_delimited)(path, reading))
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror or error}. "
            f"Check the path of the {reading.role}."
        ) from None
