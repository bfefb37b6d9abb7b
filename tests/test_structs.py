"""A struct behaves as the frozen dataclass that it stands for."""

import copy
import pickle
from dataclasses import FrozenInstanceError, dataclass, field, replace

import pytest

from lazyjit.structs import struct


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
