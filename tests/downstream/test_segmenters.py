import pytest
import segmentation_models_pytorch as smp
import torch

from downstream.segmenters import Segmenter
from scenemill.training.backbones import RESNET18, load_pretrained


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "backbone_count", "total_count"),
    [("drn-c-26", 20_613_584, 20_623_331), ("drn-d-22", 15_880_752, 15_890_499), ("drn-a-18", 11_176_512, 11_186_259)],
)
def test_drn_parameter_counts_match_published_values(name, backbone_count, total_count):
    assert count_parameters(smp.encoders.get_encoder(name)) == backbone_count
    assert count_parameters(Segmenter(name, 19, pretrained=False)) == total_count


@pytest.mark.parametrize("name", ["drn-a-18", "drn-c-26", "drn-d-22", "unet", "fpn:tu-resnet18", "deeplabv3:drn-d-22"])
def test_model_accepts_odd_sizes_and_backpropagates_to_first_layer(name):
    model = Segmenter(name, 5, pretrained=False)
    logits_BCHW = model(torch.randn(2, 3, 45, 67))
    assert logits_BCHW.shape == (2, 5, 45, 67)
    logits_BCHW.square().mean().backward()
    assert next(model.parameters()).grad.abs().sum() > 0


def test_drn_is_initialized_from_resnet18_where_shapes_match():
    resnet = load_pretrained(RESNET18)
    drn_a, drn_c = (Segmenter(name, 5, pretrained=True).network.encoder for name in ("drn-a-18", "drn-c-26"))
    assert all(map(torch.equal, drn_a.parameters(), resnet.parameters()))
    assert torch.equal(drn_c.layer4[1].conv2.weight, resnet.layer4[1].conv2.weight)
    assert torch.equal(drn_c.layer1[1].bn1.running_var, resnet.layer1[1].bn1.running_var)


@pytest.mark.parametrize(("model", "expected_red"), [("fpn:resnet18", 2.249), ("fpn:tf_mobilenetv3_small_075", 1.0)])
def test_input_normalisation_comes_from_the_encoder_config(model, expected_red):
    normalized_13HW = Segmenter(model, 2).normalize(torch.ones(1, 3, 1, 1))
    assert normalized_13HW[0, 0].item() == pytest.approx(expected_red, abs=1e-3)
