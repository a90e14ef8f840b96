import json

from cutaway.engine.inputs.checkpoints import read_checkpoint
from tests.support.tiny import tiny_network


def test_a_model_is_told_from_its_files(tiny_model, tiny_moe, tiny_classifier, tmp_path):
    dense = read_checkpoint(tiny_model)
    assert (dense.architecture, dense.parameters) == ("LlamaForCausalLM", tiny_network().num_parameters())
    kinds = [read_checkpoint(each).kind for each in (tiny_model, tiny_moe, tiny_classifier)]
    assert kinds == ["dense", "experts", "classifier"]
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": tiny_model}))
    assert str(read_checkpoint(str(tmp_path))) == f"An adapter on {tiny_model}, a {dense}"


def test_what_is_missing_or_damaged_is_left_to_the_loader(tmp_path):
    (tmp_path / "config.json").write_text("[]")
    assert [read_checkpoint(each) for each in (str(tmp_path), "nobody/nothing", "run:missing")] == [None] * 3
