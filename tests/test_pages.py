"""Every section of every page draws from its recorded runs, with no browser."""

import sys

import pytest
from streamlit.testing.v1 import AppTest

from cutaway.engine.lab.core.registry import methods


def show(name):
    from importlib import import_module

    import_module(f"cutaway.pages.{name}").render()


@pytest.mark.parametrize("name", methods())
def test_every_section_draws(name, monkeypatch):
    # AppTest replaces __main__, which a worker spawned by a later test would then run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr("cutaway.app.widgets.panel.JOBS.warm_up", lambda _: None)
    opened = AppTest.from_function(show, args=(name,), default_timeout=120).run()
    sections = [option for group in opened.get("button_group") if group.key == "view" for option in group.options]
    for section in sections or [None]:
        app = AppTest.from_function(show, args=(name,), default_timeout=120)
        app.query_params.update({"view": section} if section else {})
        app.run()
        assert not app.exception and not app.error, section
        assert section is None or app.session_state["view"] == section
