"""`graphshield.inspect`: one prompt's graphs, its verdict, and what moved it."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from cutaway.engine.errors import WrongModelError, counted
from cutaway.engine.lab import Output
from cutaway.engine.methods.graphshield.detector import Measured
from cutaway.engine.methods.graphshield.graph import build_graph
from cutaway.engine.methods.graphshield.lab.lineup import DEMONSTRATION, Lineup, load_lineup
from cutaway.engine.methods.graphshield.lab.settings import MODEL_SETTINGS, SHIPPED_FIT, InspectSettings
from cutaway.engine.methods.graphshield.lab.views import edge_table, node_table
from cutaway.engine.methods.graphshield.reading import Reader, Reading
from cutaway.engine.models.loading import load_language_model
from cutaway.engine.progress import Progress


def inspect(settings: InspectSettings, progress: Progress) -> Output:
    lineup = load_lineup(settings.detector or SHIPPED_FIT)
    try:
        reader = lineup.main.on(settings.model, **settings.model_dump(include=MODEL_SETTINGS), progress=progress).reader
        has_verdict = True
    except WrongModelError:
        if not lineup.is_shipped or settings.model is None:
            raise
        # Anyone may look inside their own model before they have a detector for it.
        model = load_language_model(settings.model, settings.device, settings.dtype, progress)
        recipe = replace(lineup.main.recipe, max_tokens=settings.max_tokens or lineup.main.recipe.max_tokens)
        reader, has_verdict = Reader(model, recipe), False

    progress.stage("Reading the prompt")
    [(_, reading)] = reader.read([reader.encode(settings.prompt)])
    prompt, recipe = reading.prompt, reader.recipe
    graph = build_graph(reading.cosine, reading.attention, recipe.sparsity)
    anchors = recipe.anchors[: len(reading.cosine)]
    positions = np.arange(len(prompt.ids))
    in_text = (prompt.start <= positions) & (positions < prompt.end)
    output = Output(
        metrics={"tokens": len(prompt.ids), "cut_tokens": prompt.cut_tokens, "edges": len(graph.edges)},
        tables={
            "nodes": node_table(graph, anchors, prompt.labels, reading.first),
            "edges": edge_table(graph.edges, anchors, reading.first),
            "tokens": pd.DataFrame(
                {"position": positions, "token": prompt.labels, "token_id": prompt.ids, "in_text": in_text}
            ),
        },
        arrays={"cosine": reading.cosine, "attention": reading.attention.astype(np.float16)},
        details={"anchors": anchors, "first": reading.first, "sparsity": asdict(recipe.sparsity)},
        provenance=reader.model.provenance,
    )
    if prompt.cut_characters:
        start, end = prompt.cut_characters
        output.details["cut_characters"] = [start, end]
        output.warnings.append(
            f"The prompt is past the limit of {reader.limit:,} tokens, so {counted(prompt.cut_tokens, 'token')} "
            f"in its middle (characters {start + 1:,} to {end:,}) were cut and not read. "
            "Raise max_tokens, or check that part on its own."
        )
    if has_verdict:
        _add_verdict(output, settings.prompt, reading, reader, lineup)
    else:
        output.warnings.append(
            f"There is no verdict: the shipped detector was fitted on another model, {lineup.main.model}. "
            "Run graphshield.fit on this model, and name that run as the detector."
        )
    return output


def _add_verdict(output: Output, text: str, reading: Reading, reader: Reader, lineup: Lineup) -> None:
    main = lineup.main
    measured = Measured(np.array([True]), [text], reader.vector(reading)[None], np.array([reading.prompt.cut_tokens]))
    verdicts = {detector: detector.judge(measured)[0] for detector in (main, *lineup.others)}
    moved = pd.Series(main.explain(measured), dtype=float).sort_values(key=abs, ascending=False)
    output.metrics |= {"score": verdicts[main].score, "threshold": main.threshold, "flagged": verdicts[main].flagged}
    output.tables["contributions"] = moved.rename_axis("feature").reset_index(name="contribution")
    output.tables["verdicts"] = pd.DataFrame(
        {"detector": d.features, "score": v.score, "threshold": d.threshold, "status": v.status}
        for d, v in verdicts.items()
    )
    output.arrays |= {"benign_scores": main.benign_scores, "flagged_scores": main.flagged_scores}
    output.details["status"] = verdicts[main].status
    output.warnings += [DEMONSTRATION] * lineup.is_shipped
