"""The container: a zip archive of `model.json` and numbered npy files."""

import json
import os
import warnings
import zipfile
import zlib
from typing import Any

import numpy as np

import vicinal
from vicinal._runtime.arrays import Array
from vicinal._runtime.files import FilePath, atomic_write
from vicinal._runtime.text import shortened
from vicinal.storage.values import UnknownTypeError, pack, unpack

FORMAT, VERSION = "vicinal model", 1
MOST_BYTES, MOST_JSON = 16 << 30, 256 << 20
_MANIFEST = "model.json"
_SAMPLED = 1024


class ModelFileError(ValueError):
    """A file is not a model, is damaged, or needs a newer release."""


def save(model: Any, path: FilePath) -> None:
    """Write an estimator or an `Index`. If that fails, a file already at `path` stays as it was."""
    arrays: list[Array] = []
    content = {"format": FORMAT, "version": VERSION, "written_by": vicinal.__version__, "model": pack(model, arrays)}
    manifest = json.dumps(content, allow_nan=False, separators=(",", ":")).encode()
    _check_size(len(manifest), len(manifest) + sum(array.nbytes + 4096 for array in arrays), "The model")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_MANIFEST, zipfile.ZIP_DEFLATED), manifest)
        for number, array in enumerate(arrays):
            entry = _member(f"{number}.npy", _compression_for(array))
            with archive.open(entry, "w", force_zip64=array.nbytes >= 1 << 30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: FilePath) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. Nothing in the file is run."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, str(path))
        except (ModelFileError, MemoryError):
            raise
        except UnknownTypeError as error:
            raise ModelFileError(f"{path} holds a {error}, unknown to this release. Upgrade Vicinal.") from error
        except Exception as error:  # Damage can surface in any library, and in any estimator's checks.
            raise ModelFileError(f"{path} is damaged, or is not a model file ({shortened(error, 200)}).") from error


def _read(archive: zipfile.ZipFile, name: str) -> Any:
    _check_size(archive.getinfo(_MANIFEST).file_size, sum(member.file_size for member in archive.infolist()), name)
    content = json.loads(archive.read(_MANIFEST))
    if content["format"] != FORMAT:
        raise ValueError("it names another format")
    if content["version"] > VERSION:
        raise ModelFileError(
            f"{name} has format version {content['version']}, from Vicinal {shortened(content.get('written_by'))}, "
            f"and this release reads up to version {VERSION}. Upgrade Vicinal."
        )

    def read_array(number: int) -> Array:
        with archive.open(f"{number}.npy") as member:
            try:
                array = np.lib.format.read_array(member, allow_pickle=False)
            except MemoryError:  # A damaged shape also asks for too much, and then the checksum fails.
                member.seek(0, os.SEEK_END)
                raise
            if member.read(1):  # Reaching the end also verifies the checksum.
                raise ValueError("an array is longer than it says")
            return array

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The first fit has given them.
        return unpack(content["model"], read_array)


def _compression_for(array: Array) -> int:
    """Measured numbers hardly shrink, and trying takes fifty times as long as writing them."""
    start = max(array.size // 2 - _SAMPLED // 2, 0)
    sample = array.flat[start : start + _SAMPLED].tobytes()
    return zipfile.ZIP_DEFLATED if len(zlib.compress(sample, 1)) < 0.6 * len(sample) else zipfile.ZIP_STORED


def _member(name: str, compression: int) -> zipfile.ZipInfo:
    """An entry with no trace of the time or the system, so that one model always gives the same bytes."""
    member = zipfile.ZipInfo(name)
    member.compress_type, member.create_system, member.external_attr = compression, 3, 0o644 << 16
    return member


def _check_size(manifest: int, total: int, name: str) -> None:
    if manifest > MOST_JSON or total > MOST_BYTES:
        raise ModelFileError(f"{name} is over the limit of {MOST_BYTES >> 30} GB, or {MOST_JSON >> 20} MB of names.")
