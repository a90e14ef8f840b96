"""`glass.sample` and `glass.posterior`, which run on 2-D points or on an image model."""

from cutaway.engine.lab import Output
from cutaway.engine.methods.glass.lab import image_runs, point_runs
from cutaway.engine.methods.glass.lab.lineup import open_subject
from cutaway.engine.methods.glass.lab.plane import Plane
from cutaway.engine.methods.glass.lab.settings import PosteriorSettings, SampleSettings
from cutaway.engine.progress import Progress


def sample(settings: SampleSettings, progress: Progress) -> Output:
    subject = open_subject(settings, progress)
    if isinstance(subject, Plane):
        return point_runs.sample(subject, settings, progress)
    return image_runs.sample(subject, settings, progress)


def posterior(settings: PosteriorSettings, progress: Progress) -> Output:
    subject = open_subject(settings, progress)
    if isinstance(subject, Plane):
        output = point_runs.posterior(subject, settings, progress)
    else:
        output = image_runs.posterior(subject, settings, progress)
    if settings.steps > 1 and not settings.ddpm_rho:
        output.warnings.append(
            "Only DDPM's transitions chain to the posterior, so these GLASS draws follow another law. "
            "Use one transition, or DDPM's ρ."
        )
    return output
