"""Random smooth programs with writes, views, branches and loops, and a check of each gradient."""

import gc
import random
import traceback
import warnings
from unittest import mock

import numpy as np

import lazyjit
from lazyjit.gradients import segments
from tests.gradients.differences import defined

# Each keeps its result near the size of its operand, so that long programs stay well conditioned.
UNARY = [
    "np.sin({})", "np.tanh({})", "np.arctan({})", "-{}", "0.7 * {}", "np.log1p({} ** 2)",
    "np.exp(-{} ** 2)", "np.sqrt(1 + {} ** 2)", "1 / (2 + np.cos({}))", "np.arcsinh({})",
    "np.cumsum({}, -1) / 3", "np.cumprod(np.cos({}), 0)", "np.roll({}, 1, 0)", "np.flip({})",
    "np.logaddexp.accumulate({}, 0)", "np.exp(1j * {}).imag", "np.fft.ifft({}).real",
    "np.fft.fft({}, axis=0).imag / 3", "{}.copy()", "np.asfortranarray({} + 0)",
]  # fmt: skip
BINARY = [
    "{} + {}", "{} - {}", "np.sin({}) * {}", "{} / (1.5 + np.sin({}))", "np.logaddexp({}, {})",
    "np.arctan2({}, 2 + np.cos({}))", "(1.5 + np.sin({})) ** np.cos({})",
    "abs(3 + np.sin({}) + 1j * {})",
]  # fmt: skip
REDUCTIONS = [
    "{}.sum({}) / 3", "{}.mean({})", "np.cos({}).prod({})", "np.tanh({}.var({}))",
    "np.logaddexp.reduce({}, {})",
]  # fmt: skip
# These only compute and look, in ways that end a graph.
BREAKS = ["bool(({}).sum() < 1e9)", "int(({}).mean() / 1e9)", "np.unique(np.ones(2))", "foreign()"]
MOST_ELEMENTS = 400


