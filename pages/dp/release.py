"""One real release, and the ledger that it is entered in."""

import pandas as pd
import streamlit as st

from cutaway.app.widgets.charts import chart
from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import footer, origin
from cutaway.app.widgets.text import plain
from cutaway.engine.errors import CutawayError, counted
from cutaway.engine.methods.dp.lab import figures
from cutaway.engine.methods.dp.lab.ledger import Ledger
from cutaway.pages.dp.controls import controls


def section(panel: Panel, ledger: Panel) -> None:
    side, main = st.columns([1, 2.8], gap="medium")
    with side:
        controls(panel, ["data", "metric"], ["radius", "budget"], "Release once")
    with main:
        if panel.has_result:
            result = panel.result
            st.markdown(
                f":blue-badge[Private] One mean of {result.metrics['rows']:,} rows, under "
                f"{result.details['guarantee']}. The noise's expected length is {result.metrics['noise_length']:.3g}."
            )
            chart(figures.private_value(result), "private-mean")
            origin(result)
        else:
            st.info(
                "A release draws once from the system's randomness, and keeps only the private value and the public "
                "settings. Each one spends budget. Choose the centre and the radius without looking at the data."
            )
        _ledger(panel, ledger)
        if str(panel.values["data"]).startswith("input:"):
            st.caption("Your upload stays in the lab's folder of inputs. It is no part of the release or its export.")
    if panel.has_result:
        footer(panel.result)


def _ledger(release: Panel, ledger: Panel) -> None:
    name = release.values["ledger"]

    def lift() -> None:
        release.fill(budget=None)
        ledger.start(ledger=name, lift_budget=True)

    st.markdown(f"##### The ledger “{plain(name)}”")
    try:
        account = Ledger(name).read()
    except CutawayError as error:
        st.warning(plain(str(error)))
        return
    spent = f"ε = {account.epsilon:.3g}" + f" at δ = {account.delta:g}" * bool(account.delta)
    spent = f"{counted(len(account.releases), 'release')} so far, which spent {spent}"
    if account.budget is None:
        st.markdown(f"{spent}. No budget is set, so none is refused.")
    else:
        st.progress(min(account.epsilon / account.budget, 1.0), f"{spent}, of a budget of {account.budget:g}.")
        st.button("Lift the budget", on_click=lift, disabled=bool(ledger.job))
    ledger.status()
    if account.releases:
        st.dataframe(pd.DataFrame(account.releases[::-1])[["time", "guarantee"]], hide_index=True)
