"""Model files: data and choices in a zip archive, with no pickle. docs/model-files.md describes the format.

archive   `save` and `load`: the container, its version and its limits
values    Python values as JSON and arrays
recipes   what is stored for each estimator, and how it is made again
"""

from vicinal.storage.archive import ModelFileError, load, save

__all__ = ["ModelFileError", "load", "save"]
