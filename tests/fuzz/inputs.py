"""The inputs of a random program: every dtype, layout and special value, written as source."""

import math
from dataclasses import dataclass, replace

import numpy as np

DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 complex64 complex128".split()
    + ["float32", "float64"] * 5
    + ["int64", "int32"]
)
LAYOUTS = ["C"] * 8 + ["F", "F", "rolled", "strided", "reversed", "cropped", "cropped"]
ODD_LAYOUTS = ["broadcast", "unaligned", "swapped", "readonly"]
FLAVOURS = ["round"] * 4 + ["any", "special"]
ALIASES = ["{}", "{}.view()", "{}.T", "{}[::-1]", "{}[1:]", "{}[..., :-1]", "{}[..., ::2]", "{}[0]"]
ARGUMENTS = ["a", "b", "c"]
OUTSIDE = ["G", "box.w", "table['x']"]  # a global, an attribute and an item
FLOATS = ["s", "box.rate"]
INTEGER = "k"
COUNTER, COUNTS = "box.at", range(4)  # an index that no two steady calls share
USUAL_SIZE = 3000
THREADED_SIZE = 300_000  # enough for threads, and for reductions to be split into blocks


def make(rng, dtype, shape, layout, flavour):
    """An array. `round` values sum exactly, and `special` sprinkles extremes among them."""
    dtype = np.dtype(dtype)
    if layout == "broadcast":
        return np.broadcast_to(_values(rng, dtype, shape[-1:], flavour), shape)
    if layout in ("strided", "cropped") and shape:
        part = slice(None, None, 2) if layout == "strided" else slice(1, -1)
        wide = 2 * shape[-1] if layout == "strided" else shape[-1] + 2
        return _values(rng, dtype, (*shape[:-1], wide), flavour)[..., part]
    array = _values(rng, dtype, shape, flavour)
    match layout:
        case "F" | "rolled" | "reversed" if not shape:
            return array[()]
        case "F":
            return array.copy(order="F")
        case "rolled":
            return np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0)
        case "reversed":
            return np.flip(array)
        case "unaligned":
            return np.ndarray(shape, dtype, bytearray(b"\0" + array.tobytes()), offset=1)
        case "swapped":
            return array.astype(dtype.newbyteorder())
        case "readonly":
            array.flags.writeable = False
    return array


def _values(rng, dtype, shape, flavour):
    size = math.prod(shape)
    if dtype.kind == "b":
        return (rng.random(size) < 0.5).reshape(shape)
    if dtype.kind == "c":
        return _values(rng, np.finfo(dtype).dtype, (2 * size,), flavour).view(dtype).reshape(shape)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        extremes = [np.nan, np.inf, -np.inf, -0.0, 0.0]
        if rng.random() < 0.3:
            extremes += [info.max, info.min, info.tiny, info.smallest_subnormal]
        drawn = rng.standard_normal(size) if flavour == "any" else rng.integers(-12, 13, size) / 4
    else:
        info = np.iinfo(dtype)
        extremes = [info.min, info.max, info.max - 1, 0]
        low, high = (info.min, info.max) if flavour == "any" else (max(info.min, -6), 6)
        drawn = rng.integers(low, high, size, dtype, endpoint=True)
    values = drawn.astype(dtype)
    if flavour == "special":
        chosen = rng.random(size) < 0.1
        values[chosen] = rng.choice(np.array(extremes, dtype), chosen.sum())
    return values.reshape(shape)


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int, ...]
    layout: str
    flavour: str
    alias: str = ""  # if set, a view of an earlier input stands in for a new array

    def source(self):
        made = f"make(rng, {self.dtype!r}, {self.shape}, {self.layout!r}, {self.flavour!r})"
        return f"{self.name} = {self.alias or made}"


def _lengths(random):
    """A few lengths for all of a program's axes, so that its shapes often agree."""
    ranges = [(1, 4), (2, 16), (17, 70), (17, 70), (71, 1200)]
    lengths = [random.randint(*random.choice(ranges)) for _ in range(3)]
    return [0, *lengths] if random.random() < 0.01 else lengths


def _room(shape):
    """The size if no axis were empty, since reductions and longer inputs reach that."""
    return math.prod(max(1, n) for n in shape)


