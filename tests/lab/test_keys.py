"""A run's key covers the code that can change its result, and no other."""

import pytest

from cutaway.engine import experiments
from cutaway.engine.lab.core import keys


def covered(experiment):
    modules = keys.code_digests(experiments()[experiment].function.partition(":")[0])
    return {name.removeprefix("cutaway.engine.") for name in modules}


def test_it_covers_the_algorithm_and_the_shared_code_under_it():
    shared = {"training.ppo", "training.loop", "models.loading", "stats", "inputs.formats.tables"}
    assert shared | {"methods.cappo.loss", "methods.cappo.lab.settings"} <= covered("cappo.train")


def test_it_leaves_out_what_the_experiment_does_not_use():
    assert "methods.slhf.solvers" in covered("slhf.solve")
    assert not covered("slhf.solve") & {"methods.slhf.game", "models.loading", "methods.slhf.lab.figures"}


def test_no_key_covers_the_lab_or_another_method():
    for name in set(experiments()) - {"toy.quick", "toy.long"}:
        own = f"methods.{name.partition('.')[0]}"
        assert [
            each for each in covered(name) if each.startswith(("lab", "methods")) and not each.startswith(own)
        ] == []


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        ('"""Other words."""\n# A comment\ndef f(x):\n    """More."""\n    return (x\n + 1)', True),
        ('"""Words."""\ndef f(x):\n    return x + 2', False),
        ('"""Words."""\ndef f(x):\n    return x + 1.0', False),
    ],
)
def test_comments_docstrings_and_layout_do_not_count(edited, is_same, tmp_path):
    (tmp_path / "a.py").write_text('"""Words."""\ndef f(x):\n    return x + 1')
    (tmp_path / "b.py").write_text(edited)
    assert (keys._read_module("a", tmp_path / "a.py") == keys._read_module("a", tmp_path / "b.py")) == is_same
