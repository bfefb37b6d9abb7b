"""Structs behave as the frozen dataclasses and named tuples that they stand for."""

import copy
import pickle
from collections import namedtuple
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from lazyjit.structs import TupleStruct, struct


@struct(slots=True)
class Point:
    x: float
    y: float = 2
    note: str = field(default="", repr=False, compare=False, kw_only=True)


@struct()
class Length:
    x: float


@struct(eq=False, repr=False)
class Token:
    name: str


def test_it_prints_and_hashes_as_a_dataclass_does():
    twin = dataclass(frozen=True)(type("Length", (), {"__annotations__": {"x": float}}))
    assert (repr(Length(1.5)), hash(Length(1.5))) == (repr(twin(1.5)), hash(twin(1.5)))
    assert (repr(Point(1, note="a")), hash(Point(1, note="a"))) == ("Point(x=1, y=2)", hash((1, 2)))


def test_it_equals_only_its_own_kind():
    assert Point(1) == Point(y=2, x=1, note="ignored") != Point(1, 3)
    assert Length(1) not in [(1,), 1, Point(1)]
    assert Token("a") != Token("a")


@pytest.mark.parametrize("record", [Point(1, note="kept"), Length(1)])
def test_it_is_frozen_but_can_be_copied_pickled_and_replaced(record):
    with pytest.raises(FrozenInstanceError):
        record.x = 2
    with pytest.raises(FrozenInstanceError):
        del record.x
    for same in (copy.deepcopy(record), pickle.loads(pickle.dumps(record)), replace(record)):
        assert same == record
        assert getattr(same, "note", None) == getattr(record, "note", None)
    assert replace(record, x=5).x == 5


@pytest.mark.parametrize("args", [(), (1, 2, "a keyword")])
def test_wrong_arguments_are_refused(args):
    with pytest.raises(TypeError, match=r"Point\.__init__"):
        Point(*args)


class Span(TupleStruct):
    """Documented."""

    start: int
    stop: int = 10

    @property
    def length(self):
        return self.stop - self.start


class NamedSpan(Span):
    name: str


class Nothing(TupleStruct):
    pass


def test_a_tuple_struct_behaves_as_a_named_tuple_does():
    twin = namedtuple("Span", "start stop", defaults=[10])
    ours, theirs = Span(1), twin(1)
    for use in (repr, hash, list, lambda x: (x._asdict(), x._replace(stop=3), x._make([4, 5]))):
        assert use(ours) == use(theirs)
    for name in ("_fields", "_field_defaults", "__match_args__"):
        assert getattr(Span, name) == getattr(twin, name)
    assert (Span(stop=3, start=2).length, Span.__doc__, Nothing()) == (1, "Documented.", ())


def test_a_subclass_keeps_its_type_and_its_attributes_through_a_pickle():
    span = NamedSpan(1, 2)
    span.name = "first"
    loaded = pickle.loads(pickle.dumps(span))
    assert (type(loaded), loaded, loaded.name, type(Span(1))) == (NamedSpan, (1, 2), "first", Span)


def test_a_tuple_struct_refuses_wrong_fields():
    for wrong in (Span, lambda: Span(1, 2, 3), lambda: Span(1)._replace(step=2)):
        with pytest.raises(TypeError):
            wrong()
    for name in ("start", "step"):
        with pytest.raises(AttributeError):
            setattr(Span(1), name, 2)
