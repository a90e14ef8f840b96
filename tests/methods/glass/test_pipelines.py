"""Diffusers pipelines as denoisers: against their own loops, and with the exact mixture as their network."""

import json
import math
import shutil

import diffusers
import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from transformers import ResNetConfig, ResNetForImageClassification

from cutaway.engine import CutawayError, Progress, run
from cutaway.engine.inputs.checkpoints import read_checkpoint
from cutaway.engine.inputs.formats.images import read_image
from cutaway.engine.lab import caption_of
from cutaway.engine.methods.glass import PipelineDenoiser, Sampler, class_reward, colour_reward, generate
from cutaway.engine.methods.glass.lab.data import Mixture
from cutaway.engine.methods.glass.lab.settings import CIFAR
from cutaway.engine.models.diffusion import load_pipeline
from cutaway.engine.training.loop import seeded
from tests.methods.glass.tiny_pipelines import build

FEW = {"steps": 2, "inner_steps": 2}
V = {"prediction_type": "v_prediction"}


def seed():
    return torch.Generator().manual_seed(0)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    saved = {family: tmp_path_factory.mktemp(family) for family in ("ddpm", "sd")}
    for family, folder in saved.items():
        build(family)[0].save_pretrained(folder)
    return saved


@pytest.mark.parametrize(
    ("family", "schedule"),
    [("sd", {}), ("sd", V), ("sd", V | {"rescale_betas_zero_snr": True}), ("sdxl", {}), ("sd3", {}), ("flux", {})],
)
def test_one_inner_step_at_rho_1_gives_the_pipelines_own_images(family, schedule):
    pipeline, options = build(family, **schedule)
    model = PipelineDenoiser(pipeline, calls=5, batch_size=2, **options)
    noise = model.noise(3, seed())

    z = Sampler("glass", 5, 1, rho=1, clock=model.clock).sample(model, noise)

    theirs = pipeline(num_inference_steps=5, latents=noise[2:], output_type="pt", **options).images
    assert_close(model.decode(z)[2:], theirs, atol=1e-3, rtol=0)
    assert theirs.shape[2:] == model.size
    assert model.encode(theirs).shape[1:] == model.shape


def test_a_batch_that_does_not_fit_is_halved_once_and_gives_the_same():
    pipeline, options = build("sd")
    model, refused = PipelineDenoiser(pipeline, batch_size=4, **options), []
    x = model.noise(4, seed())
    expected = model.decode(model(x, 0.5))

    def refuse(most, layer, inputs):
        if len(inputs[0]) > most:
            refused.append(layer)
            raise torch.OutOfMemoryError

    with (
        pipeline.unet.conv_in.register_forward_pre_hook(lambda *call: refuse(2 * model.passes, *call)),
        pipeline.vae.decoder.register_forward_pre_hook(lambda *call: refuse(2, *call)),
    ):
        for _ in range(2):
            assert_close(model.decode(model(x, 0.5)), expected, atol=1e-4, rtol=0)
    assert refused == [pipeline.unet.conv_in, pipeline.vae.decoder]


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction", "sample", "flow"])
def test_every_kind_of_prediction_gives_the_same_inner_flow(prediction):
    pipeline, options = build("sd3") if prediction == "flow" else build("sd", prediction_type=prediction)
    model = PipelineDenoiser(pipeline, **options)
    mixture = Mixture(0.1 * model.noise(3, seed()).flatten(1), torch.zeros(3), 0.3)

    def exact(x, t):
        return mixture(x.flatten(1), t).view_as(x)

    def network(timestep, sample=None, hidden_states=None, **_):
        if prediction == "flow":
            sigma = float(timestep[0]) / 1000
            return [(hidden_states - exact(hidden_states, 1 - sigma)) / sigma]
        kept = np.interp(float(timestep[0]), range(1000), pipeline.scheduler.alphas_cumprod)
        alpha, sigma = math.sqrt(kept), math.sqrt(1 - kept)
        z = exact(sample / (alpha + sigma), alpha / (alpha + sigma))
        epsilon = (sample - alpha * z) / sigma
        return [{"epsilon": epsilon, "v_prediction": alpha * epsilon - sigma * z, "sample": z}[prediction]]

    (pipeline.transformer if prediction == "flow" else pipeline.unet).forward = network
    sampler, noise = Sampler("glass", 3, 5, clock=model.clock), model.noise(2, seed())
    assert_close(sampler.sample(model, noise, seed()), sampler.sample(exact, noise, seed()), atol=2e-3, rtol=0)


