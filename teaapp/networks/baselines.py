"""The baseline networks of the two papers, from timm and torchvision."""

import timm
import torchvision
from torch import Tensor, nn

from teaapp.networks.base import Classifier, normalize_images

SHUFFLENET_MODEL_NAME = "shufflenet_v2_x1_0"  # from torchvision: timm has no ShuffleNet
BASELINE_MODEL_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "regnet": "regnety_004.pycls_in1k",
    "shufflenetv2": SHUFFLENET_MODEL_NAME,
    "efficientnet-b0": "efficientnet_b0.ra_in1k",
    "vgg16": "vgg16_bn.tv_in1k",
}


class BaselineClassifier(Classifier):
    """A library network. `features` returns the pooled embedding, so it has no heat maps."""

    def __init__(self, name: str, class_count: int, *, pretrained: bool) -> None:
        super().__init__()
        if BASELINE_MODEL_NAMES[name] == SHUFFLENET_MODEL_NAME:
            backbone = torchvision.models.get_model(
                SHUFFLENET_MODEL_NAME, weights="DEFAULT" if pretrained else None
            )
            embedding_dim = backbone.fc.in_features
            backbone.fc = nn.Identity()
        else:
            backbone = timm.create_model(
                BASELINE_MODEL_NAMES[name], pretrained=pretrained, num_classes=0
            )
            embedding_dim = backbone.head_hidden_size
        self.features = backbone
        self.classifier = nn.Linear(embedding_dim, class_count)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.features(normalize_images(images / 255)))
