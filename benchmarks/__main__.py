"""The command line."""

import argparse
import sys
import time
import traceback

from benchmarks.blas import choose_kernels


def main() -> None:
    choose_kernels()
    # Imported late because OpenBLAS reads its environment once, as it loads.
    from benchmarks import machine
    from benchmarks.sections import AIDS, SECTIONS

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Print the benchmark as Markdown.")
    parser.add_argument(
        "sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)} (default: all figures)"
    )
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="run the workloads whose names contain this")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.sections if name not in SECTIONS]:
        parser.error(f"unknown section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")

    print(f"## Machine\n\n{machine.describe()}", flush=True)
    failed = []
    for name in arguments.sections or [name for name in SECTIONS if name not in AIDS]:
        print(f"\n## {name.capitalize()}\n", flush=True)
        start = time.monotonic()
        try:
            SECTIONS[name](arguments.only)
        except Exception:  # A whole run takes an hour, which one section's fault should not waste.
            traceback.print_exc()
            failed.append(name)
        print(f"\nThis section took {time.monotonic() - start:.0f} s.", flush=True)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
