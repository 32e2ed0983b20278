"""The folder of compiled programs. Loading one runs its code, so only its owner may write there.

An entry is a checksum of its name and contents, and then the contents. It is written under another
name and renamed, so readers see all of it or none. Any failure only means compiling again.
"""

import hashlib
import logging
import os
import re
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

log = logging.getLogger("jaxreg.store")

MAX_STORED_BYTES = 256 * 2**20
ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.\w+\.part)?")
CHECKSUM_BYTES = 32


def folder() -> Path | None:
    """None if the store is off, or has no folder that is safe."""
    chosen = os.environ.get("JAXREG_CACHE", "")
    # Only on POSIX can we see who may write to a folder. Elsewhere the default one is private.
    if chosen.lower() == "off" or (chosen and os.name != "posix"):
        return None
    try:
        top = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("jaxreg", False)
        for each, refused in (top, stat.S_IWGRP | stat.S_IWOTH), (top / "programs", 0o077):
            each.mkdir(0o700, parents=True, exist_ok=True)
            _check_private(each, each.stat(), refused)
    except (OSError, RuntimeError) as error:  # The latter is for a user with no home.
        log.info("Compiled programs are not stored: %s", error)
        return None
    return top / "programs"


def read(entry: Path) -> bytes | None:
    try:
        with entry.open("rb") as file:
            # Of the open file, so that it holds even if a folder above has been swapped.
            _check_private(entry, os.fstat(file.fileno()), 0o077)
            checksum, contents = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)  # It is then the most recently used.
    return contents if checksum == _checksum(entry, contents) else None


def write(entry: Path, contents: bytes) -> None:
    part = None
    try:
        handle, part = tempfile.mkstemp(".part", f"{entry.name}.", entry.parent)
        with open(handle, "wb") as file:
            file.write(_checksum(entry, contents) + contents)
        os.replace(part, entry)
        _prune(entry.parent)
    except OSError as error:
        log.info("A compiled program was not stored: %s", error)
        if part is not None:
            with suppress(OSError):
                os.remove(part)


def _prune(folder: Path) -> None:
    """Remove the least recently used entries, and no other file. Other processes do so too."""
    entries, total = [], 0
    for file in folder.iterdir():
        if ENTRY_NAME.fullmatch(file.name):
            with suppress(FileNotFoundError):
                entries.append(((status := file.stat()).st_mtime_ns, status.st_size, file))
    for _, size, file in sorted(entries, reverse=True):
        if (total := total + size) > MAX_STORED_BYTES:
            file.unlink(missing_ok=True)


def _check_private(path: Path, status: os.stat_result, refused: int) -> None:
    if os.name == "posix" and (status.st_uid != os.geteuid() or status.st_mode & refused):
        raise PermissionError(f"{path} is another user's, or is open to others.")


def _checksum(entry: Path, contents: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + contents).digest()
