"""Peak memory of a call, results and pooled buffers included."""

import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

from bench.engines import ENGINES
from bench.measure import load
from bench.report import Report, Settings, ratio, table
from bench.workloads import BY_NAME, everyday, fields


def peaks(settings: Settings) -> Report:
    """Peak memory of the large workloads, by tracemalloc."""
    large = [w for w in everyday.WORKLOADS + fields.WORKLOADS if w.kind != "small"]
    rows = []
    # Each workload gets a new process, whose buffer pool is empty.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        load(["lazyjit"])
        for w in settings.chosen(large):
            # The kernels are then on disk, so the compiler's own memory is not counted.
            ENGINES["lazyjit"](w.fn, w.arguments(settings.scale)).run()
            rows.append({"name": w.name} | pool.submit(_peaks, w.name, settings.scale).result())
    shares = [row["lazyjit"] / row["numpy"] for row in rows]
    lines = [
        [row["name"], f"{row['numpy'] / 1e6:.1f}", f"{row['lazyjit'] / 1e6:.1f}", ratio(share)]
        for row, share in zip(rows, shares, strict=True)
    ]
    if rows:
        lines.append(["**geometric mean**", "", "", ratio(geometric_mean(shares))])
    caption = "Peak MB of a steady call: results, temporaries, pooled buffers and plans."
    return Report(table(caption, ["workload", "NumPy", "lazyjit", "share"], lines), rows)


def _peaks(name: str, scale: float) -> dict[str, int]:
    load(["lazyjit"])
    found = {}
    for engine in ("numpy", "lazyjit"):
        run, _ = ENGINES[engine](BY_NAME[name].fn, BY_NAME[name].arguments(scale))
        tracemalloc.start()
        run()  # what it leaves in the pool stays counted
        tracemalloc.reset_peak()
        run()
        found[engine] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return found
