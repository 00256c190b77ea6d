"""Random operations on files: the patches lead from each step to the next, and a restore leads back to any."""

import random
import shlex
import shutil
from itertools import pairwise

import pytest

from tests.support.commands import answer, witty
from tests.workspace.shop import applied, patch_of, tree
from witty_insight.workspace.lines import differences

NAMES = ["a", "b.txt", "d", "d/a", "d/e/f", "g/a b", "g/龙", 'q"\\\t', "g/\udcff", "new\nline", "-x"]
OPERATIONS = [
    "rm -rf {a}; mkdir -p $(dirname {a}); seq {n} {m} > {a}",
    "rm -rf {a}; mkdir -p $(dirname {a}); printf 'no end {n}' > {a}",
    "mkdir -p $(dirname {a}); printf '{n}\\r\\n\\377\\n' >> {a}",
    "printf '\\0\\1{n}' >> {a}",
    "sed -i '{n}s/$/ {m}/; {m}d' {a}",
    ": > {a}",
    "rm -rf {a}",
    "mv {a} {b}",
    "mv {a} swap && (mv {b} {a}; mv swap {b})",
    "mv {a} {b} && echo {n} >> {b}",
    "cp -r {a} {b}",
    "test -f {a} && chmod u+x,g+x,o+x {a}",
    "test -f {a} && chmod 644 {a}",
    "rm -rf {a}; ln -s nowhere/{n} {a}",
    "git checkout -q HEAD -- .",
    "git add -A; git commit -qm {n}",
]


def quoted(name):
    return shlex.quote(f"./{name}").replace("\udcff", "'$(printf '\\377')'")


def operations(chance, count):
    def one():
        a, b = map(quoted, chance.sample(NAMES, 2))
        return chance.choice(OPERATIONS).format(a=a, b=b, n=chance.randint(1, 20), m=chance.randint(20, 60))

    return [
        f"({'; '.join(one() for _ in range(chance.randint(1, 4)))}) 2>/dev/null; true" for _ in range(count)
    ]


def begin(shop, chance, seed):
    shop.sh("mkdir -p d/e g; seq 50 > a; seq 9 70 > b.txt; seq 5 > d/a; seq 30 > d/e/f; seq 7 > 'g/a b'")
    if seed % 3:
        shop.commit()
    shop.sh("set +e; " + "; ".join(operations(chance, 2)))
    return shutil.copytree(
        shop.work, shop.folder / "copy", symlinks=True, ignore=shutil.ignore_patterns(".git")
    )


@pytest.mark.parametrize("seed", range(2))
def test_each_patch_gives_the_next_tree_and_each_tree_can_be_restored(either, seed):
    chance = random.Random(f"{seed} {either.capture}")
    copy = begin(either, chance, seed)
    either.record(operations(chance, 10))
    steps, trees = either.steps(), either.trees
    assert trees[0] != trees[-1]
    assert applied(copy, patch_of("last")) == trees[-1]
    assert applied(copy, patch_of("last"), "-R").keys() == trees[0].keys()
    shutil.rmtree(copy)
    witty("restore", "last", "--before", steps[0], "--into", copy)
    for step, before, after in zip(steps, trees, trees[1:], strict=False):
        assert tree(copy) == before
        assert applied(copy, patch_of("last", "--step", step)) == after
    for step, before in chance.sample(list(zip(steps, trees, strict=True)), len(steps)):
        witty("restore", "last", "--before", step, "--into", into := either.folder / f"before-{step}")
        present = tree(either.work)
        witty("restore", "last", "--before", step, "--yes")
        assert tree(into) == tree(either.work) == before
        if present != before and step % 2:
            witty("restore", "--undo", "--yes")
            assert tree(either.work) == present


@pytest.mark.parametrize("seed", range(1))
def test_with_a_model_that_answers_at_once_no_change_is_on_a_wrong_step(either, seed):
    chance = random.Random(f"{seed} at once {either.capture}")
    copy = begin(either, chance, seed + 1)
    either.record(commands := operations(chance, 40), pause=0)
    steps, trees = either.steps(), either.trees
    states = dict(zip(steps, pairwise(trees), strict=False))
    for at, step in enumerate(steps):
        diff, patch = answer("diff", "last", "--step", step), patch_of("last", "--step", step)
        now = applied(copy, patch)
        for file in diff["files"]:
            path = file["path"].replace("\\xff", "\udcff")
            if file["step_ids"] == [step] and now.get(path) == states[step][1].get(path):
                continue
            # Only the kernel would show that the step brought the file back, and a later one removed it at once.
            if (
                either.capture == "proxy"
                and path not in now
                and any(path not in one for one in trees[at + 2 :])
            ):
                names = (path[:end] for end, sign in enumerate(f"{path}/") if sign == "/")
                if "git checkout" in commands[at] or any(quoted(name) in commands[at] for name in names):
                    continue
            # Otherwise it must say that it is shared, itself or in the patch of a later step.
            assert file["step_ids"][1:] or any(file["path"] in note for note in diff["notes"]), (step, file)
    assert tree(copy) == trees[-1]


@pytest.mark.parametrize("seed", range(3))
def test_the_differences_of_two_texts_turn_one_into_the_other(seed):
    chance = random.Random(seed)
    for _ in range(300):
        old, new = (
            [b"%d" % chance.randrange(kinds) for _ in range(chance.randrange(40))]
            for kinds in [chance.choice((3, 50))] * 2
        )
        changed = list(old)
        for removed, added in reversed(list(differences(old, new))):
            changed[removed] = new[added]
        assert changed == new
