"""Makes random projects, and after each change compares the harness with a fresh plain build."""

import argparse
import random
import shlex
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from differential.traits import TRAITS
from differential.world import MANNERS, World
from support import HARNESS

TRAITS_PER_PROJECT = 5
CHANGES_PER_PROJECT = 10
# The traits that each compiler can have, beyond those that need nothing.
COMPILERS = {
    "gcc": {"gcc", "gtest", "cuda"},
    "gcc14": {"gcc", "modules"},
    "clang19": {"clang", "gtest", *(["modules"] if shutil.which("clang-scan-deps-19") else [])},
}


class Difference(AssertionError):
    """The harness and plain CMake disagree."""


def compare(directory, seed, changes, *, compilers=COMPILERS, harness=HARNESS):
    """Take one project through so many changes. Return counts of what was tried and skipped."""
    chance = random.Random(seed)
    compiler = chance.choice(sorted(compilers))
    # One trait that the harness cannot trace has it redo everything, and so hides the others.
    is_traceable = seed % 2 == 0
    fitting = [
        name
        for name, trait in TRAITS.items()
        if trait.needs in ("", *compilers[compiler]) and (trait.is_traceable or not is_traceable)
    ]
    names = chance.sample(fitting, TRAITS_PER_PROJECT)
    world = World(directory, names, compiler, harness, is_lean=False)
    world.by_harness()
    story, counts = [f"seed {seed}, {compiler}, with {', '.join(world.names)}"], Counter()
    while counts["changes"] < changes:
        story.append(_change(world, chance))
        ours, plain = world.by_harness(), world.by_plain_cmake()
        # Otherwise a trait has no effect, and tests nothing.
        assert plain.is_green == (not world.off), (story, plain)
        if ours != plain:
            raise Difference("\n".join([*story, f"the harness: {ours}", f"plain CMake: {plain}"]))
        counts["runs with no change" if story[-1] == "nothing" else "changes"] += 1
        counts["configures skipped"] += "was not run" in world.last.log("configure")
        counts["builds skipped"] += "no work to do" in world.last.log("build")
    return counts


def _change(world, chance):
    """Change something, and say what."""
    roll = chance.random()
    if roll < 0.1:
        return "nothing"
    if roll < 0.15:
        world.write(world.source / f"note{chance.randrange(3)}.h", str(roll))
        return "an idle file"
    if roll < 0.2:
        shutil.rmtree(world.directory / "work")
        return f"the work directory removed, and {_change(world, chance)}"
    # Turning inputs on again lets the project be green, and brings old objects back.
    name = chance.choice(sorted(world.off) if world.off and roll < 0.5 else world.names)
    world.flip(name, manner := chance.choice(MANNERS))
    return f"{name} turned {'off' if name in world.off else 'on'}, {manner}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0, help="of the first project")
    parser.add_argument("--harness", type=shlex.split, default=HARNESS, help="another command")
    given = parser.parse_args()
    total, seed = Counter(), given.seed
    while (left := given.changes - total["changes"]) > 0:
        with tempfile.TemporaryDirectory(prefix="differential-") as directory:
            changes = min(left, CHANGES_PER_PROJECT)
            try:
                total += compare(Path(directory).resolve(), seed, changes, harness=given.harness)
            except Difference as difference:
                sys.exit(f"They differ, after these changes:\n{difference}")
        print(f"seed {seed}: no difference so far in {dict(total)}", flush=True)
        seed += 1


if __name__ == "__main__":
    main()
