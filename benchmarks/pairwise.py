"""Counts the cells that cover every pair of values, beside allpairspy."""

import time
from itertools import product

from allpairspy import AllPairs

from harness.matrix.select.pairwise import pairwise_cover
from harness.model.matrix import Cell, CompilerRequest

GRIDS = [(3,) * 5, (5, 4, 4, 3, 3, 3, 2, 2), (20, 5, 5, 5, 4), (4,) * 6, (10,) * 4]


def main() -> None:
    host = CompilerRequest(name="host")
    for sizes in GRIDS:
        axes = [[*map(str, range(size))] for size in sizes]
        cells = [
            Cell(id=str(row), axes={f"axis{n}": v for n, v in enumerate(row)}, compiler=host)
            for row in product(*axes)
        ]
        started = time.process_time()
        ours = len(pairwise_cover(cells))
        between = time.process_time()
        theirs = len([*AllPairs(axes)])
        seconds = f"{between - started:.3f} s against {time.process_time() - between:.3f} s"
        print(f"{sizes!s:26}{ours:4} against {theirs:4}: {ours / theirs:.2f}; {seconds}")


if __name__ == "__main__":
    main()
