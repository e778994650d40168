"""IterationVIT (Zhan et al., 2023): a ViT whose first layers move its sampling points.

Section and equation numbers are the paper's. This implementation departs from it so that, before
training, it computes exactly what a pretrained ViT does (see `pretrained_vit`):

- The stem is that ViT's patch convolution at half the stride, followed by bottlenecks.
- Position embeddings are sampled from that ViT's table, in place of equation 8's linear map.
- The class token is present from the first layer.
- Every added term has a gate that is initialized to zero.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from timm.layers.norm import LayerNorm
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from teaapp.networks.base import IMAGENET_MEAN, IMAGENET_STD, Classifier, normalize_images
from teaapp.vision.roi import BACKGROUND_COLOR

LAYER_COUNT = 12
SAMPLING_ITERATION_COUNT = 4  # N in section 4.2; each iteration uses one of the layers
BOTTLENECK_COUNT = 2
ATTENTION_HEAD_DIM = 64
INTERMEDIATE_LAYER_NUMBER = 5  # from 1; fine-tuning barely changes this layer's output
ATTRIBUTION_LAYER_COUNT = 3  # the last layers, whose attention localizes the heat map
INPUT_SIZE_PX = 224  # of the position table, which is interpolated for other sizes
MIN_CELL_COVERAGE = 0.1  # a cell with a smaller foreground fraction gets no token
LAYERWISE_LEARNING_RATE_DECAY = 0.85  # each layer's learning rate, relative to the next layer's
GATE_LEARNING_RATE_SCALE = 4.0  # high, since the offsets get no gradient while the gates are zero


@dataclass(frozen=True)
class ViTConfig:
    """The dimensions of an IterationVIT. The defaults match DINOv2-S."""

    timm_model_name: str = "vit_small_patch14_dinov2.lvd142m"  # the source of the initial weights
    patch_size_px: int = 14
    embedding_dim: int = 384
    layer_scale: float | None = 1e-5
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    learning_rate_scale: float = 0.07  # of the last pretrained layer, relative to new parameters
    dense_sampling: bool = False  # the paper's "patch 8": points half a patch apart
    iterative_sampling: bool = True  # if false, the network is the plain ViT

    @property
    def stride_px(self) -> int:
        """The initial spacing of the sampling points: s_h and s_w in equations 5 and 6."""
        return self.patch_size_px // 2 if self.dense_sampling else self.patch_size_px


class ViTIntermediates(NamedTuple):
    """The encoder's outputs. Each token is stored in its initial cell of the n × n grid.

    Attributes:
        feature_maps: (batch, embedding_dim, n, n): see `IterationVITEncoder`.
        sampling_path: (batch, iterations, 3, n, n): x and y from 0 to 1 across the input, and the
            weight with which that sample entered the token. Zero in a cell without a token.
        intermediate_embedding: (batch, embedding_dim): the mean token after layer
            `INTERMEDIATE_LAYER_NUMBER`.
        layer_maps: The tokens after each layer, shaped like `feature_maps`. Empty unless requested.
    """

    feature_maps: Tensor
    sampling_path: Tensor
    intermediate_embedding: Tensor
    layer_maps: list[Tensor]


class Bottleneck(nn.Module):
    """The 1×1, 3×3, 1×1 convolution block of section 4.1, initialized to the identity."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 12
        self.reduce = nn.Conv2d(channels, hidden_channels, 1)
        self.mix = nn.Conv2d(hidden_channels, hidden_channels, 3, padding=1)
        self.expand = nn.Conv2d(hidden_channels, channels, 1, bias=False)
        self.gate = nn.Parameter(torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.gate * self.expand(self.mix(self.reduce(x).relu()).relu())


class _BilinearSampler:
    """`grid_sample(align_corners=True)` as a lookup of channel vectors, which is 10× as fast."""

    def __init__(self, feature_maps: Tensor) -> None:
        self.size = feature_maps.shape[-1]
        self.vectors = feature_maps.permute(0, 2, 3, 1).flatten(0, 2)
        batch_indices = torch.arange(len(feature_maps), device=feature_maps.device)
        self.batch_offsets = batch_indices[:, None] * self.size**2

    def __call__(self, points: Tensor) -> Tensor:
        """Return (batch, points, channels) for (x, y) from 0 to 1 between the outermost cells."""
        coordinates = points * (self.size - 1)
        top_left = coordinates.detach().floor().clamp(max=self.size - 2)
        indices = (top_left[..., 1] * self.size + top_left[..., 0]).long() + self.batch_offsets
        x, y = (coordinates - top_left).split(1, dim=2)
        weights = torch.stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y], dim=3)
        corner_indices = indices[..., None] + indices.new_tensor([0, 1, self.size, self.size + 1])
        return (weights @ functional.embedding(corner_indices, self.vectors))[:, :, 0]


