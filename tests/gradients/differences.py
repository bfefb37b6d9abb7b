"""Compare gradients with central differences, along random directions."""

import hashlib
import linecache
import re
import warnings

import numpy as np

import lazyjit


def defined(text, **names):
    """The namespace of a module with this source."""
    filename = f"objective_{hashlib.sha1(text.encode()).hexdigest()[:12]}.py"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace = {"__name__": "objectives", "np": np, "lazyjit": lazyjit, **names}
    exec(compile(text, filename, "exec"), namespace)
    return namespace


def weighed(results):
    """A scalar to which every finite float in some nested results matters."""
    if isinstance(results, tuple | list):
        return sum([weighed(item) * (1 + 0.25 * k) for k, item in enumerate(results)], 0.0)
    if not isinstance(results, np.ndarray | np.generic) or results.dtype.kind not in "fc":
        return 0.0
    flat = np.ravel(results)
    weights = np.cos(1.0 + np.arange(flat.size))
    if results.dtype.kind == "c":
        flat = flat.real + 0.5 * flat.imag
    return (np.where(np.isfinite(flat), flat, 0) * weights).sum()


def objective(source, arrays, **names):
    """A function of a dict of the floats among the arrays, from statements that end with `; `."""
    *statements, last = source.split("; ")
    used = {
        name: arrays[name] for name in re.findall(r"(?<![.'\"])\b\w+", source) if name in arrays
    }
    floats = {name: x for name, x in used.items() if np.asarray(x).dtype == np.float64}
    lines = [f"{name} = {'floats' if name in floats else 'used'}[{name!r}].copy()" for name in used]
    body = "".join(f"    {x}\n" for x in [*lines, *statements, f"return weighed(({last},))"])
    text = f"def objective(floats):\n{body}"
    return defined(text, used=used, weighed=weighed, **names)["objective"], floats


def _moved(point, direction, step):
    return {name: x + step * direction[name] for name, x in point.items()}


def _dot(a, b):
    return sum([(a[name] * b[name]).sum() for name in a])


def _directions(point, seed):
    rng = np.random.default_rng(seed)
    return {name: rng.normal(size=np.shape(x)) for name, x in point.items()}


def central(function, point, direction, step):
    ahead, behind = (function(_moved(point, direction, s)) for s in (step, -step))
    return (ahead - behind) / (2 * step)


def assert_slope(function, point, *, step=1e-6, tolerance=1e-6):
    """Check the value and the gradient of a function of a dict. Returns the gradient."""
    with warnings.catch_warnings(action="ignore"):
        value, gradient = lazyjit.value_and_grad(function)(point)
        direction = _directions(point, 0)
        plain, slope = function(point), central(function, point, direction, step)
    np.testing.assert_allclose(value, plain, rtol=1e-9, atol=1e-9)
    assert {k: (x.shape, x.dtype) for k, x in gradient.items()} == {
        k: (x.shape, x.dtype) for k, x in point.items()
    }
    size = _dot(gradient, gradient) ** 0.5 + 1e-3 * (abs(plain) + 1)
    assert abs(_dot(gradient, direction) - slope) <= tolerance * size, (
        f"the slope is {_dot(gradient, direction)}, and differences give {slope}"
    )
    return gradient


def along_a_direction(function, point):
    """The function that gives a derivative of this one, so that its gradient is of second order."""
    direction, gradient = _directions(point, 1), lazyjit.grad(function)
    return lambda floats: _dot(gradient(floats), direction)