def test_generate_returns_images_and_leaves_the_pipeline_as_it_was():
    pipeline, options = build("sd")

    def own():
        return pipeline(num_inference_steps=2, generator=seed(), output_type="pt", **options).images

    before, rows = own(), []
    with pipeline.unet.conv_in.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        images = generate(pipeline, "a red boat", samples=3, seed=1, **FEW)
    assert [(image.mode, image.size) for image in images] == [("RGB", (16, 16))] * 3
    assert sum(rows) == 3 * 4 * 2  # images, calls, and passes with guidance
    assert images == generate(pipeline, "a red boat", samples=3, seed=1, **FEW)
    assert images != generate(pipeline, "a blue hat", samples=3, seed=1, **FEW)
    assert_close(own(), before)


@pytest.mark.parametrize("extra", [{"particles": 8}, {"particles": 1, "reward_guidance": 100}])
def test_generate_follows_a_reward(extra):
    pipeline, _ = build("ddpm")

    def exact_noise(sample, timestep):  # for pixels that are N(0, 0.1)
        kept = pipeline.scheduler.alphas_cumprod[timestep.round().long()].view(-1, 1, 1, 1)
        return [(1 - kept).sqrt() * sample / (0.1 * kept + 1 - kept)]

    pipeline.unet.forward = exact_noise

    def redness(colour):
        images = generate(pipeline, reward=colour_reward(colour), samples=3, seed=0, inner_steps=3, **extra)
        return np.mean([np.asarray(image).mean((0, 1)) @ [1, -0.5, -0.5] for image in images])

    assert redness("red") > redness("cyan") + 10


def test_generate_keeps_the_pipelines_safety_checker():
    pipeline, _ = build("sd")
    pipeline.safety_checker = "present"
    pipeline.run_safety_checker = lambda images, *_: (images, [True, False])
    assert [np.any(image) for image in generate(pipeline, "a boat", samples=2, **FEW)] == [False, True]


def test_what_cannot_be_sampled_is_refused():
    (pipeline, _), (unconditional, _) = build("sd"), build("ddpm")
    for message, arguments, options in [
        ("Img2ImgPipeline is not supported", [diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipeline), "a"], {}),
        ("A str is not supported", [CIFAR], {}),
        ("needs a prompt", [pipeline], {}),
        ("one prompt at a time", [pipeline, ["a", "b"]], {}),
        ("unconditional", [unconditional, "a boat"], {}),
        ("takes no guidance_rescale", [pipeline, "a"], {"guidance_rescale": 0.7}),
        ("divisible by 8", [pipeline, "a"], {"height": 13, "width": 13}),
        ("must be a function", [pipeline, "a", "red"], {}),
        ("rho cannot be 2", [pipeline, "a"], {"rho": 2}),
    ]:
        with pytest.raises(CutawayError, match=message):
            generate(*arguments, **options)
    pipeline.scheduler = diffusers.LCMScheduler()
    with pytest.raises(CutawayError, match="not distilled"):
        generate(pipeline, "a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"_class_name": "AudioLDMPipeline"}, "AudioLDMPipeline, which is not supported"),
        ({"unet": ["my_unet", "MyUNet"]}, "code of its own"),
        ("unet/diffusion_pytorch_model.safetensors", "lacks safetensors"),
        ("model_index.json", "not a diffusers pipeline"),
        ("one weight", "lacks the weights conv_in.bias"),
    ],
)
def test_a_bad_folder_is_refused(folders, tmp_path, change, message):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(folders["ddpm"], tmp_path / "model")
    index, weights = folder / "model_index.json", folder / "unet" / "diffusion_pytorch_model.safetensors"
    if isinstance(change, dict):
        index.write_text(json.dumps(json.loads(index.read_text()) | change))
    elif change == "one weight":
        save_file({name: w.clone() for name, w in load_file(weights).items() if name != "conv_in.bias"}, weights)
    else:
        (folder / change).unlink()
    with pytest.raises(CutawayError, match=message):
        run("glass.sample", model=folder)