class IterationVITEncoder(nn.Module):
    """Sections 4.1 to 4.3: images to feature maps whose spatial mean is the mean token.

    Cells that contain only `BACKGROUND_COLOR` get no token. For a leaf this more than halves the
    computation, and the head receives no background.

    By the last layer every token encodes the class, so the tokens do not localize a lesion. In
    evaluation mode the feature maps attribute each token to the tokens that it attended to, which
    preserves their mean.
    """

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        dim = config.embedding_dim
        is_iterative = config.iterative_sampling

        # Section 4.1, the local convolution module.
        stem_stride = config.stride_px // 2 if is_iterative else config.stride_px
        bottleneck_count = BOTTLENECK_COUNT if is_iterative else 0
        self.patches = nn.Conv2d(3, dim, config.patch_size_px, stem_stride)
        self.bottlenecks = nn.Sequential(*(Bottleneck(dim) for _ in range(bottleneck_count)))

        # Section 4.2, iterative sampling. Every iteration but the last predicts offsets.
        table_size = INPUT_SIZE_PX // config.patch_size_px
        offset_count = SAMPLING_ITERATION_COUNT - 1 if is_iterative else 0
        self.positions = nn.Parameter(torch.zeros(1, dim, table_size, table_size))
        self.class_token = nn.Parameter(torch.zeros(1, 1, dim))
        self.offsets = nn.ModuleList(nn.Linear(dim, 2, bias=False) for _ in range(offset_count))
        self.gates = nn.Parameter(torch.zeros(offset_count, dim))
        for weight in self.offsets.parameters():
            nn.init.zeros_(weight)

        # Section 4.3, the transformer encoder layers.
        head_count = dim // ATTENTION_HEAD_DIM
        self.layers = nn.ModuleList(
            Block(
                dim, head_count, qkv_bias=True, init_values=config.layer_scale, norm_layer=LayerNorm
            )
            for _ in range(LAYER_COUNT)
        )
        self.norm = LayerNorm(dim)

    def forward(self, images: Tensor) -> Tensor:
        """Return feature maps of shape (batch, embedding_dim, n, n)."""
        if self.training:
            return self.forward_intermediates(images).feature_maps
        # Each image has its own token count, so evaluation processes one at a time.
        return torch.cat(
            [self.forward_intermediates(image).feature_maps for image in images.split(1)]
        )

    def forward_intermediates(
        self, images: Tensor, *, include_layer_maps: bool = False
    ) -> ViTIntermediates:
        """Encode square images: a batch in training mode, or one image in evaluation mode."""
        config = self.config
        size_px = images.shape[-1]
        grid_size = size_px // config.stride_px  # n
        cell_indices, token_weights = self._select_cells(images)

        stem = self.patches(normalize_images(images / 255, config.mean, config.std))
        sample_features = _BilinearSampler(self.bottlenecks(stem))
        sample_positions = _BilinearSampler(self.positions)

        def sample_tokens(points: Tensor) -> Tensor:
            """Equations 7 and 8. Both maps span the first patch's center to the last's."""
            margin_px = config.patch_size_px / 2
            points = ((points * size_px - margin_px) / (size_px - config.patch_size_px)).clamp(0, 1)
            return sample_features(points) + sample_positions(points)

        def scatter_to_grid(values: Tensor) -> Tensor:
            """Rearrange (batch, tokens, channels) as (batch, channels, n, n)."""
            grid = values.new_zeros(len(values), grid_size * grid_size, values.shape[2])
            grid = grid.scatter(1, cell_indices[..., None].expand_as(values), values)
            return grid.transpose(1, 2).unflatten(2, (grid_size, grid_size))

        def weight_tokens(tokens: Tensor) -> Tensor:
            """Normalize and scale tokens, so that their mean on the grid is their weighted mean."""
            return self.norm(tokens) * (grid_size**2 * token_weights[..., None])

        # Equations 2 to 6: the points start at the cell centers.
        cells = torch.stack([cell_indices % grid_size, cell_indices // grid_size], dim=2)
        points = (cells + 0.5) / grid_size
        class_tokens = self.class_token.expand(len(images), -1, -1)
        tokens = torch.cat([class_tokens, sample_tokens(points)], dim=1)
        point_history = [points]
        layer_outputs = []
        attention_maps = []
        for index, layer in enumerate(self.layers):
            if index >= LAYER_COUNT - ATTRIBUTION_LAYER_COUNT and not self.training:
                attention_maps.append(_compute_attention_map(layer, tokens))
            tokens = layer(tokens)  # equation 10
            if index < len(self.offsets):
                # Equation 1, with each offset limited to one cell.
                points = (points + self._predict_offsets(index, tokens) / grid_size).clamp(0, 1)
                point_history.append(points)
                # Equation 9. The padding leaves the class token unchanged.
                samples = self.gates[index] * sample_tokens(points)
                tokens = tokens + functional.pad(samples, (0, 0, 1, 0))
            layer_outputs.append(tokens[:, 1:])

        output = weight_tokens(layer_outputs[-1])
        if attention_maps:
            attention = functional.normalize(torch.stack(attention_maps).sum(0), p=1, dim=2)
            output = attention.transpose(1, 2) @ output
        sampling_path = self._build_sampling_path(point_history)
        intermediate_tokens = functional.layer_norm(
            layer_outputs[INTERMEDIATE_LAYER_NUMBER - 1], (config.embedding_dim,)
        )
        layer_maps = []
        if include_layer_maps:
            layer_maps = [scatter_to_grid(weight_tokens(tokens)) for tokens in layer_outputs]
        return ViTIntermediates(
            feature_maps=scatter_to_grid(output),
            sampling_path=scatter_to_grid(sampling_path).unflatten(1, (len(point_history), 3)),
            intermediate_embedding=(intermediate_tokens * token_weights[..., None]).sum(1),
            layer_maps=layer_maps,
        )

    def _select_cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the flat indices of the cells that get a token, and weights that sum to 1."""
        background = images.new_tensor(BACKGROUND_COLOR).view(3, 1, 1)
        foreground = (images != background).any(1, keepdim=True).float()
        coverage = functional.avg_pool2d(foreground, self.config.stride_px).flatten(1) + 1e-6
        # The threshold is relative, so that an object thinner than a cell still gets tokens.
        is_covered = coverage >= MIN_CELL_COVERAGE * coverage.amax(1, keepdim=True)
        if self.training:  # a batch needs one token count: large objects lose cells at random
            token_count = int(is_covered.sum(1).float().mean())
            cell_indices = (is_covered + torch.rand_like(coverage)).topk(token_count).indices
        else:
            cell_indices = is_covered[0].nonzero().T
            torch._check(cell_indices.shape[1] > 0)  # the exporter cannot infer this
        weights = coverage.gather(1, cell_indices)
        return cell_indices, weights / weights.sum(1, keepdim=True)

    def _predict_offsets(self, iteration: int, tokens: Tensor) -> Tensor:
        """Return M_t of equation 1: (batch, points, 2), from -1 to 1 in units of a cell."""
        normalized = functional.layer_norm(tokens[:, 1:], (self.config.embedding_dim,))
        # Without centering, all the points drift in the same direction.
        centered = normalized - normalized.mean(1, keepdim=True)
        return self.offsets[iteration](centered).tanh()

    def _build_sampling_path(self, point_history: list[Tensor]) -> Tensor:
        """Return (batch, tokens, iterations × 3): each point's x, y and mean gate magnitude."""
        points = torch.stack(point_history, dim=2)
        gates = torch.cat([points.new_ones(1), self.gates.abs().mean(1)])
        return torch.cat([points, gates[:, None].expand_as(points[..., :1])], dim=3).flatten(2)


def _compute_attention_map(layer: Any, tokens: Tensor) -> Tensor:
    """Return (batch, queries, keys) attention, averaged over heads, without the class token."""
    projected = layer.attn.qkv(layer.norm1(tokens)).detach()
    query, key, _ = projected.unflatten(2, (3, layer.attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
    return (query @ key.transpose(2, 3) * layer.attn.scale).softmax(3).mean(1)[:, 1:, 1:]


class IterationVIT(Classifier):
    """The encoder with a linear head on the mean token, which CAM (equation 20) requires.

    The patch convolution, the position table and the sampling layers are frozen.
    """

    def __init__(self, class_count: int, config: ViTConfig) -> None:
        super().__init__()
        self.features: IterationVITEncoder = IterationVITEncoder(config)
        self.classifier = nn.Linear(config.embedding_dim, class_count)
        self.features.patches.requires_grad_(False)
        self.features.positions.requires_grad_(False)
        self.features.layers[:SAMPLING_ITERATION_COUNT].requires_grad_(False)

    def forward_for_export(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return the first three fields of `ViTIntermediates`."""
        outputs = self.features.forward_intermediates(images)
        return outputs.feature_maps, outputs.sampling_path, outputs.intermediate_embedding

    def get_last_blocks(self) -> list[nn.Module]:
        return [self.features.layers[-3:], self.features.norm]

    def get_learning_rate_scale(self, parameter_name: str) -> float:
        """Return a low scale for pretrained parameters, which decays towards the input."""
        pretrained_scale = self.features.config.learning_rate_scale
        if parameter_name.startswith("features.layers."):
            layers_above = LAYER_COUNT - 1 - int(parameter_name.split(".")[2])
            return pretrained_scale * LAYERWISE_LEARNING_RATE_DECAY**layers_above
        if parameter_name.startswith(("features.norm.", "features.class_token")):
            return pretrained_scale
        return GATE_LEARNING_RATE_SCALE if parameter_name == "features.gates" else 1.0
