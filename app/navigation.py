"""The frame around every page: theme, logo and the grouped list of methods."""

from functools import partial
from importlib import import_module

import streamlit as st

from cutaway.app import home, opening
from cutaway.app.text import plain
from cutaway.engine.lab.catalog import methods
from cutaway.engine.lab.errors import CutawayError
from cutaway.engine.lab.home import ASSETS

_GROUPS = ("Guards", "Inside a model", "Generation", "Your data", "Training")
_WORKBENCH = {
    "history": ("History", "history"),
    "sweep": ("Sweep", "grid_on"),
    "sql": ("SQL", "database"),
    "jobs": ("Jobs", "pending_actions"),
}


def render() -> None:
    st.set_page_config(page_icon=str(ASSETS / "icon.svg"), layout="wide", initial_sidebar_state="auto")
    st.logo(str(ASSETS / "icon.svg"), size="large")
    st.html(ASSETS / "lab.css")
    pages = {
        name: st.Page(partial(_show, name), title=method.title, icon=f":material/{method.icon}:", url_path=name)
        for name, method in methods().items()
    }
    groups = {"": [st.Page(partial(home.render, pages), title="Cutaway", icon=":material/home:", default=True)]}
    pages["scorecard"] = st.Page(
        partial(_show, "scorecard"), title="Scorecard", icon=":material/fact_check:", url_path="scorecard"
    )
    groups[""].append(pages["scorecard"])
    groups |= {group: [] for group in _GROUPS}
    for name, method in methods().items():
        groups.setdefault(method.group, []).append(pages[name])
    pages["lenses"] = st.Page(partial(_show, "lenses"), title="Lenses", icon=":material/view_quilt:", url_path="lenses")
    groups["Guards"].append(pages["lenses"])
    for name, (title, icon) in _WORKBENCH.items():
        pages[name] = st.Page(partial(_show, name), title=title, icon=f":material/{icon}:", url_path=name)
        groups.setdefault("Your runs", []).append(pages[name])
    st.session_state["pages"] = pages
    page = st.navigation(groups, position="top")
    try:
        opening.read_address()
        page.run()
    except CutawayError as error:
        st.error(plain(str(error)))


def _show(name: str) -> None:
    import_module(f"cutaway.pages.{name}").render()