def test_a_text_encoder_is_whole_and_takes_no_kernel_from_the_hub(folders, tmp_path):
    from safetensors.torch import load_file, save_file

    assert not load_pipeline(str(folders["sd"])).pipeline.text_encoder.use_kernels
    weights = shutil.copytree(folders["sd"], tmp_path / "model") / "text_encoder" / "model.safetensors"
    save_file({name: w.clone() for name, w in load_file(weights).items() if "final_layer_norm" not in name}, weights)
    with pytest.raises(CutawayError, match="2 weights missing"):
        load_pipeline(str(tmp_path / "model"))


def test_a_folder_is_sampled_while_its_image_grid_fills(folders):
    class Watcher(Progress):
        def preview(self, partial):
            filled.append(sum(len(row) for row in partial().arrays.values()))

    filled = []
    result = run("glass.sample", model=folders["sd"], prompt="a boat", samples=2, progress=Watcher(), **FEW)
    assert result.arrays["samples"].shape == (2, 16, 16, 3)
    assert result.tables["comparison"]["model_calls"].tolist() == [4] * 5
    assert result.metrics["network_passes_per_call"] == 2
    assert "the noise (ε). It works on 4×8×8 latents, and follows a linear noise" in result.details["pipeline"]
    assert filled == sorted(filled) and len(set(filled)) > 8
    assert result.figure().data[0].source.startswith("data:image/png")


def test_one_image_search_gives_no_gain_and_a_curve_gives_an_interval():
    pipeline = build("ddpm")[0]
    one = run("glass.steer", model=pipeline, particles=2, steps=2, inner_steps=1)
    assert "gain" not in one.metrics and "cannot rank" in caption_of(one)[0]
    curve = run("glass.curve", model=pipeline, budgets=[8], samples=2, splits=1, rivals=["glass", "best_of_n"])
    assert curve.metrics["gain_over_best_of_n_low"] < curve.metrics["gain_over_best_of_n"]
    assert curve.arrays["strip_glass"].shape == (2, 8, 8, 3)


def test_one_posterior_call_returns_the_mean_of_a_users_picture(folders, tmp_path):
    Image.new("RGB", (30, 20), "orange").save(tmp_path / "mine.png")
    result = run("glass.posterior", model=folders["ddpm"], image=tmp_path / "mine.png", inner_steps=1, samples=2)
    assert (result.arrays["strip_original"] == [255, 165, 0]).all()
    assert result.metrics["spread"] == pytest.approx(0, abs=1e-9)
    assert result.metrics["value"] == pytest.approx(result.metrics["value_denoised"], abs=1e-6)
    assert run("glass.posterior", model=folders["ddpm"], inner_steps=3, samples=1).metrics["spread"] > 0


def test_pictures_are_read_as_people_save_them(tmp_path):
    halves = Image.fromarray(np.repeat(np.uint8([[0], [200]]), 8, 0).repeat(16, 1))
    turned = Image.Exif()
    turned[0x0112] = 3
    halves.rotate(180).save(tmp_path / "phone.jpg", exif=turned, quality=100)
    Image.fromarray(np.asarray(halves).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    halves.convert("P").save(tmp_path / "palette.gif")
    halves.convert("CMYK").save(tmp_path / "print.tif")
    for name in ("phone.jpg", "deep.png", "palette.gif", "print.tif"):
        np.testing.assert_allclose(read_image(tmp_path / name), halves.convert("RGB"), atol=2, err_msg=name)
    Image.new("RGBA", (4, 4)).save(tmp_path / "clear.png")
    assert np.min(read_image(tmp_path / "clear.png")) == 255
    (tmp_path / "cut.png").write_bytes((tmp_path / "deep.png").read_bytes()[:50])
    with pytest.raises(CutawayError, match=r"cut\.png cannot be read as an image"):
        read_image(tmp_path / "cut.png")


def test_a_classifiers_class_is_a_reward(folders, tmp_path):
    labels = {0: "cat, tabby", 1: "crane", 2: "crane"}
    with seeded(0):
        network = ResNetForImageClassification(
            ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=labels)
        )
    network.eval().save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"size": 8, "image_mean": [0.4, 0.5, 0.6], "image_std": 0.25}')
    images = torch.rand(3, 3, 8, 8, generator=seed())
    expected = network((images - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) / 0.25).logits.log_softmax(-1)
    assert_close(class_reward("Tabby", str(tmp_path), "cpu")(images), expected[:, 0])
    for label, message in (("tabbi", "Did you mean 'tabby'"), ("crane", "Several classes")):
        with pytest.raises(CutawayError, match=message):
            class_reward(label, str(tmp_path))

    result = run("glass.steer", model=folders["ddpm"], classifier=tmp_path, label=2, particles=3, **FEW)
    best = torch.tensor(result.arrays["samples"]).permute(0, 3, 1, 2) / 255
    assert result.metrics["reward"] == pytest.approx(float(class_reward("2", str(tmp_path))(best)), abs=0.01)
    assert result.tables["comparison"]["model_calls"].tolist() == [12] * 5


