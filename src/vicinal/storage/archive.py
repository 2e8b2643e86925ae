"""The container: a zip archive of `model.json` and numbered npy files."""

import json
import math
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
from vicinal.search.gpu.devices import require_device
from vicinal.storage.values import Packer, UnknownTypeError, unpack

FORMAT, VERSION = "vicinal model", 2
MOST_BYTES, MOST_JSON = 16 << 30, 256 << 20
_MANIFEST = "model.json"
_SAMPLED = 1024
_DEFLATES_BEST_RATIO = 1032


class ModelFileError(ValueError):
    """A file is not a model, is damaged, or needs a newer release."""


def save(model: Any, path: FilePath) -> None:
    """Write an estimator or an `Index`. If that fails, a file already at `path` stays as it was."""
    packer = Packer()
    packed, arrays = packer.pack(model), packer.arrays
    content = {"format": FORMAT, "version": packer.version, "written_by": vicinal.__version__, "model": packed}
    manifest = json.dumps(content, allow_nan=False, separators=(",", ":")).encode()
    _check_size(len(manifest), len(manifest) + sum(array.nbytes + 4096 for array in arrays), "The model")
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(_MANIFEST, zipfile.ZIP_DEFLATED), manifest)
        for number, array in enumerate(arrays):
            entry = _member(f"{number}.npy", _compression_for(array))
            with archive.open(entry, "w", force_zip64=array.nbytes >= 1 << 30) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: FilePath, *, device: str | None = None) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. Nothing in the file is run.

    `device` takes the place of the one that it was saved with. Without that, a model whose card is absent uses the CPU.
    """
    if device is not None:
        require_device(device)
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, str(path), os.fstat(file.fileno()).st_size, device)
        except (ModelFileError, MemoryError):
            raise
        except UnknownTypeError as error:
            raise ModelFileError(f"{path} holds a {error}, unknown to this release. Upgrade Vicinal.") from error
        except Exception as error:  # Damage can surface in any library, and in any estimator's checks.
            raise ModelFileError(f"{path} is damaged, or is not a model file ({shortened(error, 200)}).") from error


def _read(archive: zipfile.ZipFile, name: str, n_bytes: int, device: str | None) -> Any:
    unread = {member.filename: member for member in archive.infolist()}
    total = sum(member.file_size for member in unread.values())
    _check_size(archive.getinfo(_MANIFEST).file_size, total, name)
    if total > _DEFLATES_BEST_RATIO * n_bytes:
        raise ValueError("it declares more than it can hold")
    content = json.loads(archive.read(_MANIFEST))
    if content["format"] != FORMAT:
        raise ValueError("it names another format")
    if content["version"] > VERSION:
        raise ModelFileError(
            f"{name} has format version {content['version']}, from Vicinal {shortened(content.get('written_by'))}, "
            f"and this release reads up to version {VERSION}. Upgrade Vicinal."
        )

    def read_array(number: int) -> Array:
        if f"{number}.npy" not in unread:
            raise ValueError(f"array {number} is missing, or is named twice")
        return _read_array(archive, unread.pop(f"{number}.npy"))

    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The first fit has given them.
        return unpack(content["model"], read_array, {} if device is None else {"device": device})


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    """The header must account for every byte, before memory is set aside. Reading them all verifies the checksum."""
    with archive.open(member) as file:
        is_short = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
        has_its_size = dtype.itemsize and file.tell() + math.prod(shape) * dtype.itemsize == member.file_size
        if not (has_its_size or dtype.hasobject) or max(shape, default=0) > MOST_BYTES:
            raise ValueError("an array is not of the size that it declares")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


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
