"""Run directories keep experiments under these keys, so a rename must not change them."""

from harness.model.matrix import Cell, CompilerRequest
from harness.triage.experiments.experiment import Experiment, ObjectSwap, PtxasChoice


def test_an_experiment_keeps_its_stored_key():
    cell = Cell(id="gcc12-cxx17-cpu", axes={"std": 17}, compiler=CompilerRequest(name="gcc12"))
    swap = ObjectSwap(own=("a.o",), flags=("-O0",), others=("b.o",), donor=cell)
    assert Experiment(cell=cell, cases=(("t", "A.b"),), mix=swap).key == "ea8afc369fcf"
    swap = ObjectSwap(assembled=(("a.o", PtxasChoice(flags=("-O0",))),))
    keys = [Experiment(cell=cell, mix=swap, rounds=rounds).key for rounds in (1, 8)]
    assert keys == ["48855f08ba7b", "4fd8a24f8532"]
