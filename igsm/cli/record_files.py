"""Reads and writes files of records: JSON lines (compressed too), a JSON list, or Parquet."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from igsm.checking.fields import is_igsm
from igsm.errors import UserError

Record = dict[str, Any]

_COMPRESSORS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    ".gz": (b"\x1f\x8b", lambda file, mode: gzip.GzipFile("", mode, 6, file, mtime=0)),
    ".bz2": (b"BZh", bz2.BZ2File),
    ".xz": (b"\xfd7zXZ", lzma.LZMAFile),
}
PARQUET = (".parquet", ".pq")
_OTHER_SUFFIXES = (".zst", ".zip", ".tar", ".tgz", ".7z", ".csv", ".tsv", ".xlsx", ".arrow", ".npz")
_ROWS_AT_ONCE = 4096
_BOM = b"\xef\xbb\xbf"
TOKEN_IDS = (
    "token ids, and only text is graded; decode them first, as with `tokenizer.decode(ids)`, "
    "and save each text as a record's `output`"
)


def read_records(stream: io.BufferedReader, name: str) -> Iterator[tuple[int, Record | UserError]]:
    """Each record with its line or row, from 1. One that cannot be read comes as its error."""
    try:
        for magic, opened in _COMPRESSORS.values():
            if stream.peek(8).startswith(magic):
                stream = io.BufferedReader(opened(stream, "rb"))
        start = stream.peek(4096).removeprefix(_BOM).lstrip()
        if start.startswith(b"PAR1"):
            yield from enumerate(_read_parquet(stream, name), 1)
        elif start.startswith(b"\x93NUMPY"):
            raise UserError(f"{name} holds {TOKEN_IDS}")
        elif _is_a_table(start):
            raise UserError(f"{name} is a CSV file; save it as JSON lines or as Parquet")
        else:
            yield from _read_json(stream, name)
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise UserError(f"{name} is damaged or cut short: {error}") from None


def _read_json(stream: BinaryIO, name: str) -> Iterator[tuple[int, Record | UserError]]:
    # Lines stay bytes until they are read, so that a bad byte spoils only its own line.
    split = (line for chunk in stream for line in chunk.splitlines())
    lines = ((n, line) for n, line in enumerate(split, 1) if line.removeprefix(_BOM).strip())
    head = list(itertools.islice(lines, 2))
    starts = [line.removeprefix(_BOM).lstrip()[:1] for _, line in head]
    # A first line that is broken in JSON lines is not followed by a key.
    is_whole = bool(head) and not isinstance(_parse(head[0][1]), UserError)
    is_document = starts == [b"["] or (
        not is_whole and (starts[:1] == [b"["] or starts == [b"{", b'"'])
    )
    if is_document:
        numbered = dict(itertools.chain(head, lines))
        whole = _parse(b"\n".join(numbered.get(n + 1, b"") for n in range(max(numbered))))
        if isinstance(whole, UserError):
            shape = "array" if starts[0] == b"[" else "object of several lines"
            raise UserError(f"{name} starts as a JSON {shape}, but is {whole}")
        listed = _listed_records(whole, name)
        yield from enumerate(map(_as_record, [whole] if listed is None else listed), 1)
    elif len(head) == 1 and (listed := _listed_records(_parse(head[0][1]), name)):
        yield from enumerate(map(_as_record, listed), 1)
    else:
        for number, line in itertools.chain(head, lines):
            yield number, _as_record(_parse(line))


def _listed_records(whole: Any, name: str) -> list[Any] | None:
    """Those of an array, or of an object's one list of records. None if it is itself a record."""
    if isinstance(whole, list):
        return None if is_token_ids(whole) else whole
    if not isinstance(whole, dict) or is_igsm(whole):
        return None
    lists = [k for k, v in whole.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    lists = [key for key in lists if is_igsm(whole[key][0])] or lists
    if len(lists) > 1:
        raise UserError(
            f"{name} has several lists of records, {', '.join(lists[:5])}; save one of them alone"
        )
    if not lists:
        return None
    shared = {"modulus": whole["modulus"]} if "modulus" in whole else {}
    return [shared | each if isinstance(each, dict) else each for each in whole[lists[0]]]


def is_token_ids(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(type(x) is int for x in value)


def _is_a_table(start: bytes) -> bool:
    header = next(iter(start.splitlines()), b"")
    return b"{" not in header and b"problem" in header and any(x in header for x in b",;\t")


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return UserError("not UTF-8; save the file as UTF-8")
    except json.JSONDecodeError as error:
        if error.lineno > 1:
            return UserError(f"not JSON ({error}); mend it, or give one JSON object per line")
        return UserError(
            f"not JSON ({error.msg}: column {error.colno}); give one JSON object per line"
        )
    except (ValueError, RecursionError):
        return UserError("JSON with too long a number, or nested too deeply")


def _as_record(value: Any) -> Record | UserError:
    if isinstance(value, dict | UserError):
        return value
    if is_token_ids(value):
        return UserError(f"these are {TOKEN_IDS}")
    return UserError("not a JSON object; give one object per line")


def _read_parquet(stream: BinaryIO, name: str) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(
            stream if stream.seekable() else io.BytesIO(stream.read())
        )
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            yield from batch.to_pylist(maps_as_pydicts="lossy")
    except pyarrow.ArrowException as error:
        raise UserError(f"{name} is a damaged Parquet file: {error}") from None


def content_suffix(path: Path) -> str:
    """The suffix that says what is in the file, under any compression."""
    inner = path.with_suffix("") if path.suffix.lower() in _COMPRESSORS else path
    if inner.suffix.lower() in _OTHER_SUFFIXES:
        raise UserError(
            f"cannot write {inner.suffix} files; use .jsonl, .jsonl.gz, .parquet or .npy"
        )
    return inner.suffix.lower()


def compressing(file: BinaryIO, path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    if found := _COMPRESSORS.get(path.suffix.lower()):
        return found[1](file, "wb")
    return contextlib.nullcontext(file)


def write_parquet(file: BinaryIO, records: Iterable[Record], categories: Sequence[str]) -> None:
    """`layers` has a field for every category, and `labels` is JSON text."""
    import pyarrow
    import pyarrow.parquet

    rows = (x | {"labels": json.dumps(x["labels"])} if "labels" in x else x for x in records)
    first = list(itertools.islice(rows, 1))
    layers = pyarrow.struct(dict.fromkeys(categories, pyarrow.list_(pyarrow.string())))
    inferred = pyarrow.Table.from_pylist(first).schema
    schema = pyarrow.schema([x.with_type(layers) if x.name == "layers" else x for x in inferred])
    rows = itertools.chain(first, rows)  # type: ignore[assignment]
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        while batch := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            writer.write_table(pyarrow.Table.from_pylist(batch, schema))
