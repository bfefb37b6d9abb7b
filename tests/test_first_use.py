"""Most of the package is imported on first use, which must be all that a program notices."""

import json

from tests.backends.cpu.kernels import python

# Import what is rarely needed where it is used, before raising either bound.
MOST_OWN_MODULES, MOST_OTHER_MODULES = 250, 30
UNNEEDED = (
    *("numba", "llvmlite.binding", "scipy", "logging", "hashlib"),
    *("numpy.fft", "numpy.ma", "numpy.polynomial", "numpy.random"),
    *("lazyjit.schedule", "lazyjit.ir.maths.exponential", "lazyjit.backends.cpu.builder"),
    *("lazyjit.frontend.operations.products", "lazyjit.loops.running", "lazyjit.gradients"),
)
SOFTMAX = """
    import json, platform, sys
    import numpy as np

    before = set(sys.modules)
    import lazyjit

    @lazyjit.trace
    def softmax(x):
        weights = np.exp(x - x.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    assert (softmax(np.ones((300, 256))) == 1 / 256).all()
    assert lazyjit.metrics.counter_value("KernelLaunch")
    needs_llvm = (sys.platform, platform.machine()) != ("linux", "x86_64")
    print(json.dumps([needs_llvm, sorted(set(sys.modules) - before)]))
"""
VARIED = """
    import sys, warnings
    import numpy as np
    import lazyjit

    lazyjit.set_option("backend", "numpy")

    def varied(x):
        spectrum = np.fft.rfft(np.sort(x)) * np.fft.rfftfreq(x.shape[-1])
        noise = np.random.default_rng(0).random(len(x))
        curve = np.polynomial.polynomial.polyval(noise, np.r_[1.0, 2.0])
        joined = np.concatenate([x, x.T @ x]).std(0) + np.add.reduce(x) + np.tanh(x).take(0)
        return abs(spectrum).sum() + np.linalg.norm(curve) + np.median(joined)

    x = np.linspace(0, 1, 200 * 200).reshape(200, 200)
"""


def test_a_warm_start_imports_few_modules(tmp_path):
    for _ in range(2):
        printed = python(SOFTMAX, LAZYJIT_CACHE_DIR=str(tmp_path), LAZYJIT_VALIDATE_IR="")
    needs_llvm, modules = json.loads(printed)
    own = [name for name in modules if name.startswith("lazyjit")]
    assert len(own) <= MOST_OWN_MODULES
    assert set(UNNEEDED) & set(modules) <= (
        {"llvmlite.binding", "logging"} if needs_llvm else set()
    )
    others = {name.partition(".")[0] for name in modules}
    assert needs_llvm or len(others) <= MOST_OTHER_MODULES


def test_a_trace_that_imports_its_rules_runs_the_same_graphs_as_any_other():
    source = """
    def observe():
        traced = lazyjit.trace(varied)
        with lazyjit.metrics.scope() as counted:
            results = [traced(x), traced(x)]
        kept = {name: count for name, count in counted.items() if "Compile" not in name}
        return results, kept, traced._dispatcher.dump()

    lazyjit.trace
    assert "numpy.fft" not in sys.modules and "numpy.random" not in sys.modules
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first, later = observe(), observe()
    assert first == later, (first, later)
    print(np.allclose(first[0], varied(x)), "RunGraph" in first[2])
    """
    assert python(VARIED + source) == "True True"


def test_threads_may_need_a_module_of_rules_at_the_same_moment():
    source = """
    import threading

    sys.setswitchinterval(1e-5)
    start, results = threading.Barrier(4), []

    def work():
        traced = lazyjit.trace(varied, strict=True)
        start.wait()
        results.append(traced(x))

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    print(len(results), len(set(results)), np.allclose(results, varied(x)))
    """
    assert python(VARIED + source) == "4 1 True"


def test_no_module_minds_the_error_state_or_the_filters_of_the_trace_that_imports_it():
    source = """
        import importlib, pkgutil, warnings
        import numpy as np
        import lazyjit

        lazyjit.trace
        np.seterr(all="raise")
        warnings.simplefilter("error")
        count = 0
        for package in ("frontend.operations", "ir.maths", "tracing.hooks"):
            parent = importlib.import_module(f"lazyjit.{package}")
            for module in pkgutil.iter_modules(parent.__path__):
                if module.name != "linked":  # which imports Numba
                    count += bool(importlib.import_module(f"{parent.__name__}.{module.name}"))
        print(count)
    """
    assert int(python(source)) > 50
