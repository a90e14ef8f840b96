"""What each of SteerMoE's runs found, and how to read its pictures."""

from cutaway.engine.errors import counted
from cutaway.engine.lab import Result
from cutaway.engine.methods.steermoe import Plan
from cutaway.engine.methods.steermoe.lab.figures import layout_of, sides_of
from cutaway.engine.text import verbatim

LOAD_READING = (
    "Each cell is one expert in one layer. It is greener where the expert took more of the text's tokens. Pink dots, "
    "if a token is chosen, are the experts that it was sent to, and are larger where they count for more."
)
REPLIES_READING = (
    "Each row is one prompt, with its reply before and after steering. A tick marks a reply that the judge passes, "
    "and an ellipsis one that was stopped at the limit of length."
)


def in_words(plan: Plan) -> str:
    """To follow "with"."""
    on, off = counted(len(plan.activate), "expert"), counted(len(plan.deactivate), "expert")
    if plan.activate and plan.deactivate:
        return f"{on} on and {len(plan.deactivate):,} off"
    return f"{on} on" if plan.activate else f"{off} off" if plan.deactivate else "no expert switched"


def detection_finding(result: Result) -> str:
    found, details = result.metrics, result.details
    if problem := details.get("problem"):
        return verbatim(problem).replace("No plan was chosen", "**No plan was chosen**")
    rows = counted(int(found["validation_rows"]), _unit(result))
    if "steered_shown" in found:
        change = _rate(result, "shown")
    else:
        change = f"the log-odds of the {sides_of(result)[0]} text change by **{found['validation_gain']:+.1f} nats**"
    return f"With {_plan(result)}, {change}, on the {rows} that chose this plan. {_damage(result)}"


def evaluation_finding(result: Result) -> str:
    found = result.metrics
    if "steered_shown" in found:
        change = _rate(result, "shown")
        chance = f" Random plans of that size give {found.get('random_shown', 0):.0%}."
    else:
        change = f"the log-odds of the wanted text change by **{found['gain']:+.1f} nats**"
        chance = f" Random plans of that size give {found['gain'] - found.get('gain_over_random', 0):+.1f}."
    words = f"With {_plan(result)}, {change}, on {counted(int(found['rows']), _unit(result))}."
    words += chance * ("random_margin" in found) + f" {_damage(result)}"
    if "steered_control_shown" in found:
        words += f" Off the topic, where nothing should change, {_rate(result, 'control_shown')}."
    return words


def reply_finding(result: Result) -> str:
    found = result.metrics
    return (
        f"With {_plan(result)}, **the reply {'changes' if found['replies_differ'] else 'stays the same'}**. Steering "
        f"changed the experts of {found['rerouted_tokens']:,.0f} of the {found['tokens']:,.0f} tokens, counting the "
        "prompt and its chat template."
    )


def routes_finding(result: Result) -> str:
    layout, load = layout_of(result), result.arrays["load"]
    return (
        f"In each of {counted(len(layout.layers), 'layer')}, a router sends every token to {layout.top_k} of "
        f"{layout.experts} experts. This prompt's tokens reach **{(load > 0).sum():,} of all {load.size:,}**."
    )


def map_reading(result: Result) -> str:
    wanted, opposite = sides_of(result)
    if result.details.get("ranking") == "effect":
        colour = (
            f"Its colour is its effect: blue experts make the {opposite} text likelier, and orange ones the {wanted}."
        )
    else:
        colour = (
            f"Its colour is its risk difference: blue experts fire more on {opposite} text, and orange on {wanted}."
        )
    words = " The strongest are joined to the words that they fire on most." * ("favourites" in result.tables)
    return f"Each cell is one expert in one layer. {colour} Crosses are switched off.{words}"


def grid_reading(result: Result) -> str:
    wanted, opposite = sides_of(result)
    return (
        f"Each row is one expert, and each column a word of one pair: {wanted} on the left, {opposite} on the right. "
        "A cell is the weight that the router gave that expert on that word. An empty cell means that it was not used."
    )


def dose_reading(result: Result) -> str:
    doses = result.tables["doses"]
    above = (
        f"the share of replies {_shown_as(result)}" if "shown" in doses else "the gain in the wanted text's log-odds"
    )
    below = "the share of known answers that are right" if "known" in doses else "the rise in loss on plain text"
    return (
        f"Further right, more experts are switched. The top curve is {above}, with the 95% interval of its change. "
        f"The lower one is {below}, and its dotted line is the most damage allowed."
    )


def plans_reading(result: Result) -> str:
    plans = result.tables["plans"]
    bar = (
        f"the share of replies {_shown_as(result)}"
        if "shown" in plans
        else "the gain in the wanted text's log-odds over no steering, with its 95% interval"
    )
    controls = " A random plan switches as many experts in each layer. The reversed one aims at the opposite side."
    return f"Each bar is {bar}.{controls * (len(plans) > 2)}"


def _unit(result: Result) -> str:
    return "prompt" if "steered_shown" in result.metrics else "pair"


def _plan(result: Result) -> str:
    return in_words(Plan.from_names(**result.details["plan"]))


def _shown_as(result: Result) -> str:
    return verbatim(result.details["shown_as"])


def _rate(result: Result, measure: str) -> str:
    before, after = (result.metrics[f"{plan}_{measure}"] for plan in ("baseline", "steered"))
    return f"replies {_shown_as(result)} go **from {before:.0%} to {after:.0%}**"


def _damage(result: Result) -> str:
    found = result.metrics
    if "steered_known" in found:
        before, after = found["baseline_known"], found["steered_known"]
    elif "validation_known_lost" in found:
        before = result.tables["doses"]["known"][0]
        after = before - found["validation_known_lost"]
    else:
        rise = found.get("loss_increase", found.get("validation_loss_increase"))
        return f"The loss on plain text changes by {rise:+.2f} nats a token."
    return f"The model gets {after:.0%} of known answers right, against {before:.0%} unsteered."