def _full_shape(random, most_elements):
    if random.random() < 0.08:  # a batch of blocks, whose axes are short enough to be unrolled
        block = [random.randint(2, 12) for _ in range(random.randint(2, 3))]
        return [min(random.randint(17, 70), most_elements // math.prod(block) + 1), *block]
    lengths, rank = _lengths(random), random.choice([1, 1, 2, 2, 2, 2, 3, 3, 4])
    most = min(most_elements, THREADED_SIZE if random.random() < 0.02 else USUAL_SIZE)
    full = [random.choice(lengths) for _ in range(rank)]
    while _room(full) > most:
        full[random.randrange(rank)] = random.randint(1, 18)
    if most == THREADED_SIZE:
        full[random.randrange(rank)] *= most // _room(full)
    return full


def draw_inputs(random, most_elements):
    full = _full_shape(random, most_elements)
    rank = len(full)
    names = ARGUMENTS[: random.randint(1, 3)] + [n for n in OUTSIDE if random.random() < 0.2]
    usual_dtype = random.choice(DTYPES)
    inputs = []
    for name in names:
        shape = full
        if inputs and random.random() < 0.5:
            shape = [1 if random.random() < 0.15 else n for n in full[random.randint(0, rank) :]]
        dtype = usual_dtype if random.random() < 0.6 else random.choice(DTYPES)
        drawn = Input(name, dtype, tuple(shape), _layout(random), random.choice(FLAVOURS))
        if inputs and random.random() < 0.2:  # so that only its memory tells it from an alias
            drawn = replace(inputs[0], name=name)
        elif inputs and random.random() < 0.18 and full[0]:
            alias = random.choice(ALIASES).format(inputs[0].name)
            drawn = replace(drawn, alias=alias, dtype=inputs[0].dtype)
        inputs.append(drawn)
    return inputs


def _layout(random):
    return random.choice(ODD_LAYOUTS if random.random() < 0.03 else LAYOUTS)


def disturbed(random, inputs):
    """The inputs with something changed that a guard or a cache key must notice."""
    inputs = list(inputs)
    first, i = inputs[0], random.randrange(len(inputs))
    twins = [k for k, x in enumerate(inputs) if (x.dtype, x.shape) == (first.dtype, first.shape)]
    if twins[1:] and random.random() < 0.7:
        i = random.choice(twins[1:])
        alias = random.choice(["{}", "{}[::-1]", "{}.view()", "{}.view()"]).format(first.name)
        inputs[i] = replace(inputs[i], alias="" if inputs[i].alias else alias)
    elif random.random() < 0.15:  # the strides stay, so only the dtype tells
        width = np.dtype(inputs[i].dtype).itemsize
        alike = [dtype for dtype in DTYPES if np.dtype(dtype).itemsize == width]
        # What was chosen as exact for real numbers may not be for complex ones.
        real = [dtype for dtype in alike if np.dtype(dtype).kind != "c"]
        inputs[i] = replace(inputs[i], dtype=random.choice(real or alike))
    elif random.random() < 0.6:
        inputs[i] = replace(inputs[i], layout=random.choice(LAYOUTS[7:] + ODD_LAYOUTS))
    else:
        old, more = random.choice(first.shape), random.randint(1, 9)
        longer = (tuple(n + more if n == old else n for n in given.shape) for given in inputs)
        inputs = [replace(given, shape=shape) for given, shape in zip(inputs, longer, strict=True)]
    return inputs


def aliased(inputs):
    """For each input that only its memory tells from the first: the inputs, with it as a view."""
    for i, given in enumerate(inputs[1:], 1):
        if given == replace(inputs[0], name=given.name):
            yield [*inputs[:i], replace(given, alias=f"{inputs[0].name}.view()"), *inputs[i + 1 :]]


def call_source(random, inputs, count):
    """Statements that give every input new data, and every scalar a new value."""
    lines = [f"rng = np.random.default_rng({random.randrange(10**6)})"]
    lines += [given.source() for given in inputs]
    lines += [f"{name} = {random.choice([-2.0, -0.75, 0.5, 1.0, 1.25, 3.0])}" for name in FLOATS]
    lines += f"{INTEGER} = {random.randint(1, 3)}", f"{COUNTER} = {count}"
    return "\n".join([*lines, "log = []"])
