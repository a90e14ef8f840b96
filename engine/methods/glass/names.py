"""What each sampler is called, and how it is drawn, everywhere."""

from cutaway.engine.plots import theme

NAMES = {
    "glass": "GLASS",
    "glass_euler": "GLASS, first order",
    "ode": "ODE",
    "sde": "Euler–Maruyama SDE",
    "ancestral": "Ancestral SDE",
    "best_of_n": "Best-of-N",
    "guided": "Reward guidance",
    "denoised": "Reward of the mean",
    "floor": "Exact draws",
    "original": "Original",
    "noisy": "Noisy",
    "mean": "Posterior mean",
}


def colour_of(name: str) -> str:
    return theme.METHOD if name in ("glass", "glass_euler", "guided") else theme.BASELINE
