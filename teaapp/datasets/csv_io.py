"""Reading CSV as spreadsheets save it, and writing CSV that is safe from formula injection."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from teaapp.i18n.messages import UserError

MAX_TABLE_BYTES = 100_000_000
MAX_TABLE_ROWS = 200_000
_DELIMITERS = ",;\t|"
_MAX_HEADER_ROW = 20  # title rows can precede the header
# A spreadsheet would evaluate such a cell. Negative numbers are safe.
_FORMULA_PATTERN = r"'*(?!-?\d+(\.\d+)?$)[=+\-@\t\r]"


def read_csv(
    path: Path, required: tuple[str, ...], optional: tuple[str, ...]
) -> list[tuple[int, dict[str, str]]]:
    """Return each row's line number and its cells by column, skipping titles and blank rows."""
    text = read_table_text(path)
    try:
        for delimiter in _DELIMITERS:
            lines = io.StringIO(text)
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for header in map(_normalize_header, islice(reader, _MAX_HEADER_ROW)):
                if set(required) <= set(header):
                    columns = _find_column_indices(path, header, required + optional)
                    rows = _iter_data_rows(lines, delimiter, header, reader.line_num)
                    return [
                        (line, _extract_cells(row, columns))
                        for line, row in enforce_row_limit(path, rows)
                    ]
    except csv.Error as error:
        raise UserError(
            "%(file)s is not a readable CSV file: %(cause)s.", file=path.name, cause=str(error)
        ) from error
    raise UserError(
        "%(file)s needs a header row with the columns %(columns)s.",
        file=path.name,
        columns=", ".join(required),
    )


def _iter_data_rows(
    lines: io.StringIO, delimiter: str, header: list[str], line_offset: int
) -> Iterator[tuple[int, list[str]]]:
    # Strict, or an unclosed quote would consume the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        line = line_offset + reader.line_num
        if any(map(str.strip, row[len(header) :])):
            raise csv.Error(f"line {line} has too many cells; quote any that holds {delimiter!r}")
        if any(map(str.strip, row)) and _normalize_header(row) != header:
            yield line, row


def enforce_row_limit[Row](path: Path, rows: Iterable[Row]) -> Iterator[Row]:
    """Yield `rows`, and raise `UserError` beyond `MAX_TABLE_ROWS`."""
    for count, row in enumerate(rows):
        if count == MAX_TABLE_ROWS:
            raise build_row_limit_error(path)
        yield row


def build_row_limit_error(path: Path) -> UserError:
    """Return the error for a table with more than `MAX_TABLE_ROWS` rows."""
    return UserError(
        "%(file)s has over %(limit)s rows. Split it.", file=path.name, limit=MAX_TABLE_ROWS
    )


def read_table_text(path: Path) -> str:
    """Read a regular UTF-8 file of at most `MAX_TABLE_BYTES`."""
    if not path.is_file():  # a device or a pipe may never reach EOF
        raise UserError("%(path)s does not exist.", path=str(path))
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(
            "%(file)s is over %(limit)s MB.", file=path.name, limit=MAX_TABLE_BYTES // 10**6
        )
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(
            '%(file)s is not UTF-8 text. In the spreadsheet, save it as "CSV UTF-8".',
            file=path.name,
        ) from error


def _normalize_header(cells: list[str]) -> list[str]:
    """Normalize column names, so that "File Name", "filename" and "file_name" are equal."""
    names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    return [re.sub("^(file|original)name$", r"\1_name", name) for name in names]


def _find_column_indices(
    path: Path, header: list[str], column_names: tuple[str, ...]
) -> dict[str, int | None]:
    for name in column_names:
        if header.count(name) > 1:
            raise UserError("%(file)s has two columns called %(name)s.", file=path.name, name=name)
    return {name: header.index(name) if name in header else None for name in column_names}


def _extract_cells(cells: list[str], columns: dict[str, int | None]) -> dict[str, str]:
    values = {
        name: cells[index].strip() if index is not None and index < len(cells) else ""
        for name, index in columns.items()
    }
    return {name: re.sub(f"^'(?={_FORMULA_PATTERN})", "", cell) for name, cell in values.items()}


def format_csv(rows: Iterable[Iterable[str]]) -> str:
    """Format `rows` as CSV. A formula is escaped with an apostrophe, which `read_csv` removes."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [re.sub(f"^(?={_FORMULA_PATTERN})", "'", cell) for cell in row] for row in rows
    )
    return text.getvalue()
