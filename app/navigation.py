"""The frame around every page: theme, logo and the grouped list of methods."""

from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

import streamlit as st

from cutaway.app import default_page, home
from cutaway.app.state import opening
from cutaway.app.widgets.text import plain
from cutaway.app.widgets.tour import is_touring, show_tour
from cutaway.engine.errors import CutawayError, first_line
from cutaway.engine.lab import built_in_methods, methods, overview
from cutaway.engine.paths import ASSETS

_OWN_PAGES = {  # address: group, title, icon
    "scorecard": ("", "Scorecard", "fact_check"),
    "lenses": ("Guards", "Lenses", "view_quilt"),
    "history": ("Your runs", "History", "history"),
    "sweep": ("Your runs", "Sweep", "grid_on"),
    "sql": ("Your runs", "SQL", "database"),
    "jobs": ("Your runs", "Jobs", "pending_actions"),
}


def page_addresses() -> dict[str, tuple[str, str, str]]:
    return {name: (each.group, each.title, each.icon) for name, each in methods().items()} | _OWN_PAGES


def render() -> None:
    st.set_page_config(page_icon=str(ASSETS / "icon.svg"), layout="wide", initial_sidebar_state="auto")
    st.logo(str(ASSETS / "icon.svg"), size="large")
    st.html(ASSETS / "lab.css")
    st.html(ASSETS / "shared.css")
    pages: dict[str, Any] = {}
    groups = {"": [st.Page(partial(home.render, pages), title="Cutaway", icon=":material/home:", default=True)]}
    groups |= {group: [] for group in overview().groups}
    for name, (group, title, icon) in page_addresses().items():
        pages[name] = st.Page(partial(show, name), title=title, icon=f":material/{icon}:", url_path=name)
        groups.setdefault(group, []).append(pages[name])
    st.session_state["pages"] = pages
    page = st.navigation(groups, position="top")
    if st.session_state.setdefault("page", page.url_path) != page.url_path:
        st.session_state["page"] = page.url_path
        st.session_state.pop("view", None)  # every page keeps its section under that name
    try:
        opening.read_address()
        page.run()
    except CutawayError as error:
        st.error(plain(str(error)))


def show(name: str) -> None:
    if name in methods() and is_touring(methods()[name]):
        show_tour(methods()[name])
    elif name in _OWN_PAGES or name in built_in_methods():
        import_module(f"cutaway.pages.{name}").render()
    elif page := methods()[name].page:
        try:
            draw = resolve_name(page)
        except Exception as error:
            raise CutawayError(f"The plug-in's page {page} cannot be imported ({first_line(error)}).") from error
        draw()
    else:
        default_page.render(methods()[name])
