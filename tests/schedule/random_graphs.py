"""Random graphs of every node kind, built below the frontend so that no shape is ruled out.

All values are int64, whose arithmetic wraps, so any order of summation gives the same bits.
"""

import random
from math import prod

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir import builder, casts, reducers
from lazyjit.ir.graph import Output, capture
from lazyjit.ir.nodes import Call, IndexMap, Primitive

BOOL = np.dtype(bool)
INT = np.dtype(np.int64)
EXTENTS = (1, 2, 3, 5, 9, 16, 17, 23, 40, 70)
MOST_ELEMENTS = 12_000


def apply(ufunc, *operands):
    formula = elementwise.formula(ufunc, (INT,) * (len(operands) + 1))
    shape = max((x.shape for x in operands), key=len)
    return builder.node(builder.nodes.Map(formula), operands, shape, INT)


def doubled(out, x):
    np.multiply(x, 2, out=out)


class RandomGraph:
    def __init__(self, seed, writes=0):
        self.writes = writes  # how much likelier writes to the inputs are made
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.extents = self.random.sample(EXTENTS, 3)
        self.values = []
        self.versions = {}  # the latest contents of each array that is written

    def shape(self):
        while True:
            shape = tuple(self.random.choices(self.extents, k=self.random.choice((1, 2, 2, 3))))
            if prod(shape) <= MOST_ELEMENTS:
                return shape

    def data(self, shape):
        steps = [self.random.choice((1, 1, 1, 1, 2, -1)) for _ in shape]
        whole = self.numbers.integers(
            -99, 99, [n * abs(k) for n, k in zip(shape, steps, strict=True)]
        )
        return builder.data(whole[(..., *(slice(None, None, step) for step in steps))])

    def recent(self):
        return self.values[-1 - min(int(self.random.expovariate(0.5)), len(self.values) - 1)]

    def region(self, source, shape, *, broadcasts):
        """A map from `shape` into `source`, or None if there is no room."""
        steps = [[0] * len(shape) for _ in source]
        offsets = [self.random.randrange(n) for n in source]
        free = list(range(len(source)))
        if self.random.random() < 0.2:
            self.random.shuffle(free)
        for axis, extent in enumerate(shape):
            fitting = [k for k in free if source[k] >= extent]
            exact = [k for k in fitting if source[k] == extent]
            if extent == 1 or (broadcasts and (not fitting or self.random.random() < 0.1)):
                continue
            if not fitting:
                return None
            dimension = (exact or fitting)[0]
            free.remove(dimension)
            step = 2 if source[dimension] > 2 * extent and self.random.random() < 0.3 else 1
            start = self.random.randint(0, source[dimension] - 1 - step * (extent - 1))
            if self.random.random() < 0.1:
                start, step = start + step * (extent - 1), -step
            steps[dimension][axis], offsets[dimension] = step, start
        return IndexMap(tuple(offsets), tuple(map(tuple, steps)))

    def shaped(self, shape, source=None):
        source = source or self.recent()
        if source.shape == shape and self.random.random() < 0.9:
            return source
        return builder.view(source, self.region(source.shape, shape, broadcasts=True), shape)

    def smaller(self, shape):
        return tuple(max(1, self.random.choice((n, n, n - 1, n - 2, n // 2, 1))) for n in shape)

    def indices(self, source):
        shape = self.shape()[:2]
        leading = source.shape[: self.random.randint(1, len(source.shape))]
        if prod(shape) * prod(source.shape[len(leading) :]) > MOST_ELEMENTS:
            shape = (3,)
        return [apply(np.remainder, self.shaped(shape), builder.param(n, INT)) for n in leading]

    def combine(self, x):
        ufunc = self.random.choice((np.add, np.subtract, np.multiply, np.bitwise_xor))
        return apply(ufunc, x, self.shaped(x.shape))

    def costly(self, x):
        return apply(np.add, x, apply(np.floor_divide, x, builder.param(7, INT)))

    def spread(self, x):
        shape = self.random.choice(self.values).shape
        return apply(np.subtract, self.shaped(shape), self.shaped(shape, x))

    def stencil(self, x):
        shape = self.smaller(x.shape)
        return apply(np.add, self.shaped(shape, x), self.shaped(shape, x))

    def position(self, x):
        return apply(np.add, x, self.shaped(x.shape, builder.iota(max(x.shape))))

    def reduce(self, x):
        axes = self.random.sample(range(len(x.shape)), self.random.randint(1, len(x.shape)))
        if self.random.random() < 0.2:
            where = self.shaped(x.shape, builder.iota(max(x.shape)))
            return builder.reduce(reducers.arg(np.maximum, INT), (x, where), tuple(sorted(axes)), 0)
        reducer = reducers.of_ufunc(self.random.choice((np.add, np.maximum)), INT)
        return builder.reduce(reducer, (x,), tuple(sorted(axes)))

    def normalise(self, x):
        total = self.reduce(x)
        return apply(np.subtract, x, builder.view(total, builder.identity(total.shape), x.shape))

    def gradient(self, x):
        """A sum down the columns, weighted by a function of each row's sum."""
        if len(x.shape) < 2:
            return x
        add = reducers.of_ufunc(np.add, INT)
        rows = builder.reduce(add, (x,), (len(x.shape) - 1,))
        self.values += [rows, self.costly(rows)]
        weights = builder.view(
            self.random.choice(self.values[-2:]), builder.identity(rows.shape), x.shape
        )
        return builder.reduce(add, (apply(np.multiply, x, weights),), (0,))

    def scan(self, x):
        return builder.scan(reducers.of_ufunc(np.add, INT), x, self.random.randrange(len(x.shape)))

    def concat(self, x):
        axis = self.random.randrange(len(x.shape))
        count = self.random.choice((2, 2, 3, 20)) if x.shape[axis] >= 20 else 2
        if x.shape[axis] < count:
            return x
        cuts = [0, *sorted(self.random.sample(range(1, x.shape[axis]), count - 1)), x.shape[axis]]
        shapes = [(*x.shape[:axis], n, *x.shape[axis + 1 :]) for n in np.diff(cuts).tolist()]
        return builder.concat([self.shaped(s, self.random.choice((x, None))) for s in shapes], axis)

    def reshape(self, x):
        return builder.reshape(x, self.random.choice(((prod(x.shape),), x.shape[::-1])))

    def gather(self, x):
        return builder.gather(x, self.indices(x))

    def call(self, x):
        return builder.node(Call(Primitive("doubled", doubled)), (x,), x.shape, INT)

    def update(self, x):
        shape = self.smaller(x.shape)
        region = self.region(x.shape, shape, broadcasts=False)
        if region is None:
            return x
        value = self.shaped(shape)
        if self.random.random() < 0.5:
            value = apply(np.add, value, builder.view(x, region, shape))
        if self.random.random() < 0.3:
            mask = builder.mapped(casts.cast(INT, BOOL), (self.odd(self.shaped(shape)),), shape)
            return builder.update(x, value, region, mask)
        return builder.update(x, value, region)

    def odd(self, x):
        return apply(np.bitwise_and, x, builder.broadcast(builder.const(1, INT), x.shape))

    def scatter(self, x):
        indices = self.indices(x)
        value = self.shaped(indices[0].shape + x.shape[len(indices) :])
        reducer = self.random.choice((None, reducers.of_ufunc(np.add, INT)))
        return builder.scatter(x, value, indices, reducer)

    def write(self, _):
        target = self.random.choice(list(self.versions))
        change = self.random.choice((self.update, self.update, self.combine, self.scatter))
        self.versions[target] = change(self.versions[target])
        return self.versions[target]

    def capture(self, operations):
        self.values = [self.data(self.shape()) for _ in range(3)]
        self.versions = {x: x for x in self.values[:2]}
        kinds = [self.combine] * 3 + [self.write, self.reduce, self.concat] * 2
        kinds += [self.costly, self.spread, self.stencil, self.position, self.normalise, self.scan]
        kinds += [self.reshape, self.gather, self.call, self.update, self.scatter, self.gradient]
        kinds = self.random.sample(kinds, self.random.randint(3, len(kinds)))
        kinds += [self.write] * self.writes
        for _ in range(operations):
            self.values.append(self.random.choice(kinds)(self.recent()))
        wanted = [self.values[-1], *self.random.sample(self.values, self.random.randint(0, 3))]
        outputs = [Output(node) for node in wanted]
        outputs += [Output(new, old) for old, new in self.versions.items() if new is not old]
        return capture(outputs)
