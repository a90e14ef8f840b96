"""SteerMoE: steer a reply, follow a prompt's routes, detect experts from pairs, evaluate a plan."""

from cutaway.app.widgets.panel import Panel
from cutaway.app.widgets.results import heading, sections
from cutaway.pages.steermoe import detect, evaluate, routes, steer


def render() -> None:
    heading("steermoe")
    reply = Panel("reply", "steermoe.generate", "steermoe-replies")
    prompt = Panel("prompt", "steermoe.inspect", "steermoe-routes")
    detection = Panel("detection", "steermoe.detect", "steermoe-language")
    evaluation = Panel("evaluation", "steermoe.evaluate", "steermoe-evaluation")
    shown = {"Steer": reply, "Routes": prompt, "Detect": detection, "Evaluate": evaluation}
    section = sections({name: panel.experiment.name for name, panel in shown.items()})
    if section == "Steer":
        steer.section(reply)
    elif section == "Routes":
        routes.section(prompt)
    elif section == "Detect":
        detect.section(detection, reply, prompt, evaluation)
    else:
        evaluate.section(evaluation)
