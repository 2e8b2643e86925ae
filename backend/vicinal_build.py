"""The build backend: Hatchling's, with compiled kernels added to every wheel but an editable one.

VICINAL_LEVELS names the vector levels that a wheel must have: `host`, `all` or `none`. Without it, a wheel has the
host's if they compile, since the package works without them.
"""

import os
import re
import site
import subprocess
import sys
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path

from hatchling import build
from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.requirements import Requirement

LEVELS = os.environ.get("VICINAL_LEVELS", "")
if LEVELS not in ("", "host", "all", "none"):
    raise ValueError(f"VICINAL_LEVELS must be host, all or none, not {LEVELS!r}")


def get_requires_for_build_wheel(config_settings=None):
    """Kernels are found by running the package, and they load only under the Numba that compiled them."""
    needs = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]
    needs = [] if LEVELS == "none" else needs + _users_numba(needs)
    return build.get_requires_for_build_wheel(config_settings) + needs


def _users_numba(needs):
    """A pin to the Numba that the installation will keep. pip hides the user's packages, but runs the user's Python."""
    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    version = next((numba.version for numba in metadata.distributions(name="numba", path=folders)), "")
    if not re.fullmatch(r"[\d.]+", version):  # Only a release is sure to be on an index.
        return []
    limits = [need for need in map(Requirement, needs) if need.name == "numba"]
    is_kept = all(version in need.specifier for need in limits if not need.marker or need.marker.evaluate())
    return [f"numba=={version}"] if is_kept else []


class Kernels(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        if version == "editable" or LEVELS == "none":
            return
        folder = Path(self._scratch.name, "prebuilt")
        # The builder's own settings must not reach code that others will load.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        variables["NUMBA_CACHE_DIR"] = self._scratch.name
        command = [sys.executable, "-m", "vicinal._ahead", LEVELS or "host", folder]
        if subprocess.run(command, cwd=Path(self.root, "src"), env=variables).returncode:
            if LEVELS:
                raise RuntimeError(f"The kernels that VICINAL_LEVELS={LEVELS} asks for failed to compile")
            self.app.display_warning("The kernels failed to compile, so each will be compiled on its first use.")
        elif folder.exists():
            build_data["force_include"][str(folder)] = "vicinal/_kernels/prebuilt"
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
