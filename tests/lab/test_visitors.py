"""Two visitors act at random, beside a plain model of who owns, shares and uses what."""

import io
import shutil
import tempfile
import zipfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from cutaway.engine import CutawayError, load, run
from cutaway.engine.context import acting_for
from cutaway.engine.lab import (
    bundle_contents,
    empty_trash,
    restore,
    save_input,
    share,
    stop_sharing,
    trash,
    undo_share,
    write_bundle,
)
from cutaway.engine.lab.store import index
from cutaway.engine.paths import at_home
from cutaway.engine.references import locate

VISITORS = ("ann", "bob")
visitors = st.sampled_from(VISITORS)


@dataclass
class Thing:
    owner: str
    text: str
    uses: list = field(default_factory=list)
    temporary: bool = False
    trashed: bool = False
    offered: bool = False  # its owner shared it or something that stands on it, and has not taken that back
    linked: bool = False  # its owner shared this very run, so its link must work


def opens(reference):
    try:
        return bool(locate(reference))
    except CutawayError:
        return False


class Visitors(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.home, self.exits = Path(tempfile.mkdtemp()), ExitStack()
        self.exits.enter_context(at_home(self.home))
        self.things, self.removed, self.undoable, self.numbers = {}, [], {}, count()

    def teardown(self):
        self.exits.close()
        shutil.rmtree(self.home)

    def text(self):
        return f"secret-{next(self.numbers)}-words"

    def runs(self, test=lambda thing: True):
        return [name for name, thing in self.things.items() if name.startswith("run:") and test(thing)]

    def below(self, names, through=lambda thing: True):
        found = {name for name in names if name in self.things and through(self.things[name])}
        return found.union(*(self.below(self.things[name].uses, through) for name in found))

    def settle(self):
        """Nothing stays on offer but what a linked run of its owner stands on."""
        for who in VISITORS:
            linked = self.runs(lambda thing, who=who: thing.linked and thing.owner == who)
            still = self.below(linked, lambda thing, who=who: thing.owner == who and thing.offered)
            for name, thing in self.things.items():
                thing.offered &= thing.owner != who or name in still

    @rule(who=visitors)
    def upload(self, who):
        text = self.text()
        with acting_for(who):
            self.things[save_input("a.csv", text.encode())] = Thing(who, text)

    @rule(who=visitors, data=st.data(), keep=st.booleans())
    def run_on_anything(self, who, data, keep):
        uploads = [name for name in self.things if name.startswith("input:")]
        given = {"data": data.draw(st.sampled_from([*uploads[::-1], None]))}
        given["base"] = data.draw(st.sampled_from([*self.runs()[::-1], None]))
        uses = list(filter(None, given.values()))
        with acting_for(who):
            if all(map(opens, uses)):
                made = run("toy.quick", act=(text := self.text()), keep=keep, **given)
                self.things[f"run:{made.id}"] = Thing(who, text, uses, temporary=not keep)
            else:
                with pytest.raises(CutawayError):
                    run("toy.quick", **given)

    @precondition(lambda self: self.runs())
    @rule(who=visitors, data=st.data())
    def share(self, who, data):
        names = data.draw(st.lists(st.sampled_from(self.runs()), min_size=1, max_size=2, unique=True))
        with acting_for(who):
            undo = share(name[4:] for name in names)
        opened = self.below(names, lambda thing: thing.owner == who and not thing.trashed)
        new = [name for name in names if name in opened and not self.things[name].linked]
        self.undoable[who] = (undo, new)
        for name in opened:
            self.things[name].offered, self.things[name].temporary = True, False
            self.things[name].linked |= name in names

    @precondition(lambda self: self.undoable)
    @rule(data=st.data())
    def undo(self, data):
        undo, new = self.undoable.pop(who := data.draw(st.sampled_from(sorted(self.undoable))))
        with acting_for(who):
            undo_share(undo)
        for name in self.things.keys() & new:
            self.things[name].linked = False
        self.settle()

    @precondition(lambda self: self.runs(lambda thing: not thing.temporary))
    @rule(who=visitors, data=st.data(), action=st.sampled_from([trash, trash, restore, stop_sharing]))
    def change(self, who, data, action):
        name = data.draw(st.sampled_from(self.runs(lambda thing: not thing.temporary)))
        thing = self.things[name]
        with acting_for(who):
            if thing.owner != who and action is not stop_sharing:
                with pytest.raises(CutawayError):
                    action([name[4:]])
                return
            action([name[4:]])
        if thing.owner == who:
            thing.trashed = {trash: True, restore: False}.get(action, thing.trashed)
            if action is not restore:
                thing.offered = thing.linked = False
            self.settle()

    @rule(who=visitors)
    def empty_the_trash(self, who):
        with acting_for(who):
            empty_trash()
        needed = self.below(self.runs(lambda thing: thing.owner != who or not (thing.trashed or thing.temporary)))
        for name in [name for name, thing in self.things.items() if thing.owner == who and name not in needed]:
            self.removed.append(self.things.pop(name).text)
        written = b"".join(path.read_bytes() for path in self.home.rglob("*") if path.is_file())
        assert not [text for text in self.removed if text.encode() in written]

    @precondition(lambda self: self.runs())
    @rule(who=visitors, data=st.data())
    def export(self, who, data):
        with acting_for(who):
            if opens(name := data.draw(st.sampled_from(self.runs()))):
                write_bundle(bundle_contents([load(name)], fitting_data=True), packed := io.BytesIO())
                with zipfile.ZipFile(packed) as archive:
                    held = b"".join(map(archive.read, archive.namelist()))
                assert self.things[name].text.encode() in held
                for thing in self.things.values():
                    assert thing.owner == who or thing.offered or thing.text.encode() not in held

    @invariant()
    def each_reaches_what_is_theirs_or_shared(self):
        for who in VISITORS:
            with acting_for(who):
                for name, thing in self.things.items():
                    if thing.owner != who:
                        assert opens(name) == thing.offered, (who, name, thing)
                    elif name.startswith("run:") and not thing.trashed:
                        assert not load(name).damage()

    @invariant()
    def no_kept_run_loses_a_part(self):
        for name in self.runs(lambda thing: not thing.trashed):
            for used in self.things[name].uses:
                kind, _, stored = used.partition(":")
                areas = ["inputs"] if kind == "input" else ["runs", "cache/probes"]
                assert any(any((self.home / area / stored).glob("*")) for area in areas)


@pytest.mark.parametrize("games", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_two_visitors_acting_at_random(games, demo, monkeypatch):
    demo()
    monkeypatch.setattr(index, "_CHANGES_WORTH_SAVING", 1)  # so that the saved index holds every prompt
    plan = settings(max_examples=games, stateful_step_count=40, deadline=None, database=None)
    run_state_machine_as_test(seed(0)(Visitors), settings=plan)
