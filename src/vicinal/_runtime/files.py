"""Writing a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def check_writable(path: FilePath) -> None:
    """Raise the error that writing would. Renaming a draft would pay no heed to the old file's own protection."""
    file = Path(path)
    if file.is_dir():
        raise OSError(errno.EISDIR, "The output must be a file, not a folder", str(file))
    if file.exists() and not os.access(file, os.W_OK):
        raise OSError(errno.EACCES, "The file is write-protected", str(file))
    if not _is_stream(file) and not os.access(folder := file.resolve().parent, os.W_OK):
        if not folder.is_dir():
            raise OSError(errno.ENOENT, "No such folder", str(file.parent))
        raise OSError(errno.EACCES, "The folder is write-protected", str(file.parent))


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` only if the block succeeds."""
    check_writable(path)
    if _is_stream(Path(path)):
        with open(os.open(path, os.O_WRONLY), "wb") as stream:  # Neither emptied nor written over.
            if stream.seekable():
                stream.seek(0, os.SEEK_END)
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(file: Path) -> bool:
    """A device or a pipe must not be replaced, nor the file that /dev/stdout leads to."""
    return file.exists() and (not file.is_file() or file.parent in (Path("/dev"), Path("/dev/fd")))
