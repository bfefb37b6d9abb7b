"""Small scripts, written by hand or taken from a traced call."""

import numpy as np

import lazyjit
from lazyjit.replay import codegen, ir
from lazyjit.replay.validate import validate_script

MISSED = "missed"


def traced_script(function, *args):
    traced = lazyjit.trace(function)
    traced(*args)
    (replay,) = traced._dispatcher._replays
    return replay.script


def compiled(prologue, body):
    script = ir.Script(prologue, body)
    validate_script(script)
    return codegen.generate(script, ir.Literal(MISSED), None, is_entry=True)


def of_type(steps, kind):
    return [step for step in steps if type(step) is kind]


def total_of_integers():
    """A prologue that takes four integers, the step that sums them, and that step's result."""
    script = traced_script(lambda x: x.sum(), np.arange(4))
    (run,) = of_type(script.body, ir.RunGraph)
    return script.prologue, run, run.targets[0]
