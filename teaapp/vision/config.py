"""The settings that turn a photo into masks, and the masks into a network's input."""

from typing import Annotated, Literal

from pydantic import Field

from teaapp.serialization import StoredModel, stored_as

ChannelValue = Annotated[int, Field(ge=0, le=255)]


class MaskConfig(StoredModel, frozen=True, extra="forbid"):
    """Thresholds on OpenCV's 8-bit channels, where hue is 0 to 179 and gray is a = b = 128.

    `paper` applies them as T-GSR's section 2.3.2 does: to the whole photo, at its full size, after
    CLAHE. `default` applies them inside the leaves, at the working size, after white balancing.
    """

    procedure: Literal["default", "paper"] = "default"
    lab_a_threshold: Annotated[ChannelValue, stored_as("a_above")] = 120
    lab_b_threshold: Annotated[ChannelValue, stored_as("b_above")] = 124
    # A negative hue wraps around through red.
    min_hue: Annotated[int, Field(ge=-89, le=89), stored_as("hue_from")] = -30
    max_hue: Annotated[int, Field(ge=0, le=89), stored_as("hue_to")] = 26
    min_saturation: Annotated[ChannelValue, stored_as("saturation_from")] = 20
    min_value: Annotated[ChannelValue, stored_as("value_from")] = 15
    min_area: Annotated[int, Field(ge=0, le=2000)] = 20  # px


DEFAULT_MASK_CONFIG = MaskConfig()
PAPER_MASK_CONFIG = MaskConfig(
    procedure="paper",
    lab_a_threshold=130,
    lab_b_threshold=120,
    min_hue=10,
    max_hue=30,
    min_saturation=50,
    min_value=50,
    min_area=100,
)
MASK_CONFIGS = {"default": DEFAULT_MASK_CONFIG, "paper": PAPER_MASK_CONFIG}


class PreprocessingConfig(StoredModel, frozen=True, extra="forbid"):
    """The settings that build a model's input. They are stored in its card.

    Attributes:
        highlight_browning: Whether the browning mask is painted red in the input.
        normalize_brightness: Whether the region of interest is gamma-corrected to a fixed median.
        roi_kind: "leaf" uses the leaf mask; "any" uses the foreground, and needs no leaf.
        center_crop: Whether a photo without a clear leaf is cropped to its center.
    """

    input_size_px: Annotated[int, Field(ge=16, le=1024), stored_as("side")] = 224
    mask_config: Annotated[MaskConfig, stored_as("profile")] = DEFAULT_MASK_CONFIG
    highlight_browning: Annotated[bool, stored_as("painted")] = False
    normalize_brightness: Annotated[bool, stored_as("levelled")] = False
    roi_kind: Annotated[Literal["leaf", "any"], stored_as("subject")] = "any"
    center_crop: Annotated[bool, stored_as("centred")] = False
