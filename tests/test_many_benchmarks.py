"""The benchmark's races of many tables, quantized tables and one bag, at a small size."""

import re

from benchmarks import contestants, many, race, serving, workloads
from benchmarks.workloads import FORWARD


def test_the_stock_contestants_agree_with_ours_and_are_reported():
    stock = [contestants.LOOKUP_SPARSE, contestants.SEGMENT_SUM]
    with race.line_up([contestants.OURS, contestants.GATHER, *stock]) as everyone:

        def run(workload, *peers):
            field = {name: everyone[name] for name in (contestants.OURS, *peers)}
            return race.run(field, workload, FORWARD, rounds=1)

        tables = run(workloads.ManyWorkload("small", 2, 50, 3, 4, 5), *stock)
        packed = run(workloads.QuantizedWorkload("small", 4, 50, 64, 4, 5))
        one_bag = run(workloads.Workload("small", 50, 3, 1, 5), contestants.GATHER)
    assert all(f"| {name} | " in many.describe([tables])[-1] for name in stock)
    text = "\n".join(serving.describe([packed, one_bag]))
    assert "| 6.40× |" in text
    assert re.search(r"\| gather and sum \| [\d.,]+ ", text)
