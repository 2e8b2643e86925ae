"""How close "auto" comes to the best algorithm."""

from benchmarks import oracle, ours
from benchmarks.markdown import Table, duration, times
from benchmarks.race import fastest
from benchmarks.timing import best_run, rematch
from benchmarks.workloads import SEARCH, load_each


def run(only: str) -> None:
    table = Table(f'Fit + query with `algorithm="auto"`, against the fastest of {", ".join(ours.ALGORITHMS)}.')
    ratios = {}
    for name, problem in load_each(SEARCH, only, table.remarks):
        chosen = ours.index(problem, problem.X)
        chosen.query(problem.Q, problem.k)  # compiles
        auto = best_run(ours.contender(problem), problem)
        likeliest_first = sorted(ours.ALGORITHMS, key=lambda algorithm: algorithm != chosen.algorithm)
        best = fastest([ours.contender(problem, algorithm) for algorithm in likeliest_first], problem)
        ours.verify(name, problem, oracle.sample_distances(problem), best)
        auto, best = rematch(auto, best, problem)

        ratios[name] = auto.total / best.total
        table.add(
            {
                "workload": name,
                "auto chose": chosen.algorithm,
                "auto took": duration(auto.total),
                "fastest": best.contender.name,
                "fastest took": duration(best.total),
                "auto / fastest": times(ratios[name]),
            }
        )
    table.summarise("Auto's time over the fastest algorithm's", ratios)
    table.close()
