"""The benchmark's races of sparse_sum and routed_matmul, at a small size."""

import re

from benchmarks import contestants, coo, race, routed, workloads


def test_the_stock_contestants_agree_with_ours_and_are_reported():
    sums = [contestants.OURS, *contestants.STOCK_SUMS]
    products = [contestants.OURS, *contestants.STOCK_ROUTED]
    with race.line_up(sums + products[1:]) as everyone:

        def run(names, workload, job):
            return race.run({name: everyone[name] for name in names}, workload, job, rounds=1)

        summing = run(sums, workloads.CooWorkload(50, (0, 2, 3), False), workloads.BACKWARD)
        routing = run(products, workloads.RoutedWorkload("small", 9, 4, 3, 2), workloads.GRADIENTS)
    assert re.search(r"\| backward \| [\d.,]+ \[[\d.,]+\] \|", coo.describe([summing])[1])
    assert all(f"| {name} | " in routed.describe([routing])[1] for name in products)
