"""The build backend, on a project that has the real settings and two tiny kernel files."""

import os
import runpy
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from runtime.installation import Installation
from vicinal._runtime import levels

ROOT = Path(__file__).parents[2]
needs_level = pytest.mark.skipif(levels.LEVEL is None, reason="this processor has no vector level")


@pytest.fixture
def project(tmp_path):
    Installation(tmp_path / "src")
    shutil.copytree(ROOT / "backend", tmp_path / "backend")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def build(project, hook="build_wheel", choice=""):
    command = [sys.executable, "-c", f"import vicinal_build; vicinal_build.{hook}('dist')"]
    variables = os.environ | {"PYTHONPATH": str(project / "backend"), "VICINAL_LEVELS": choice, "NUMBA_OPT": "0"}
    return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True, timeout=120)


def tag_and_kernels(project):
    (path,) = (project / "dist").iterdir()
    with zipfile.ZipFile(path) as wheel:
        return path.stem.rpartition("-")[2], sum(name.endswith(".kernel") for name in wheel.namelist())


@needs_level
def test_a_wheel_brings_kernels_that_load_whatever_the_builders_settings(project):
    assert build(project).returncode == 0
    tag, kernels = tag_and_kernels(project)
    assert tag != "any" and kernels == 2
    installation = Installation(project / "installed")
    shutil.unpack_archive(next((project / "dist").iterdir()), installation.root, "zip")
    assert installation.run() == "42 loaded"


@pytest.mark.parametrize(("hook", "choice"), [("build_editable", "host"), ("build_wheel", "none")])
def test_some_builds_compile_nothing(project, hook, choice):
    assert build(project, hook, choice).returncode == 0
    assert tag_and_kernels(project) == ("any", 0)


def test_kernels_that_fail_to_compile_fail_only_a_build_that_demands_them(project):
    (project / "src" / "vicinal" / "_ahead" / "__main__.py").write_text("1 / 0")
    demanding, plain = build(project, choice="host"), build(project)
    assert demanding.returncode and "VICINAL_LEVELS=host" in demanding.stderr
    assert plain.returncode == 0 and "compiled on its first use" in plain.stderr
    assert tag_and_kernels(project) == ("any", 0)


@pytest.mark.parametrize(
    ("version", "pins"), [("0.62.1", ["numba==0.62.1"]), ("0.61.2", []), ("0.62.1+g1a2b", []), (None, [])]
)
def test_the_build_asks_for_the_numba_that_the_user_will_keep(tmp_path, monkeypatch, version, pins):
    if version:
        (folder := tmp_path / f"numba-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: numba\nVersion: {version}\n")
    monkeypatch.setattr(site, "getsitepackages", lambda: [str(tmp_path)])
    monkeypatch.setattr(site, "ENABLE_USER_SITE", False)
    monkeypatch.delenv("VICINAL_LEVELS", raising=False)
    monkeypatch.chdir(ROOT)
    needs = runpy.run_path("backend/vicinal_build.py")["get_requires_for_build_wheel"]()
    assert [need for need in needs if "==" in need.partition(";")[0]] == pins
    assert any(need.startswith("scikit-learn") for need in needs)
