import os
import shutil
import sys

import pytest

from runtime.installation import HELPER, Installation, output_of


@pytest.fixture
def cold(tmp_path):
    return Installation(tmp_path)


@pytest.fixture
def warm(cold):
    assert cold.run() == "42 compiled"
    return cold


def test_a_second_process_loads_the_kernel_without_waking_the_compiler(warm):
    code = "call(); print('numba.np.linalg' in sys.modules); call('float64')"
    assert warm.run(code) == "42 loaded, False, 42.0 compiled"


def test_editing_an_inlined_function_in_another_file_replaces_the_entry(warm):
    (warm.kernels / "helper.py").write_text(HELPER.replace("1", "2"))
    assert warm.run() == "43 compiled"
    assert len(warm.entries()) == 1


def test_a_process_whose_sources_changed_under_it_saves_nothing(cold):
    assert cold.run(f"open({str(cold.kernels / 'helper.py')!r}, 'a').write('# edited'); call()") == "42 compiled"
    assert cold.entries() == []


def test_target_and_bounds_checking_have_entries_of_their_own(warm):
    assert warm.run(NUMBA_CPU_NAME="generic") == "42 compiled"
    assert warm.run(NUMBA_BOUNDSCHECK="1") == "42 compiled"
    assert warm.run() == "42 loaded"


def test_damaged_and_misplaced_entries_are_misses_and_get_repaired(cold):
    code = "call('int64'); call('float64'); call('int32'); call('float32')"
    compiled = cold.run(code)
    emptied, cut, flipped, misplaced = cold.entries()
    misplaced.write_bytes(emptied.read_bytes())
    emptied.write_bytes(b"")
    cut.write_bytes(cut.read_bytes()[:500])
    contents = bytearray(flipped.read_bytes())
    contents[len(contents) // 4] ^= 1
    flipped.write_bytes(contents)

    assert cold.run(code) == compiled == "42 compiled, 42.0 compiled, 42 compiled, 42.0 compiled"
    assert cold.run(code) == compiled.replace("compiled", "loaded")


def test_cold_processes_at_once_compile_each_signature_once(cold):
    processes = [cold.start(f"call({dtype!r})") for dtype in ("int64", "float64", "int64")]
    assert sorted(map(output_of, processes)) == ["42 compiled", "42 loaded", "42.0 compiled"]
    assert len(cold.entries()) == 2
    assert cold.run("call('int64'); call('float64')") == "42 loaded, 42.0 loaded"


@pytest.mark.parametrize("fate", ["dies", "stalls"])
def test_a_process_that_never_finishes_compiling_holds_up_no_other(cold, fate):
    holder = cold.start("""
        from vicinal._runtime import cache
        cache.save = lambda *_: (print(flush=True), time.sleep(120))
        call()
    """)
    with holder:
        holder.stdout.readline()
        if fate == "dies":
            holder.kill()
        patience = 1e6 if fate == "dies" else 0.1
        try:
            assert (
                cold.run(f"from vicinal._runtime import cache; cache._LONGEST_WAIT = {patience}; call()")
                == "42 compiled"
            )
        finally:
            holder.kill()


def test_kernels_are_compiled_though_numba_is_told_not_to(cold):
    code = "call(); import numba; print(numba.njit(call) is call)"
    assert [cold.run(code, NUMBA_DISABLE_JIT="1") for _ in range(2)] == ["42 compiled, True", "42 loaded, True"]


def test_a_read_only_install_uses_the_users_folder_or_runs_uncached(cold):
    # A file in the folder's place stops root too, which permissions would not.
    (cold.kernels / "__pycache__").touch()
    assert [cold.run(), cold.run()] == ["42 compiled", "42 loaded"]
    shutil.rmtree(cold.user_cache)
    cold.user_cache.touch()
    assert cold.run() == "42 compiled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_what_others_can_write_is_passed_over_and_made_private(cold):
    assert cold.run("os.umask(0); call()") == "42 compiled"
    (entry,) = cold.entries()
    assert not (entry.stat().st_mode | entry.parent.stat().st_mode) & 0o022
    for path in (entry, entry.parent):
        path.chmod(path.stat().st_mode | 0o020)
    assert [cold.run(), cold.run()] == ["42 compiled", "42 loaded"]
    assert not (entry.stat().st_mode | entry.parent.stat().st_mode) & 0o022


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can give a file away")
def test_only_the_users_and_the_installations_entries_are_loaded(warm):
    (entry,) = warm.entries()
    for path in (entry, entry.parent):
        os.chown(path, 54321, -1)
    assert warm.run() == "42 compiled"
    shutil.rmtree(warm.user_cache / "vicinal")
    os.chown(warm.kernels, 54321, -1)
    assert warm.run() == "42 loaded"


def test_numba_cache_dir_is_the_only_folder_used_when_set(warm):
    chosen = warm.root / "chosen"
    assert warm.run(NUMBA_CACHE_DIR=str(chosen)) == "42 compiled"
    assert len(list(chosen.rglob("*.kernel"))) == 1


def test_closures_from_one_factory_keep_their_own_code(cold):
    assert cold.run("print(make_constant(1)(), make_constant(2)())") == "1 2"


def test_kernels_run_uncached_when_the_private_api_is_gone(warm):
    code = "from numba.core.compiler import CompileResult; del CompileResult._rebuild, CompileResult._reduce; call()"
    assert warm.run(code) == "42 compiled"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_while_another_thread_compiles_can_compile(cold):
    code = """
        from numba.core.compiler_lock import global_compiler_lock
        held = threading.Event()

        def hold():
            with global_compiler_lock:
                held.set()
                time.sleep(0.3)

        threading.Thread(target=hold).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(60)
            call()
            sys.stdout.flush()
            os._exit(0)
        os.wait()
        call()
    """
    assert cold.run(code, PYTHONWARNINGS="ignore::DeprecationWarning") == "42 compiled, 42 loaded"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_while_llvm_calls_back_is_a_keyboard_interrupt(cold):
    # ctypes swallows any exception that is raised in a callback.
    code = """
        from numba.core.codegen import CPUCodeLibrary
        from numba.core.registry import cpu_target
        signal.signal(signal.SIGINT, signal.default_int_handler)
        presses = [signal.SIGINT]

        def press_ctrl_c(module, code):
            if presses:
                signal.pthread_kill(threading.main_thread().ident, presses.pop())
                time.sleep(0.1)
            CPUCodeLibrary._object_compiled_hook(module, code)

        engine = cpu_target.target_context.codegen()._engine
        engine.set_object_cache(press_ctrl_c, CPUCodeLibrary._object_getbuffer_hook)
        try:
            call()
        except KeyboardInterrupt:
            print("interrupted")
        call()
    """
    assert cold.run(code) == "interrupted, 42 compiled"
