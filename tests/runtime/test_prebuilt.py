import os
import shutil
import sys

import numba
import pytest

from runtime.installation import Installation, output_of
from vicinal._runtime import levels

pytestmark = pytest.mark.skipif(levels.LEVEL is None, reason="this processor has no vector level")
needs_avx2 = pytest.mark.skipif("avx2" not in levels.FEATURES, reason="needs an x86 processor with AVX2")
X86 = {level.name: level for level in levels.X86_LEVELS}


def start_build(installation, choice):
    arguments = ["", choice, str(installation.kernels / "prebuilt")]
    code = f"import runpy; sys.argv = {arguments}; runpy.run_module('vicinal._ahead', run_name='__main__')"
    return installation.start(code, NUMBA_CACHE_DIR=str(installation.root / "scratch"))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    built = Installation(tmp_path_factory.mktemp("wheel"))
    output_of(start_build(built, "all"))
    return built.kernels / "prebuilt"


@pytest.fixture
def installed(wheel, tmp_path):
    installation = Installation(tmp_path)
    shutil.copytree(wheel, installation.kernels / "prebuilt")
    return installation


def test_each_level_gets_the_kernels_that_the_calls_need_wherever_it_is_installed(installed):
    assert len(installed.entries()) == 2 * len(levels.LEVELS)
    for path in [installed.kernels / "prebuilt", *installed.entries()]:
        path.chmod(0o777)  # as pip leaves them under a lax umask
    assert installed.run("call(); call('float64'); call('int8')") == "42 loaded, 42.0 loaded, 42 compiled"


@needs_avx2
def test_a_processor_that_lacks_one_feature_compiles_its_own(installed):
    listed = X86["avx2"].listed
    assert installed.run(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=listed + ",+aes") == "42 loaded"
    assert installed.run(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=listed.replace("+fma", "-fma")) == "42 compiled"


@pytest.mark.parametrize(
    ("features", "name"),
    [
        (X86["avx512-vpopcntdq"].features | {"avxvnni", "amx-tile"}, "avx512-vpopcntdq"),
        (X86["avx512"].features | {"avx512vnni"}, "avx512-vnni"),
        (X86["avx2"].features | {"avxvnni"}, "avx2-vnni"),
        (X86["sse4"].features | {"avx"}, "sse4"),
        (X86["avx512"].features - {"avx512vl"}, None),
        (frozenset({"sse2"}), None),
    ],
)
def test_the_best_level_is_chosen(features, name):
    assert levels.level_of(features, levels.X86_LEVELS) == X86.get(name)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("", "this call needs one that is not prebuilt"),
        ("numba_internals.TOOLCHAIN = 'another'", f"those that came are for Numba {numba.__version__} with LLVM"),
        ("levels.LEVEL = None", "those that came are for other processors"),
        ("cache.PREBUILT_FOLDER /= 'absent'", "none came with this installation"),
    ],
)
def test_a_terminal_is_told_once_why_it_waits(installed, before, reason):
    code = f"from vicinal._runtime import cache, levels, numba_internals\n{before}\ncall(); call('int8'); call('int16')"
    screen, terminal = os.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb", buffering=0) as stream:
        output, _ = installed.start(code, stderr=stream).communicate(timeout=120)
        stream.write(b"end\n")
        line, end = shown.readline().decode(), shown.readline().strip()
    assert output.splitlines()[0] == ("42 compiled" if before else "42 loaded")
    assert reason in line and end == b"end"


@pytest.mark.parametrize(
    ("fault", "message"),
    [("1 / 0", "ZeroDivisionError"), ("cache.save = lambda *_: None", "shifted was compiled but could not be kept")],
)
def test_a_build_that_goes_wrong_fails(tmp_path, fault, message):
    installation = Installation(tmp_path)
    with open(installation.kernels / "sample.py", "a") as file:
        file.write(
            f"import multiprocessing\nfrom vicinal._runtime import cache\nif multiprocessing.parent_process(): {fault}"
        )
    build = start_build(installation, "host")
    assert message in build.communicate(timeout=120)[1] and build.returncode
    assert not (installation.kernels / "prebuilt").exists()


def test_compiling_ahead_adds_the_rare_kernels_to_those_that_came(installed):
    code = "from vicinal._ahead.workers import compile_ahead; print(*compile_ahead(False, True, id).values())"
    assert installed.run(code) == "3"
    assert len(list((installed.kernels / "__pycache__").iterdir())) == 1
    assert installed.run("call('int8')") == "42 loaded"
