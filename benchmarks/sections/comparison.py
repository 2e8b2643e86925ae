"""Fit and query against the fastest peer."""

from benchmarks import oracle, ours, peers
from benchmarks.markdown import Table, duration, times
from benchmarks.race import fastest
from benchmarks.timing import best_run, rematch, run_once
from benchmarks.workloads import Workload, load_each

INTRODUCTION = """\
The speed-up is in fit + query, over the fastest peer that offers the search, in its fastest setting. Vicinal's answers
match naive float64 NumPy on a sample of the queries; "peer right" is the share of that sample on which the peer's rows
do."""


def run(workloads: list[Workload], only: str) -> None:
    table = Table(INTRODUCTION)
    speed_ups, query_speed_ups, warm_up = {}, {}, 0.0
    for name, problem in load_each(workloads, only, table.remarks):
        truth = oracle.sample_distances(problem)
        first = run_once(ours.contender(problem), problem)
        own = best_run(first.contender, problem)
        ours.verify(name, problem, truth, own)
        own, peer = rematch(own, fastest(peers.contenders(problem), problem), problem)

        warm_up += max(first.total - own.total, 0)
        speed_ups[name] = peer.total / own.total
        query_speed_ups[name] = peer.query / own.query
        table.add(
            {
                "workload": name,
                **problem.columns(),
                "fastest peer": peer.contender.name,
                "peer fit": duration(peer.fit),
                "peer query": duration(peer.query),
                "peer right": f"{oracle.agreement(problem, truth, peer.contender.found(peer.answer)):.0%}",
                "algorithm": ours.index(problem, problem.X).algorithm,
                "fit": duration(own.fit),
                "query": duration(own.query),
                "speed-up": times(speed_ups[name]),
            }
        )
    table.summarise("Speed-up in fit + query", speed_ups)
    table.summarise("In the query alone", query_speed_ups)
    if speed_ups:
        table.remarks.append(f"Not counted: first runs, which compile or load kernels, took {duration(warm_up)} more.")
    table.close()
