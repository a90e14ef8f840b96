"""The run panel: one experiment's form, its running job, and the result on show.

The page's address holds the run's id, the job's and the settings, so a reload or a link finds them again.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import streamlit as st

from cutaway.app.state import links, opening
from cutaway.app.widgets.form import settings_form
from cutaway.app.widgets.live import show_progress
from cutaway.app.widgets.pickers import NOT_CHOSEN
from cutaway.app.widgets.table_preview import table_preview
from cutaway.app.widgets.text import plain
from cutaway.engine.context import reading_with, visitor_limits
from cutaway.engine.errors import CutawayError, listing
from cutaway.engine.lab import Job, Jobs, Lane, Result, describe, find_experiment, load, options_for_reading, run_of_job
from cutaway.engine.paths import new_id
from cutaway.engine.references import WITHHELD

JOBS = Jobs()
_POLL_SECONDS = 0.3
_CHANGED = "The settings have changed since the result on show"


@dataclass
class _State:
    run_id: str | None
    job_id: str | None = None
    message: tuple[str, str] | None = None  # ("error" or "info", text)
    draft: dict[str, Any] = field(default_factory=dict)  # the form's values, which outlast its widgets
    usual: dict[str, Any] = field(default_factory=dict)  # the form's values when a link names none
    defaults: dict[str, Any] = field(default_factory=dict)  # for settings that are newer than a stored run
    is_watching: bool = False  # another tab started the job, so this one may start its own
    is_missing: bool = False  # the link's run is not here
    edition: int = 0  # a new one makes the widgets start again from the draft
    resets: int = 0  # as `settings_form` takes it


class Panel:
    """Make it before drawing anything that needs `result`. `key` names it in the address.

    `suits` says which runs of its experiment belong here, on a page that has several such panels.
    """

    def __init__(
        self,
        key: str,
        experiment: str,
        recorded: str | None = None,
        *,
        fresh: bool = False,
        suits: Callable[[Result], bool] | None = None,
    ) -> None:
        self.key, self.experiment, self._recorded, self._fresh = key, find_experiment(experiment), recorded, fresh
        name, wanted = f"panel.{experiment}.{key}", opening.run_to_open()
        if wanted and (suits is None or suits(wanted)) and opening.take(experiment):
            edition = st.session_state[name].edition + 1 if name in st.session_state else 0
            st.session_state[name] = _State(wanted.id, edition=edition)
        elif name not in st.session_state:
            st.session_state[name] = _State(st.query_params.get(key, recorded), st.query_params.get(f"{key}_job"))
            if not {key, f"{key}_job"} & st.query_params.keys() and (job := JOBS.under_way(experiment, f".{key}")):
                st.session_state[name] = _State(recorded, job.id, is_watching=True)
        self._state: _State = st.session_state[name]
        self.job = self._follow_job()
        self._result = self._open_result()
        if not self._state.draft:
            self._start_draft()
        self._write_address()

    @property
    def result(self) -> Result:
        """The run on show. A panel with no recorded run has one only if `has_result`."""
        if self._result is None:
            raise CutawayError("There is no result yet. Start a run first.")
        return self._result

    @property
    def has_result(self) -> bool:
        return self._result is not None

    @property
    def edition(self) -> int:
        """Part of the key of any widget that a page adds to the form, so that it starts again when the form does."""
        return self._state.edition

    @property
    def values(self) -> dict[str, Any]:
        """The settings in the form."""
        return dict(self._state.draft)

    def controls(
        self,
        first: Sequence[str],
        label: str = "Run",
        *,
        fixed: Mapping[str, Any] | None = None,
        preview: Callable[[dict[str, Any]], None] | None = None,
        lane: Lane | None = None,
        texts: bool = True,
        more: str = "More",
        problem: str | None = None,
        dims: bool = True,
    ) -> None:
        """The form, the button and the job's progress. `fixed` settings, and any `problem`, come from elsewhere.

        A result that no longer matches the form is said to be out of date, and with `dims` is dimmed.
        """
        state, fixed = self._state, fixed or {}
        key = f"{self.experiment.name}.{self.key}.{state.edition}"
        before, models = self.values, [n for n, each in self.experiment.references().items() if each.kind == "model"]
        if models and not {*models} & {*first, *fixed}:  # the model in use is never hidden under More
            first = [*first, "model" if "model" in models else models[0]]
        state.draft |= settings_form(self.experiment, key, state.draft, first, fixed, more, state.resets) | dict(fixed)
        if state.draft != before and not state.is_missing:
            state.message = None
        if self._has_own_data(state.draft) and not self._has_own_data(before) and self._forget_example(fixed):
            st.rerun()
        self._write_address()
        with reading_with(options_for_reading(state.draft)):
            if table_preview(self.experiment, self.values, key, self.fill) and preview:
                preview(self.values)
        lacks_file = any(state.draft[name] == NOT_CHOSEN for name in self.experiment.references())
        if problem := problem or self._too_long_for_demo():
            st.warning(plain(problem))
        must_wait = bool((self.job and not state.is_watching) or lacks_file or problem)
        if st.button(label, key=f"{key}:start", type="primary", width="stretch", disabled=must_wait):
            self._submit(lane=lane)
            st.rerun()
        self.status(texts=texts)
        if self.has_result and not self.job and self._is_out_of_date():
            is_example = self.result.recorded and self._has_own_data(state.draft)
            words = "The result on show is the example's, not your data's" if is_example else _CHANGED
            with st.container(key=f"{'stale' if dims else 'changed'}-{self.key}"):  # lab.css dims what is beside it
                st.markdown(f":material/history: **{words}.** Press “{label}” for a new one.")

    def only_for_example(self, name: str) -> dict[str, Any]:
        """As `fixed`, it empties a table that goes with the recorded run's data once the form has other data."""
        state = self._state
        return {name: None} if self.result.recorded and state.draft["data"] != state.usual["data"] else {}

    def keep(self, **values: Any) -> None:
        """Take values from a form that the page drew itself."""
        self._state.draft |= values

    def fill(self, **values: Any) -> None:
        """Change the form's values without running."""
        self._state.draft |= values
        self._state.edition += 1

    def start(self, *, keep: bool | None = False, lane: Lane | None = None, **values: Any) -> None:
        """Run with these settings changed, as a temporary run. Call it in a callback, or rerun after."""
        self.fill(**values)
        self._submit(keep=keep, lane=lane)

    def status(self, *, texts: bool = True) -> None:
        """The running job with its Cancel button, or why the last one gave no result.

        A page that streams the job's texts somewhere wider turns `texts` off.
        """
        if self._state.message:
            kind, text = self._state.message
            (st.error if kind == "error" else st.info)(plain(self._in_the_forms_words(text)))
        if self._state.is_missing:
            st.caption(
                "The example is on show, and the form holds the link's settings. "
                "A link holds no text or file, so enter any that the run had."
            )
            st.button("Run it here", key=f"{self.key}.missing", on_click=self._submit, width="stretch")
        if job := self.job:

            @st.fragment(run_every=_POLL_SECONDS)
            def watch() -> None:
                if not job.active:
                    st.rerun()
                show_progress(job, JOBS.ahead_of(job), self.key, with_texts=texts)
                stopping = job.cancelled_at is not None
                st.button("Cancel", key=f"{self.key}.cancel", on_click=JOBS.cancel, args=[job.id], disabled=stopping)

            watch()

    def _submit(self, *, keep: bool | None = None, lane: Lane | None = None) -> None:
        slot = f"{st.session_state.setdefault('tab', new_id())}.{self.experiment.name}.{self.key}"
        self._state.is_missing = False
        try:
            job = JOBS.submit(
                self.experiment.name, self._state.draft, slot=slot, keep=keep, lane=lane, fresh=self._fresh
            )
            self._state.job_id, self._state.message, self._state.is_watching = job.id, None, False
        except CutawayError as error:
            self._state.message = ("error", str(error))

    def _follow_job(self) -> Job | None:
        state = self._state
        if state.job_id is None:
            return None
        job = JOBS.get(state.job_id)
        if job is None and (made := run_of_job(state.job_id)):
            state.run_id = made.id
        elif job is None or job.experiment != self.experiment.name:
            state.message = ("info", "That job is not here: the lab was restarted, or it is not yours. Start it again.")
        elif job.active:
            return job
        else:
            state.run_id = job.run_id or state.run_id
            if job.state != "done":
                state.message = ("error", job.error) if job.error else ("info", "Cancelled.")
        state.job_id = None
        return None

    def _open_result(self) -> Result | None:
        state = self._state
        try:
            return load(state.run_id, self.experiment.name) if state.run_id else None
        except CutawayError as error:
            state.message, state.is_missing = ("error", str(error)), True
        state.run_id = self._recorded
        return load(self._recorded) if self._recorded else None

    def _start_draft(self) -> None:
        state, fields = self._state, self.experiment.settings.model_fields
        defaults = {name: describe(info.default) for name, info in fields.items()}

        def over_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
            settings = self._as_entered(settings)
            return defaults | {name: settings[name] for name in fields if settings.get(name, WITHHELD) != WITHHELD}

        state.defaults = defaults
        state.usual = over_defaults(load(self._recorded).settings if self._recorded else {})
        state.draft = over_defaults(self.job.settings if self.job else self._result.settings if self._result else {})
        if not opening.run_to_open():
            linked, unfit = links.read_settings(self.key, self.experiment)
            state.draft |= linked
            if unfit and not state.message:
                state.message = ("info", f"The link's {listing(unfit)} could not be used. Check the form.")

    def _as_entered(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Public data does not ship with an example, so its form asks for a file."""
        missing = WITHHELD if self.experiment.private else NOT_CHOSEN
        return {name: missing if value == WITHHELD else value for name, value in settings.items()}

    def _write_address(self) -> None:
        run_id = None if self._state.run_id == self._recorded else self._state.run_id
        for name, value in ((self.key, run_id), (f"{self.key}_job", self._state.job_id)):
            links.remember(name, value)
        shown = self._result.settings if self._result else {}
        links.write_settings(self.key, self.experiment, self._state.draft, self._state.usual, shown)

    def _has_own_data(self, values: Mapping[str, Any]) -> bool:
        return any(
            each.kind == "data" and values[name] not in (None, self._state.usual[name], *each.examples)
            for name, each in self.experiment.references().items()
        )

    def _forget_example(self, fixed: Collection[str]) -> bool:
        """Put back the default of each setting that only the example had changed. Returns whether there was one."""
        state, kept = self._state, {*fixed, *self.experiment.references()}
        names = [n for n in state.draft if n not in kept and state.draft[n] == state.usual[n] != state.defaults[n]]
        state.draft |= {name: state.defaults[name] for name in names}
        state.resets += bool(names)
        return bool(names)

    def _in_the_forms_words(self, message: str) -> str:
        titles = {name: f"“{info.title}”" for name, info in self.experiment.settings.model_fields.items()}
        return re.sub(
            r"(?<![\w'\"/.-])[a-z]+(_[a-z]+)+\b(?![='\"]|\.\w)", lambda name: titles.get(name[0], name[0]), message
        )

    def _too_long_for_demo(self) -> str | None:
        """The example's settings are the only ones whose time is known."""
        state, limits = self._state, visitor_limits()
        if not limits or not self._recorded or state.draft | {"seed": 0} != state.usual | {"seed": 0}:
            return None
        if (seconds := load(self._recorded).provenance.get("seconds") or 0) <= limits.job_seconds:
            return None
        return (
            f"These settings took {seconds:,.0f} s on two cores, and this demo stops a job after "
            f"{limits.job_seconds:g} s. Choose smaller ones, or run Cutaway on your own machine."
        )

    def _is_out_of_date(self) -> bool:
        with suppress(CutawayError):
            entered = describe(dict(self.experiment.parse(self._state.draft)))
            if self.experiment.private:
                entered |= {name: WITHHELD for name in self.experiment.references() if entered[name] is not None}
            return self.has_result and entered != self._state.defaults | self._as_entered(self.result.settings)
        return True
