"""Compiled kernels on disk.

An entry is one file, put in place atomically and sealed with a digest of the kernel sources, its key and its contents.
There is no index for processes to fight over, and a file that is stale, damaged or under the wrong name is a miss.
Entries are code, so one that another user could have written is a miss too. Those that a wheel brings are
trusted as the sources beside them are.
"""

import contextlib
import hashlib
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from numba import config

from vicinal._runtime.locks import PATIENCE, try_to_lock

KERNEL_FOLDER = Path(__file__).resolve().parents[1] / "_kernels"
PREBUILT_FOLDER = KERNEL_FOLDER / "prebuilt"
_CONTENTS = "contents.txt"
# Seconds to wait for another process to compile a kernel. It may have been suspended.
_LONGEST_WAIT = 60
_SEAL_SIZE = hashlib.sha256().digest_size
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _digest_sources() -> str | None:
    """Digest every file that kernels are made from, since they inline one another. None if those cannot be read."""
    paths = [*sorted(KERNEL_FOLDER.rglob("*.py")), *map(Path(__file__).with_name, ("compiling.py", "levels.py"))]
    try:
        return _short_digest(b"\0".join(part for path in paths for part in (os.fsencode(path.name), path.read_bytes())))
    except OSError:
        return None


# Taken at import, so that it describes the code that this process runs.
_STAMP = _digest_sources()


def load(name: str, key: str) -> bytes | None:
    """Return what was saved for a kernel under this key, or None."""
    for folder in (PREBUILT_FOLDER, *_folders()):
        with contextlib.suppress(OSError), open(folder / _file_name(name, key), "rb") as file:
            if folder is PREBUILT_FOLDER or (_is_private(folder.stat()) and _is_private(os.fstat(file.fileno()))):
                seal, contents = file.read(_SEAL_SIZE), file.read()
                if seal == _seal(name, key, contents):
                    return contents
    return None


def save(name: str, key: str, contents: bytes) -> None:
    """Keep an entry in the first folder that takes it, if any does."""
    if _STAMP is None or _digest_sources() != _STAMP:
        return  # The sources changed under this process, which may have imported some of each version.
    for folder in _writable_folders():
        with contextlib.suppress(OSError):
            _remove_stale_entries(folder)
            _write_atomically(folder / _file_name(name, key), _seal(name, key, contents) + contents)
            return


@contextlib.contextmanager
def claim(name: str, key: str) -> Iterator[None]:
    """Wait until no other process is making this entry, and keep them waiting meanwhile. This only saves work."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, StopIteration):
            path = next(_writable_folders()) / f"{_file_name(name, key)}.lock"
            stack.callback(_remove, path)
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
            stack.callback(os.close, descriptor)
            deadline = time.monotonic() + _LONGEST_WAIT
            while not try_to_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(PATIENCE / 5)
        yield


def export(folder: Path, contents: list[str]) -> None:
    """Move the entries to what will be a wheel's PREBUILT_FOLDER, with the lines that describe them."""
    next(_writable_folders()).rename(folder)
    (folder / _CONTENTS).write_text("\n".join(contents), encoding="utf-8")


def prebuilt_contents() -> list[str]:
    try:
        return (PREBUILT_FOLDER / _CONTENTS).read_text(encoding="utf-8").splitlines()
    except OSError:
        return []


def _writable_folders() -> Iterator[Path]:
    for folder in _folders():
        try:
            # Those in the package serve every user of the installation.
            folder.mkdir(0o755 if folder.parent == KERNEL_FOLDER else 0o700, parents=True, exist_ok=True)
            if not _is_private(status := folder.stat()):
                if status.st_uid != os.geteuid():
                    continue
                folder.chmod(stat.S_IMODE(status.st_mode) & ~_OTHERS_WRITE)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            yield folder


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write, or only the owner of the sources. Windows has no such owners and modes."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (os.geteuid(), KERNEL_FOLDER.stat().st_uid) and not status.st_mode & _OTHERS_WRITE


def _folders() -> list[Path]:
    """Where entries may be, in order of preference. No two installations share a folder, so each can tidy its own."""
    installation = Path("vicinal", _short_digest(os.fsencode(KERNEL_FOLDER)))
    if chosen := getattr(config, "CACHE_DIR", ""):
        return [Path(chosen) / installation]
    in_package = KERNEL_FOLDER / "__pycache__"
    users = _user_cache_folder()
    # The path stays relative when the user has no home.
    return [in_package, users / installation] if users.is_absolute() else [in_package]


def _user_cache_folder() -> Path:
    variable, default = {
        "win32": ("LOCALAPPDATA", "~/AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "~/Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", "~/.cache"))
    return Path(os.environ.get(variable) or os.path.expanduser(default))


def _file_name(name: str, key: str) -> str:
    return f"{_STAMP}-{name}-{_short_digest(key.encode())}.kernel"


def _seal(name: str, key: str, contents: bytes) -> bytes:
    return hashlib.sha256(f"{_STAMP}\0{name}\0{key}\0".encode() + contents).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    draft = path.with_name(f"{path.name}.{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
            file.write(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _remove_stale_entries(folder: Path) -> None:
    for path in folder.glob("*.kernel*"):
        if not path.name.startswith(f"{_STAMP}-"):
            _remove(path)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
