"""Every experiment on CUDA, at its tiny size. Each method's own tests compare its numbers with the CPU's."""

import math
import re
from pathlib import Path

import pytest

from cutaway.engine import experiments, run
from cutaway.engine.lab.core.registry import methods
from tests.test_contract import tiny  # noqa: F401

ROOT = Path(__file__).parents[1]
WITH_A_DEVICE = {name: each for name, each in experiments().items() if "device" in each.settings.model_fields}


@pytest.mark.parametrize("method", methods())
def test_a_method_that_uses_torch_has_a_parity_test(method):
    def says(folder, pattern):
        return any(re.search(pattern, file.read_text(encoding="utf-8")) for file in (ROOT / folder).rglob("*.py"))

    uses_torch = says(f"engine/methods/{method}", r"import torch|from torch|engine\.models\.(?!projection)")
    assert says(f"tests/methods/{method}", r"mark\.gpu") == uses_torch


@pytest.mark.gpu
@pytest.mark.parametrize("experiment", WITH_A_DEVICE.values(), ids=list(WITH_A_DEVICE))
def test_it_runs_on_cuda_in_bfloat16(experiment, tiny):  # noqa: F811
    narrow = {"dtype": "bfloat16"} if "dtype" in experiment.settings.model_fields else {}
    result = run(experiment.name, fresh=True, **tiny | narrow | {"device": "cuda"})
    assert result.metrics and all(map(math.isfinite, result.metrics.values()))
    assert not [warning for warning in result.warnings if "not finite here" in warning]
