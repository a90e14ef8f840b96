"""slhf.refine: ask a trained Follower again and again, from its own draft, the user's or another model's."""

import pandas as pd

from cutaway.engine.errors import CutawayError
from cutaway.engine.lab import Output, Result, load
from cutaway.engine.methods.slhf import panel
from cutaway.engine.methods.slhf.judges import Judge, PairJudge, given_judge, panel_judge
from cutaway.engine.methods.slhf.lab.settings import RefineSettings
from cutaway.engine.methods.slhf.roles import Roles
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress
from cutaway.engine.references import IN_MEMORY
from cutaway.engine.training.loop import seeded
from cutaway.engine.training.rollouts import sample_answers

_LONGEST_DRAFT = 256


def refine(settings: RefineSettings, progress: Progress) -> Output:
    if not settings.prompt.strip():
        raise CutawayError("The prompt is empty. Type some text.")
    trained = load(settings.run, "slhf.train")
    model = load_language_model(f"run:{trained.id}", settings.device, progress=progress)
    roles, most = Roles(model, trained.details["request"]), trained.details["max_tokens"]
    with seeded(settings.seed):
        if settings.draft:
            texts, author = [settings.draft.strip()], "you"
        else:
            drafter = load_language_model(settings.drafter or model, settings.device, progress=progress)
            speaker = Roles(drafter, "")
            drawn = sample_answers(drafter, [speaker.leader(settings.prompt)], most, progress=progress)[0]
            texts, author = [speaker.text(drawn)], "another model" if settings.drafter else "Leader"
        for number in range(settings.rounds):
            progress.stage("Refining", number, settings.rounds)
            context = roles.follower(settings.prompt, roles.answer(texts[-1], _LONGEST_DRAFT))
            texts.append(roles.text(sample_answers(model, [context], most, progress=progress)[0]))
    chain = pd.DataFrame({"round": range(len(texts)), "by": [author] + ["Follower"] * settings.rounds, "text": texts})
    output = Output({"rounds": settings.rounds}, {"chain": chain}, provenance=model.provenance)
    if (judge := _judge_of(trained, settings.device, progress)) is None:
        output.warnings.append("That run's judge was an object in Python, so these answers are not judged.")
        return output
    prompts, earlier = [settings.prompt] * len(texts), [texts[0], *texts[:-1]]
    chain["over_previous"], chain["over_draft"] = (
        judge(prompts, texts, earlier),
        judge(prompts, texts, texts[:1] * len(texts)),
    )
    if trained.settings["data"] is None and trained.settings["judge"] is None:
        chain[list(panel.RATERS)] = panel.verdicts(panel.style_counts(texts), panel.style_counts(earlier))
        if not panel.style_counts(texts[:1]).any():
            output.warnings.append(f"These raters score only the words {', '.join(panel.WORDS)}. The draft has none.")
    chain.iloc[0, 3:] = float("nan")
    output.metrics |= {"over_previous": chain["over_previous"].mean(), "last_over_draft": chain["over_draft"].iloc[-1]}
    return output


def _judge_of(trained: Result, device: str, progress: Progress) -> Judge | None:
    given = trained.settings
    if "judge" in trained.files:
        return PairJudge.load(trained.files["judge"])
    if given["judge"] is None:
        return panel_judge(given["shares"])
    if not isinstance(given["judge"], str) or given["judge"].startswith(IN_MEMORY):
        return None
    return given_judge(given["judge"], given["judge_template"], given["judge_label"], device, progress)
