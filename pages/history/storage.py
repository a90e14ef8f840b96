"""Disk use, and bringing in a bundle."""

import streamlit as st
from rich.filesize import decimal

from cutaway.app.widgets.text import plain
from cutaway.engine.context import visitor_limits
from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import disk_use, import_bundle
from cutaway.pages.history.listing import select


def controls() -> None:
    with st.container(horizontal=True, width="content"):
        disk = st.popover("Disk use", icon=":material/hard_drive:", key="disk", on_change="rerun")
        if disk.open:
            with disk:
                st.markdown("  \n".join(f"**{decimal(size)}** {name}" for name, size in disk_use().items()))
                st.caption("Emptying the trash also removes temporary runs, and uploads that no run uses.")
        if not visitor_limits():
            with st.popover("Import", icon=":material/upload:"):
                st.file_uploader("A bundle from another lab", "zip", key="bundle", on_change=_import)
                if problem := st.session_state.pop("bundle.problem", None):
                    st.error(plain(problem))


def _import() -> None:
    if upload := st.session_state["bundle"]:
        try:
            select([result.id for result in import_bundle(upload)][:1])
            st.toast("Imported.")
        except CutawayError as error:
            st.session_state["bundle.problem"] = str(error)
