"""Random statements: definitions, views, writes, side effects, helpers, branches and loops."""

import re
import textwrap

import numpy as np

from tests.fuzz.expressions import Expressions
from tests.fuzz.forms import VIEWS, WRITES
from tests.fuzz.inputs import INTEGER
from tests.fuzz.preconditions import require

LOCAL_NAME = re.compile(r"(?<![\w.'])(?:[abcsk]|[vi]\d+)\b(?!')")


def _block(header, statements):
    return header + "\n" + textwrap.indent("\n".join(statements), "    ")


class Statements(Expressions):
    """Every statement but a definition keeps each variable's shape and dtype."""

    def __init__(self, random, scope, names):
        super().__init__(random, scope, names)
        self.helpers = []

    def statement(self, name, form=None):
        """One that defines the name, or else has an effect. A form is tried on an odd layout."""
        if form is None:
            return self._definition(name) if name else self._effect()
        if form in WRITES:
            return self.filled(form, self._target())
        x = self.scrambled(self.operand(0) if self.restlessness else self.variable())
        return f"{name} = {self.filled(form, x) if form in VIEWS else self.from_form(form, x)}"

    def _definition(self, name):
        if self.chance(0.15):
            return f"{name} = {self.viewed(self.variable())}"
        text = self.expression(self.choose(1, 1, 1, 2, 2, 2, 3)).text
        return f"{name} = {self._in_helper(text, 'return ') if self.chance(0.1) else text}"

    def _effect(self):
        forms, weights = zip(*self._EFFECTS, strict=True)
        return self.random.choices(forms, weights)[0](self)

    def _in_helper(self, text, prefix=""):
        """A call of a new function that runs `text`."""
        call = f"helper{len(self.helpers)}({', '.join(sorted(set(LOCAL_NAME.findall(text))))})"
        source = _block(f"{self.choose('', '', '@nested' + chr(10))}def {call}:", [prefix + text])
        exec(source, self.scope)
        self.helpers.append(source)
        return call

    def _target(self):
        x = self.variable()
        for _ in range(self.choose(0, 1, 1, 2)):
            x = self.viewed(x)
        require(isinstance(x.value, np.ndarray) and x.value.flags.writeable)
        return x

    def _value_for(self, x, shape=None):
        shape = x.shape if shape is None else shape
        if self.chance(0.2):
            value = self.scalar(x.dtype.kind)
        else:
            value = self.fitted(self.operand(self.choose(0, 1, 2)), shape)
        return f"castable({value}, np.{x.dtype})"

    def _write(self):
        x = self._target()
        operator = self.choose(*{"b": "|&^", "c": "+-", "f": "+-*/"}.get(x.dtype.kind, "++-*^&"))
        match self.random.randrange(15):
            case 0 | 1 if x.ndim:
                part = self.sliced(x)
                text = f"{part} = {self._value_for(part)}"
            case 2 | 3 if x.ndim:
                part = self.sliced(x)
                value = f"updating({self._value_for(part)}, {part}, {operator!r})"
                text = f"{part} {operator}= {value}"
            case 4:
                where = f", where={self.mask(x)}" * self.chance(0.7)
                name = self.choose("add", "subtract")
                text = f"np.{name}({self.partner(x, 1)}, {self.other(x, 0)}, out={x}{where})"
            case 5:
                text = f"{x}[{self.mask(x)}] = {self._value_for(x, ())}"
            case 6:
                mask = self.mask(x)
                text = f"{x}[{mask}] = {x}[{mask}] {operator} {self._value_for(x, ())}"
                text = text.replace(" = ", " = castable(", 1) + f", np.{x.dtype})"
            case 7 if x.ndim:
                index = self.indices(x.shape[0])
                value = self._value_for(x, index.shape + x.shape[1:])
                terms = f"in_turn(np.array({value}).astype(np.{x.dtype}))"
                at = f"np.add.at(in_turn({x}), {index}, {terms})"
                text = self.choose(f"{x}[{index}] = {value}", f"{x}[{index}] += {value}", at)
            case 8 if x.ndim == 2:
                text = f"np.fill_diagonal({x}, {self.choose(0, 1, INTEGER)})"
            case 9:
                text = f"np.copyto({x}, {self._value_for(x)}, where={self.mask(x)})"
            case 10 if x.text in self.names:
                return f"{x} {operator}= {self._value_for(x)}"
            case 11 | 12 | 13:
                text = self.filled(self.random.choice(WRITES), x)
            case _:
                text = f"{x}[...] {self.choose('', operator)}= {self._value_for(x)}"
        return self._in_helper(text) if self.chance(0.1) else text

    def _rebinding(self):
        x = self.variable()
        require(x.ndim > 0)
        value = f"({x} {self.choose('+', '-')} {self.other(x, 2)})"
        return f"{x} = castable({value}, np.{x.dtype}).astype(np.{x.dtype})"

    def _observation(self):
        x = self.variable()
        seen = self.choose(x.text, f"copy.copy({x})", f"{self.fitted(x, ())}.item()")
        return f"log.append({seen})"

    def _body(self):
        return [
            self.random.choice([self._write] * 3 + [self._rebinding])()
            for _ in range(self.choose(1, 1, 2))
        ]

    def _branch(self):
        x = self.variable()
        test = self.choose(
            f"{self.mask(x)}.{self.choose('any', 'all')}()",
            f"{self.fitted(x, ())} != 1",
            f"np.count_nonzero({self.mask(x)}) % 2",
            "s > 0.6",
            f"{INTEGER} == 2",
            "box.rate * s < 1",
        )
        text = _block(f"if {test}:", self._body())
        return f"{text}\n{_block('else:', self._body())}" if self.chance(0.4) else text

    def _loop(self):
        name = f"i{len(self.integers)}"
        self.scope[name] = 0
        self.integers.append(name)
        try:
            body = self._body()
        finally:
            self.integers.pop()
        if self.chance(0.75):
            return _block(f"for {name} in range({self.choose(2, 3, INTEGER)}):", body)
        header = f"{name} = 0\nwhile {name} < 2 and {self.mask(self.variable())}.any():"
        return _block(header, [*body, f"{name} += 1"])

    def _caught_error(self):
        x, index = self.variable(), self.indices(9)
        use = self.choose("log.append({})", "unused = {}").format(f"{x}[{index} * {INTEGER}]")
        writes = [self._write() for _ in range(self.choose(0, 1, 2))]
        attempt = [*writes[:1], use, *writes[1:]]
        return f"{_block('try:', attempt)}\n{_block('except IndexError:', ['log.append(None)'])}"

    _EFFECTS = (
        (_write, 30),
        (_rebinding, 3),
        (_observation, 2),
        (_branch, 4),
        (_loop, 5),
        (_caught_error, 2),
    )
