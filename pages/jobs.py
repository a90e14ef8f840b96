"""Jobs: each lane's queue and loaded models, and how recent jobs ended."""

import time
from typing import get_args

import streamlit as st
from rich.filesize import decimal

from cutaway.app.state.opening import go_to
from cutaway.app.widgets.live import progress_bar
from cutaway.app.widgets.panel import JOBS
from cutaway.app.widgets.text import plain
from cutaway.engine.context import HOST, current_owner, visitor_limits
from cutaway.engine.errors import counted
from cutaway.engine.lab import Job, Lane

_LANES = {"quick": "Quick lane: one prompt, one click", "long": "Long lane: fitting, training and scans"}
_BADGES = {"done": ":blue-badge[Done]", "failed": ":orange-badge[Failed]", "cancelled": ":gray-badge[Cancelled]"}
_MOST_LISTED = 15


def render() -> None:
    st.subheader("What is running?", anchor=False)
    rules = "Jobs carry on when you reload or leave a page. Each lane runs one at a time."
    if limits := visitor_limits():
        rules += (
            f" Visitors take turns, with up to {counted(limits.jobs_per_visitor, 'job')} each, "
            f"of {limits.job_seconds:g} s and {limits.job_memory_gb:g} GB at most."
        )
    st.caption(rules)
    _board()


@st.fragment(run_every=1)
def _board() -> None:
    for column, lane in zip(st.columns(2, gap="medium", border=True), get_args(Lane), strict=True):
        with column:
            st.markdown(f"##### {_LANES[lane]}")
            _queue(lane)
            _memory(lane)
    st.markdown("##### Finished")
    finished = JOBS.finished()
    for job in finished[:_MOST_LISTED]:
        _ending(job)
    if not finished:
        st.caption("No job of yours has ended since the lab was started. Earlier runs are in the History.")


def _queue(lane: Lane) -> None:
    queue = JOBS.queue(lane)
    own = [(place, job) for place, job in enumerate(queue) if JOBS.get(job.id)]
    for place, job in own:
        with st.container(horizontal=True, vertical_alignment="center"):
            since = f" :gray[for {_duration(time.time() - job.started_at)}]" if job.started_at else ""
            st.markdown(f"**{plain(job.title)}**{since}", width="stretch")
            stopping = job.cancelled_at is not None
            st.button("Cancel", key=f"cancel.{job.id}", on_click=JOBS.cancel, args=[job.id], disabled=stopping)
        progress_bar(job.progress(), place)
    if others := len(queue) - len(own):
        st.markdown(f"{counted(others, 'job')} of other people's.")
    elif not queue:
        st.markdown("Idle.")


def _memory(lane: Lane) -> None:
    memory, owner = JOBS.workers[lane].memory(), current_owner()
    if memory is None:
        st.caption("No worker is running. One starts with the first job.")
        return
    resident, models = memory
    limits = visitor_limits()
    lines = [f"The worker holds {decimal(resident)} of memory, with {counted(len(models), 'model')} loaded."]
    for model in models:
        is_known = owner in (HOST, model.owner) or (limits and model.name in limits.models)
        lines.append(
            f"{model.name if is_known else 'A model of someone else'}: {decimal(model.size)} on {model.device}"
        )
    with st.container(horizontal=True, vertical_alignment="center"):
        st.caption("  \n".join(map(plain, lines)))
        if owner == HOST:
            busy = bool(JOBS.queue(lane))
            st.button("Unload", key=f"unload.{lane}", on_click=JOBS.unload, args=[lane], disabled=busy)


def _ending(job: Job) -> None:
    ended = job.ended_at or time.time()
    took = f"took {_duration(ended - job.started_at)}, " if job.started_at else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        when = f":gray[{took}{_duration(time.time() - ended)} ago]"
        st.markdown(f"{_BADGES[job.state]} **{plain(job.title)}** {when} {plain(job.error or '')}", width="content")
        if job.run_id and st.button("Open", key=f"open.{job.id}", type="tertiary", icon=":material/arrow_forward:"):
            go_to("history", runs=job.run_id)


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )
