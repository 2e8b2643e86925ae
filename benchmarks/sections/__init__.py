"""The sections. Each takes the substring that selects workloads, and prints Markdown."""

from collections.abc import Callable
from functools import partial

from benchmarks import workloads
from benchmarks.sections import (
    bounds,
    changing,
    cluster,
    commands,
    comparison,
    density,
    editing,
    latency,
    mapped,
    memory,
    peaks,
    planner,
    promises,
    reading,
    selection,
    startup,
    suspects,
    switching,
)
from benchmarks.sweep import section as sweep

SECTIONS: dict[str, Callable[[str], None]] = {
    "search": partial(comparison.run, workloads.SEARCH),
    "metrics": partial(comparison.run, workloads.METRICS),
    "radius": partial(comparison.run, workloads.RADIUS),
    "switching": switching.run,
    "planner": planner.run,
    "peaks": peaks.run,
    "latency": latency.run,
    "adding": changing.run,
    "removing": changing.run_removals,
    "startup": startup.run,
    "memory": memory.run,
    "mapped": mapped.run,
    "dask": cluster.run_speed,
    "dask-memory": cluster.run_memory,
    "dask-sizing": cluster.run_sizing,
    "selection-speed": selection.run_speed,
    "selection-accuracy": selection.run_accuracy,
    "promises": promises.run,
    "bayes-generated": bounds.run_generated,
    "bayes-published": bounds.run_published,
    "bayes-rivals": bounds.run_rivals,
    "suspects": suspects.run,
    "suspects-clean": suspects.run_clean,
    "suspects-classes": suspects.run_many_classes,
    "density": density.run,
    "editing": editing.methods,
    "prototypes": editing.prototypes,
    "resampling": editing.resampling,
    "growth": editing.growth,
    "reading": reading.run,
    "commands": commands.run,
    "sweep": sweep.run,
    "commands-odd": commands.run_odd,
}
