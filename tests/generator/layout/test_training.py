import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import generalized_box_iou_loss

from generator.layout.dataset import LayoutScene
from generator.layout.features import GraphFeatures
from generator.layout.network import LayoutNetwork
from generator.layout.training import LayoutTrainer, compute_giou_losses
from graphgen.graphs import build_scene_graph
from scenemill.core.seeds import make_rng
from scenemill.training.device import DeviceConfig
from tests.fakes import make_flat_frame


def create_layout_trainer(device="cpu"):
    graph = build_scene_graph(make_flat_frame(("car", 1, (0, 40, 30, 70), 9.0)))
    class_names = sorted({node.class_name for node in graph.nodes})
    features = GraphFeatures.from_graph(graph, graph.size, class_names.index)
    scene = LayoutScene(features, graph.regions, np.array([node.region for node in graph.nodes]))
    torch.manual_seed(0)
    return LayoutTrainer(LayoutNetwork(class_names), [scene], DeviceConfig(torch.device(device), "fp32"))


def test_giou_losses_equal_torchvisions():
    torch.manual_seed(0)
    boxes_N4, targets_N4 = torch.rand(2, 100, 2, 2).sort(dim=2).values.flatten(2)
    torch.testing.assert_close(
        compute_giou_losses(boxes_N4, targets_N4), generalized_box_iou_loss(boxes_N4, targets_N4)
    )


def test_no_shape_in_a_step_depends_on_tensor_values():
    """On a GPU, every such operator would wait for the device."""
    operators = set()

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            is_index = operator is torch.ops.aten.index.Tensor
            if not is_index or any(index is not None and index.dtype == torch.bool for index in arguments[1]):
                operators.add(operator)
            return operator(*arguments, **options or {})

    trainer = create_layout_trainer()
    with OperatorRecorder():
        trainer.train_step(trainer.sample_minibatch(0, make_rng("minibatch")), 0)
    assert torch.ops.aten.convolution_backward.default in operators
    assert not [operator for operator in operators if torch.Tag.dynamic_output_shape in operator.tags]


def test_a_step_is_repeated_in_micro_batches_after_running_out_of_memory():
    trainer = create_layout_trainer()
    encoder = trainer.components["network"].encoder
    graph_counts = []

    def limit_graph_count(_module, arguments):
        graph_counts.append(arguments[0].graph_count)
        if graph_counts[-1] > 3:
            raise torch.OutOfMemoryError

    encoder.register_forward_pre_hook(limit_graph_count)
    initial_weights = encoder.classes.weight.clone()
    losses = trainer.train_step(trainer.sample_minibatch(0, make_rng("minibatch")), 0)
    assert graph_counts == [12, 6, 3, 3, 3, 3]
    assert all(loss.isfinite() for loss in losses.values())
    assert encoder.classes.weight.grad.any() and not torch.equal(encoder.classes.weight, initial_weights)