class Writer:
    """Writes a program a statement at a time, and runs each to learn the shapes."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        lengths = self.random.choice([(2, 3, 4), (1, 3, 5), (4, 6, 19), (3, 7, 40)])
        self.shapes = [(n,) for n in lengths] + [lengths[:2], lengths[:0:-1], lengths[1:]]
        self.shapes += [lengths] * int(np.prod(lengths) < MOST_ELEMENTS)
        self.inputs = {name: self._array() for name in ("x", "y", "data", "work")}
        self.values = {name: array.copy("K") for name, array in self.inputs.items()}
        self.lines = []

    def _array(self):
        array = self.rng.normal(size=self.random.choice(self.shapes))
        return np.asfortranarray(array) if self.random.random() < 0.2 else array

    def _value(self, text):
        return eval(text, {"np": np}, self.values)

    def _mask(self, shape):
        return f"np.array({(self.rng.random(shape) < 0.6).tolist()})"

    def _indices(self, length, count):
        return self.rng.integers(-length, length, count).tolist()

    def _slice(self, length):
        start = self.random.randrange(length)
        stop = self.random.randint(start + 1, length)
        inner = [f"{start}:{stop}", f"{start}::2", f"{start}::-1", ":", ":", "::-1"]
        return self.random.choice(inner + ["1:", ":-1"] * (length > 1))

    def view(self):
        """A view of a variable, which can be written."""
        text = self.random.choice(list(self.values))
        for _ in range(self.random.choice([0, 1, 1, 2])):
            shape = self._value(text).shape
            key = [self._slice(n) for n in shape]
            if len(shape) > 1 and self.random.random() < 0.3:
                axis = self.random.randrange(len(shape))
                key[axis] = str(shape[axis] // 2)
            forms = [f"{text}[{', '.join(key)}]"] * 4 + [f"{text}.T", f"{text}.reshape(-1)"]
            text = self.random.choice(forms + [f"{text}[:, None]"] * (len(shape) < 3))
        return text

    def fitted(self, text, shape):
        """An expression made to broadcast to a shape."""
        own = self._value(text).shape
        if len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1])):  # noqa: B905
            return text
        size, wanted = int(np.prod(own)), shape[self.random.randrange(len(shape)) :]
        count = int(np.prod(wanted))
        if count <= size:
            return f"({text}).ravel()[{size - count}:].reshape({wanted})"
        if count < 25:
            return f"({text}).ravel()[{self._indices(size, count)}].reshape({wanted})"
        return f"np.tile(({text}).ravel(), {-(-count // size)})[:{count}].reshape({wanted})"

    def expression(self, depth):
        if not depth:
            return self.view()
        a = f"({self.expression(depth - 1)})"
        shape = self._value(a).shape
        axis, kind = self.random.randrange(len(shape)), self.random.random()
        if kind < 0.25:
            return self.random.choice(UNARY).format(a)
        if kind < 0.35:
            return self.random.choice(REDUCTIONS).format(a, f"axis={axis}, keepdims=True")
        if kind < 0.55:
            return self.random.choice(self._rearranged(a, shape, axis))
        b = f"({self.fitted(self.expression(depth - 1), shape)})"
        if kind < 0.62:
            return f"np.where({self._mask(shape[-1:])}, {a}, {b})"
        if kind < 0.7:
            matrix = self.fitted(self.expression(depth - 1), wanted := (shape[-1], 3))
            return f"np.tanh({a} @ np.broadcast_to({matrix}, {wanted}) / 3)"
        return self.random.choice(BINARY).format(a, b)

    def _rearranged(self, a, shape, axis):
        length, is_small = shape[axis], np.prod(shape) < MOST_ELEMENTS
        width = self.random.randint(1, length)
        windows = f"np.lib.stride_tricks.sliding_window_view({a}, {width}, {axis})"
        forms = [f"np.take({a}, {self._indices(length, 3)}, {axis})", f"np.sin({windows}).mean(-1)"]
        forms += [f"np.concatenate([{a}, np.cos({a})], {axis})", f"np.pad({a}, 1)"] * int(is_small)
        forms += [f"np.diff({a}, axis={axis})"] * (length > 1)
        forms += [f"np.diagonal({a})", f"np.tril({a})"] * (len(shape) > 1)
        line = f"np.tile({a}.ravel(), {-(-120 // np.prod(shape))})[:120]"
        forms += [f"np.sin(np.lib.stride_tricks.sliding_window_view({line}, 35)).mean(0)[::4]"]
        mask = f"np.arange({shape[0]}) % 3 != 1"
        return [*forms, f"{a}[{mask}].sum(0, keepdims=True) / 2", f"{a}[{mask}][::-1]"]

    def write(self):
        target = self.view()
        shape, kind = self._value(target).shape, self.random.random()
        source = f"np.tanh({self.expression(self.random.randint(0, 2))})"
        if kind < 0.5:
            sign = self.random.choice(["=", "=", "+=", "-=", "*="])
            return f"{target}[...] {sign} {self.fitted(source, shape)}"
        if kind < 0.6 and shape[0] > 2:
            return f"{target}[1:-1] += 0.2 * np.sin({target}[2:] + {target}[:-2] - {target}[1:-1])"
        if kind < 0.7:
            mask = self._mask(shape[:1])
            return (
                f"{target}[{mask}] = np.broadcast_to({self.fitted(source, shape)}, {shape})[{mask}]"
            )
        if kind < 0.8:
            value = self.fitted(source, shape)
            return f"np.multiply({value}, 0.5, out={target}, where={self._mask(shape[-1:])})"
        value, places = self.fitted(source, (3, *shape[1:])), self._indices(shape[0], 3)
        return self.random.choice(
            [f"{target}[{places}] = {value}", f"np.add.at({target}, {places}, {value})"]
        )

    def statement(self):
        kind = self.random.random()
        if kind < 0.3:
            value = self.view() if kind < 0.1 else f"np.array({self.expression(2)})"
            return [f"v{len(self.values)} = {value}"]
        if kind < 0.34:  # the caller's array goes from having a gradient to having none
            look = BREAKS[0].format("work")
            return [
                f"work += {self.fitted('x', self.values['work'].shape)}",
                look,
                "work[...] = 1",
                look,
            ]
        if kind < 0.42:
            return [self.random.choice(BREAKS).format(self.view())]
        if kind < 0.52:
            body = [self.write(), *[BREAKS[0].format(self.view())] * (kind < 0.46), self.write()]
            return [
                f"for _ in range({self.random.choice([2, 3, 11, 19])}):",
                *map("    ".__add__, body),
            ]
        return [self.write()]

    def program(self):
        for _ in range(self.random.randint(2, 7)):
            self.lines += (lines := self.statement())
            exec("\n".join(lines), {"np": np, "foreign": int}, self.values)
            self.values.pop("_", None)
        terms = [f"np.sin({name} + {k}).sum()" for k, name in enumerate(self.values)]
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return {' + '.join(terms)}"])
        return f"def program({', '.join(self.inputs)}):\n{body}"


def _called(function, inputs, direction=(0, 0), step=0.0):
    """The result on copies of the inputs, and those copies."""
    arrays = [array.copy("K") for array in inputs]
    for array, way in zip(arrays, direction, strict=False):
        array += step * way
    return function(*arrays), arrays


def _check(text, inputs, rng, is_second_order):
    program = defined(text, foreign=gc.isenabled)["program"]
    ways = [rng.normal(size=array.shape) for array in inputs[:2]]

    def along(slopes):
        return (slopes[0] * ways[0]).sum() + (slopes[1] * ways[1]).sum()

    first = lazyjit.grad(program, (0, 1))
    function = (lambda *arrays: along(first(*arrays))) if is_second_order else program
    both = lazyjit.value_and_grad(function, (0, 1))
    want, written = _called(function, inputs)
    (value, slopes), arrays = _called(both, inputs)
    for got, plain in zip([value, *arrays], [want, *written], strict=True):
        np.testing.assert_allclose(got, plain, rtol=1e-7, atol=1e-7)
    for again, slope in zip(_called(both, inputs)[0][1], slopes, strict=True):
        np.testing.assert_array_equal(again, slope)
    size = 1e-3 + np.hypot(*map(np.linalg.norm, slopes))
    for step in (1e-5, 1e-7):  # the second for a program that bends sharply
        ahead, behind = (_called(function, inputs, ways, s)[0] for s in (step, -step))
        if abs(along(slopes) - (difference := (ahead - behind) / (2 * step))) < 1e-6 * size:
            return
    raise AssertionError(f"the slope is {along(slopes)}, and differences give {difference}")


def first_failure(seed, backend):
    """What is wrong with one program's gradient, or None. A lost dependence counts as wrong."""
    writer = Writer(seed)
    text = writer.program()
    limits = {"SPARE_BYTES": 0, "_STRETCH_OPERATIONS": 10} if seed % 2 else {"SPARE_BYTES": 1 << 24}
    with (
        mock.patch.multiple(segments, **limits),
        lazyjit.options(backend=backend),
        warnings.catch_warnings(action="ignore" if seed % 3 else "error"),
    ):
        try:
            _check(text, list(writer.inputs.values()), writer.rng, is_second_order=seed % 10 > 7)
        except NotImplementedError as error:
            # Foreign code could read what has been written to the caller's arrays.
            if "foreign" not in text or "isenabled() cannot be traced" not in str(error):
                return f"{error}\n{text}"
            lazyjit.metrics.counter("Refused").add()
        except Exception:
            return f"{traceback.format_exc(-3)}\n{text}"
    return None
