"""Write and read an `.npz` of plain arrays with a header in JSON. It knows nothing of results."""

import errno
import json
import os
import shutil
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

PathLike = str | os.PathLike[str]

HEADER = "jaxreg"
# Raised whenever an older release would misread a new file. Every earlier one stays readable.
FORMAT_VERSION = 2
ZIP_MAGIC = b"PK\x03\x04"
# What zipfile and NumPy raise, depending on which bytes are wrong.
READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def write_archive(path: PathLike, header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Whatever happens, `path` holds its old contents or the whole of the new."""
    given = os.fspath(path)
    target = Path(given).expanduser().resolve()  # A link goes on pointing at the file.
    _check_replaceable(given, target)
    text = json.dumps({"version": FORMAT_VERSION, **header, "arrays": list(arrays)})
    entries: dict[str, Any] = {HEADER: np.array(text.encode("ascii")), **arrays}
    draft = target.with_name(f".jaxreg-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            np.savez(file, **entries)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), given) from error
    finally:
        if draft.exists():
            draft.unlink()


def _check_replaceable(given: str, target: Path) -> None:
    """Renaming would replace things that opening for writing leaves alone."""
    if target.is_dir() or given.endswith(("/", os.sep)):
        raise IsADirectoryError(errno.EISDIR, "This is a folder. Give the name of a file", given)
    if target.exists() and not target.is_file():
        raise ValueError(f"{given} is not an ordinary file. Give the name of one.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), given)


def read_archive(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with Path(path).expanduser().open("rb") as file:
        start = file.read(len(ZIP_MAGIC))
        if start != ZIP_MAGIC:
            raise damaged(path, "it ends early") if ZIP_MAGIC.startswith(start) else _foreign(path)
        file.seek(0)
        try:
            entries = _read_entries(file)
        except READ_ERRORS as error:
            raise damaged(path, str(error) or "it ends early") from error
    if entries is None:
        raise _foreign(path)
    header = _read_header(path, entries.pop(HEADER))
    if header.get("arrays") != list(entries):
        raise damaged(path, "its arrays are not those that its header lists")
    return header, entries


def _read_entries(file: Any) -> dict[str, Any] | None:
    """None for an archive without our header, of which nothing more is read."""
    with np.load(file, allow_pickle=False) as archive:
        if HEADER not in archive.files:
            return None
        # NumPy stops where an array's own header says, and so may never reach the checksum.
        if (name := archive.zip.testzip()) is not None:
            raise zipfile.BadZipFile(f"{name} fails its checksum")
        return {name: archive[name] for name in archive.files}


def _read_header(path: PathLike, entry: Any) -> dict[str, Any]:
    try:
        header = json.loads(entry.item())
        version = header["version"]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise _foreign(path) from error
    if type(version) is not int or version < 1:
        raise damaged(path, f"its format version is {version!r}")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{os.fspath(path)} has format version {version}, from a newer jaxreg. This release "
            f"reads versions up to {FORMAT_VERSION}. Upgrade jaxreg to load it."
        )
    return header


def damaged(path: PathLike, cause: str) -> ValueError:
    return ValueError(
        f"{os.fspath(path)} is truncated or damaged: {cause.rstrip('.')}. "
        "Copy it again in binary mode, or save the result anew."
    )


def _foreign(path: PathLike) -> ValueError:
    return ValueError(
        f"{os.fspath(path)} is not a jaxreg file. Pass one that a result's save method wrote; "
        "if it has since been compressed or zipped, unpack it first."
    )
