"""Python's rows and images, in the forms that the engine reads."""

import json
import numbers
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pintpot._errors import ArgumentError, InputError
from pintpot._options import as_path


def is_instance(value: Any, module: str, name: str) -> bool:
    """Avoids importing the module: if it is not imported yet, the value cannot be an instance of its class."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def plain(value: Any) -> Any:
    """Converts a value that JSON has no type for. An unused column may hold anything."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike | numbers.Number):
        return str(value)
    return dict(value) if isinstance(value, Mapping) else {"unreadable Python type": type(value).__name__}


def is_one_row(value: Any) -> bool:
    """Text, a dict of columns, a conversation or a list of token ids."""
    if isinstance(value, str | Mapping):
        return True
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "torch", "Tensor"):
        return bool(value.ndim == 1 and len(value) and is_one_row(value[:1].tolist()))
    if not isinstance(value, list | tuple) or not value:
        return False
    first = value[0]
    return isinstance(first, numbers.Integral) or isinstance(first, Mapping) and "role" in first


def as_record(row: Any, text_column: str) -> Mapping[str, Any]:
    if isinstance(row, str):
        return {text_column: row}
    if isinstance(row, Mapping):
        # pandas has NaN for a missing value.
        return {name: None if isinstance(cell, float) and cell != cell else cell for name, cell in row.items()}
    if not is_one_row(row):
        raise TypeError(f"a row is text, a dict, a list of messages or a list of token ids, not {type(row).__name__}")
    return {"messages" if isinstance(row[0], Mapping) else "input_ids": row}


def records_of(rows: Iterable[Any], text_column: str) -> Iterator[bytes]:
    for number, row in enumerate(rows, 1):
        try:
            record = json.dumps(as_record(row, text_column), ensure_ascii=False, default=plain).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ArgumentError(f"row {number}: {error}") from None
        yield record


def open_rows(name: str, rows: Any, text_column: str) -> bytes | Iterator[bytes]:
    """A path, or each row as a JSON object. Bare text goes in `text_column`."""
    if isinstance(rows, os.PathLike):
        return as_path(name, rows)
    if is_instance(rows, "datasets", "DatasetDict") or is_instance(rows, "datasets", "IterableDatasetDict"):
        raise InputError(f"`{name}` has the splits {', '.join(rows)}: give one of them")
    if is_instance(rows, "pandas", "DataFrame"):
        columns = list(rows.columns)
        rows = (dict(zip(columns, cells, strict=True)) for cells in rows.itertuples(index=False, name=None))
    try:
        return records_of([rows] if is_one_row(rows) else iter(rows), text_column)
    except TypeError:
        raise ArgumentError(f"`{name}` takes a row, an iterable of rows or a path, not {type(rows).__name__}") from None


def open_data(name: str, rows: Any) -> bytes | Iterator[bytes]:
    """In training data, a string names a file, a folder or a Hub data set."""
    return as_path(name, rows) if isinstance(rows, str) else open_rows(name, rows, "text")


def is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def is_one_image(value: Any) -> bool:
    if isinstance(getattr(value, "ndim", None), int) and not is_instance(value, "pandas", "Series"):
        return bool(value.ndim != 4)
    return is_path(value) or isinstance(value, bytes) or not isinstance(value, Iterable)


def open_image(image: Any) -> bytes | memoryview:
    """A path, or a view of height x width x channels. Only a PIL image is copied."""
    if is_path(image):
        return as_path("images", image)
    if is_instance(image, "PIL.Image", "Image"):
        return pixels_of(image)
    try:
        view = memoryview(image.numpy(force=True) if is_instance(image, "torch", "Tensor") else image)
    except (TypeError, ValueError, NotImplementedError):
        raise ArgumentError(f"an image is a path, a PIL image or an RGB array, not {type(image).__name__}") from None
    return view


def pixels_of(image: Any) -> memoryview:
    from PIL import ExifTags, ImageOps

    try:
        if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            image = ImageOps.exif_transpose(image)
        pixels = memoryview((image if image.mode == "RGB" else image.convert("RGB")).tobytes())
        return pixels.cast("B", (image.height, image.width, 3))
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"cannot read the PIL image: {error}") from error


def in_batches(images: Iterable[Any], together: bool) -> Iterator[Sequence[Any]]:
    """Batches files, so that all are checked first. Frames go singly, as they may arrive slowly or be copied."""
    if together or isinstance(images, Sequence) and all(map(is_path, images)):
        batches: Iterable[Sequence[Any]] = filter(None, [list(images)])
    else:
        batches = ([image] for image in images)
    return iter(batches)