@pytest.mark.gpu
def test_cuda_gives_the_cpus_images(folders):
    same = {"model": folders["sd"], "prompt": "a boat", "baselines": False, **FEW}
    cpu, cuda = (run("glass.sample", device=device, **same).arrays["samples"] for device in ("cpu", "cuda"))
    assert np.abs(cpu.astype(int) - cuda).mean() < 2


@pytest.mark.slow
@pytest.mark.real_model
def test_posterior_draws_of_a_real_model_have_the_right_spread():
    metrics = run("glass.posterior", model=CIFAR, inner_steps=10).metrics
    assert 0.75 < metrics["spread"] < 1.25
    assert abs(metrics["spread"] - 1) < min(abs(metrics[f"spread_{name}"] - 1) for name in ("sde", "ancestral"))


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("flux", {"negative_prompt": "fog"}, "would ignore negative_prompt, since FLUX"),
        ("flux", {"height": 18}, "cannot make a height of 18"),
        ("sd", {"guidance_scale": 1.0}, "would ignore negative_prompt, since guidance_scale"),
        ("sdxl", {"clip_skip": 1}, "would ignore clip_skip"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(family, changes, message):
    pipeline, options = build(family)
    with pytest.raises(CutawayError, match=message):
        PipelineDenoiser(pipeline, **options | changes)


def test_a_tiny_autoencoder_and_pndm_with_its_warm_up_steps_are_taken():
    pipeline, options = build("sd")
    sizes = {f"{part}_block_out_channels": (8, 8) for part in ("encoder", "decoder")}
    with seeded(0):
        pipeline.vae = diffusers.AutoencoderTiny(**sizes, num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1))
    expected = generate(pipeline, seed=0, **FEW, **options)
    pipeline.scheduler = diffusers.PNDMScheduler(skip_prk_steps=False)
    assert generate(pipeline, seed=0, **FEW, **options) == expected
    images = torch.rand(1, 3, 16, 16, generator=seed())
    assert_close(PipelineDenoiser(pipeline, **options).encode(images), pipeline.vae.encode(2 * images - 1).latents)


def test_folders_that_the_index_does_not_name_are_left_alone(folders, tmp_path):
    folder = shutil.copytree(folders["sd"], tmp_path / "sd")
    size = read_checkpoint(str(folder)).parameters
    shutil.copytree(folder / "vae", folder / "vae_1_0")
    shutil.copytree(folder / "vae", folder / "vae_decoder", ignore=shutil.ignore_patterns("*.safetensors"))
    assert type(load_pipeline(str(folder), "cpu").pipeline).__name__ == "StableDiffusionPipeline"
    assert read_checkpoint(str(folder)).parameters == size


def test_diffusers_own_arguments_work():
    pipeline = build("ddpm")[0]
    [picture] = generate(pipeline, seed=0, **FEW)
    array = generate(pipeline, generator=seed(), num_inference_steps=4, output_type="np")
    assert np.array_equal((255 * array[0]).round(), np.asarray(picture))
    reward = colour_reward("red")
    images, rewards = generate(pipeline, None, reward, particles=2, output_type="pt", return_particles=True, **FEW)
    assert_close(reward(images), rewards[0], atol=0.01, rtol=0)
