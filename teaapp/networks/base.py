"""The interface that every classifier implements."""

from torch import Tensor, nn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def normalize_images(
    rgb: Tensor, mean: tuple[float, ...] = IMAGENET_MEAN, std: tuple[float, ...] = IMAGENET_STD
) -> Tensor:
    """Standardize each channel of RGB images whose values are from 0 to 1."""
    return (rgb - rgb.new_tensor(mean).view(3, 1, 1)) / rgb.new_tensor(std).view(3, 1, 1)


class Classifier(nn.Module):
    """An encoder (`features`), a pooling step (`compute_embedding`) and a linear `classifier`."""

    features: nn.Module
    classifier: nn.Linear

    def compute_embedding(self, feature_maps: Tensor) -> Tensor:
        """Pool (batch, channels, height, width) feature maps to (batch, embedding_dim)."""
        return feature_maps.mean((2, 3))

    def forward(self, images: Tensor) -> Tensor:
        """Return logits of shape (batch, classes)."""
        return self.classifier(self.compute_embedding(self.features(images)))

    def forward_for_export(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of the ONNX graph: the feature maps, then any auxiliary outputs."""
        return (self.features(images),)

    def get_first_blocks(self) -> list[nn.Module]:
        """Return the early blocks, which converge first and cost the most to train."""
        return []

    def get_last_blocks(self) -> list[nn.Module]:
        """Return the blocks that stay trainable when the rest is frozen to limit forgetting."""
        return []

    def get_learning_rate_scale(self, parameter_name: str) -> float:
        """Return the parameter's multiplier on the scheduled learning rate."""
        return 1.0
