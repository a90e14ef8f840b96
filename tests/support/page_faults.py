"""Looks over an open page for what a reader would trip on: an error, an empty chart, a clipped label."""

from playwright.sync_api import Page

LAPTOP, PHONE = {"width": 1366, "height": 900}, {"width": 390, "height": 844}

_FAULTS = """() => {
    const faults = [], all = (selector, within = document) => [...within.querySelectorAll(selector)];
    const isShown = element => element.checkVisibility() && element.getBoundingClientRect().width > 0;
    for (const box of all('[data-testid="stException"], [data-testid="stAlertContentError"]'))
        faults.push(`error: ${box.innerText}`);
    const main = document.querySelector('[data-testid="stMain"]') ?? document.documentElement;
    if (main.scrollWidth > main.clientWidth + 1) faults.push("the page scrolls sideways");
    for (const plot of all(".js-plotly-plot").filter(isShown)) {
        const frame = plot.querySelector(".main-svg").getBoundingClientRect(), layout = plot._fullLayout;
        if (!plot._fullData.some(trace => trace.visible === true) && !layout.images?.length)
            faults.push("an empty chart");
        if (layout._size.w < 100) faults.push(`a chart's labels leave it ${Math.round(layout._size.w)} px`);
        for (const text of all(".main-svg text", plot).filter(each => each.textContent.trim() && isShown(each))) {
            if (text.closest(".legend")?.querySelector(".scrollbar[height]:not([height='0'])")) continue;
            const {left, right, top, bottom} = text.getBoundingClientRect();
            if (Math.max(frame.left - left, right - frame.right, frame.top - top, bottom - frame.bottom) > 5)
                faults.push(`clipped: ${text.textContent}`);
        }
    }
    return faults;
}"""
_IS_DRAWN = """() => document.querySelector('[data-test-script-state="notRunning"]')
    && document.querySelector('[data-testid="stMain"] :is(h1, h2, h3)')
    && !document.querySelector('[data-testid="stSkeleton"], [data-stale="true"]')"""


def wait_until_drawn(page: Page) -> None:
    before = None
    while before != (before := page.locator(".js-plotly-plot .main-svg *").count()):
        page.wait_for_function(_IS_DRAWN)
        page.wait_for_timeout(400)


def faults_of(page: Page) -> list[str]:
    wait_until_drawn(page)
    return chart_faults(page)


def chart_faults(page: Page) -> list[str]:
    return page.evaluate(_FAULTS)


def serious_violations(page: Page, within: str = '[data-testid="stHtml"], .words, .cutaway-chart') -> list[str]:
    """What axe-core finds serious or critical. By default it looks at our own markup, and not at Streamlit's."""
    from axe_playwright_python.sync_playwright import Axe

    # Its preloading would fetch the style sheets, which a published page's policy forbids.
    found = Axe().run(page, within, {"preload": False}).response["violations"]
    return [
        f"{each['id']}: {each['nodes'][0]['html'][:150]}" for each in found if each["impact"] in ("serious", "critical")
    ]


def sections_of(page: Page):
    return page.locator(".st-key-view button").all()
