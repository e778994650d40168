"""What a task offers beyond its classes. Code asks a `TaskSpec`, and never compares task names."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from teaapp.i18n.messages import Message


@dataclass(frozen=True)
class TaskSpec:
    """A task's capabilities. The defaults describe a user-defined task.

    Class names are the shipped ones, before any rename.

    Attributes:
        title: Shown in place of the task's name.
        heading: The question that the Read page asks.
        instructions: How to take the photo.
        class_titles: Shown in place of each class's name.
        class_hints: How to recognise each class.
        class_families: The family of each class. A model may be sure of it, but not of the class.
        family_titles: Shown in place of each family's name.
        has_shipped_model: Whether `models/` holds a model under the task's name.
        has_schedule: Whether its batches follow a shaking and cooling schedule.
        ready_class: The stage at which a batch is ready; by default the last class.
        requires_cross_batch_validation: Whether a model abstains until a second batch tests it.
        is_simulated: Whether the simulator draws examples and batches of it.
        measures_red_edge: Whether browning is reported as a red edge, and not as damage.
        supports_surveys: Whether it diagnoses single leaves, with surveys and disease cards.
    """

    title: Message | None = None
    heading: Message | None = None
    instructions: Message = field(
        default_factory=lambda: Message(
            "Add photos and label them. The model learns from each label."
        )
    )
    class_titles: Mapping[str, Message] = field(default_factory=dict)
    class_hints: Mapping[str, Message] = field(default_factory=dict)
    class_families: Mapping[str, str] = field(default_factory=dict)
    family_titles: Mapping[str, Message] = field(default_factory=dict)
    has_shipped_model: bool = False
    has_schedule: bool = False
    ready_class: str | None = None
    requires_cross_batch_validation: bool = False
    is_simulated: bool = False
    measures_red_edge: bool = False
    supports_surveys: bool = False


BUILT_IN_SPECS = {
    "stage": TaskSpec(
        title=Message("Green-making stage"),
        heading=Message("How far has the green-making come?"),
        instructions=Message(
            "Lay a few shoots on a plain sheet, and photograph them from above in even light."
        ),
        class_titles={
            str(stage): Message("Stage %(number)s", {"number": stage}) for stage in range(1, 7)
        },
        class_hints={
            "1": Message("Fresh, stiff and glossy"),
            "2": Message("Drooping a little"),
            "3": Message("First brown spots"),
            "4": Message("Thin brown edges"),
            "5": Message("Even red edge: ready"),
            "6": Message("Wide red edge: overdone"),
        },
        has_shipped_model=True,
        has_schedule=True,
        ready_class="5",
        requires_cross_batch_validation=True,
        is_simulated=True,
        measures_red_edge=True,
    ),
    "disease": TaskSpec(
        title=Message("Leaf disease"),
        heading=Message("What is wrong with this leaf?"),
        instructions=Message(
            "Lay one tea leaf on a plain sheet, and photograph it from above in even light."
        ),
        class_titles={
            "algal_spot": Message("Algal leaf spot"),
            "anthracnose": Message("Anthracnose"),
            "birds_eye_spot": Message("Bird's eye spot"),
            "brown_blight": Message("Brown blight"),
            "gray_blight": Message("Grey blight"),
            "healthy": Message("Healthy"),
            "helopeltis": Message("Tea mosquito bug"),
            "red_leaf_spot": Message("Red leaf spot"),
            "white_spot": Message("White spot"),
            "green_mirid_bug": Message("Green mirid bug"),
            "red_spider": Message("Red spider mite"),
        },
        class_families={
            "algal_spot": "algal",
            "anthracnose": "fungal",
            "birds_eye_spot": "fungal",
            "brown_blight": "fungal",
            "gray_blight": "fungal",
            "healthy": "healthy",
            "helopeltis": "sucking_bug",
            "red_leaf_spot": "fungal",
            "white_spot": "fungal",
            "green_mirid_bug": "sucking_bug",
            "red_spider": "mite",
        },
        family_titles={
            "algal": Message("An algal spot"),
            "fungal": Message("A fungal leaf spot or blight"),
            "healthy": Message("Probably healthy"),
            "mite": Message("Damage by mites"),
            "sucking_bug": Message("Damage by a sucking bug"),
        },
        has_shipped_model=True,
        supports_surveys=True,
    ),
}
BUILT_IN_TASK_NAMES = tuple(BUILT_IN_SPECS)
SURVEY_TASK_NAME = next(name for name, spec in BUILT_IN_SPECS.items() if spec.supports_surveys)
SIMULATED_TASK_NAME = next(name for name, spec in BUILT_IN_SPECS.items() if spec.is_simulated)
_DEFAULT_SPEC = TaskSpec()


def get_task_spec(task_name: str) -> TaskSpec:
    """Return the spec of a built-in task, or the default spec for any other name."""
    return BUILT_IN_SPECS.get(task_name, _DEFAULT_SPEC)


@dataclass(frozen=True)
class ClassFamilies:
    """The families of a task's classes under their current names. It is hashable, for caches."""

    task_name: str = ""
    memberships: frozenset[tuple[str, str]] = frozenset()  # (class, family)

    @property
    def spec(self) -> TaskSpec:
        """The task's spec, which has the titles."""
        return get_task_spec(self.task_name)

    def get_family(self, class_name: str | None) -> str | None:
        """Return None for a user's own class, and for a merge of classes of several families."""
        families = [family for name, family in self.memberships if name == class_name]
        return families[0] if len(families) == 1 else None


def resolve_class_families(
    task_name: str, resolve_class_name: Callable[[str], str] = lambda name: name
) -> ClassFamilies:
    """Return the task's families. `resolve_class_name` applies its renames and merges."""
    shipped_families = get_task_spec(task_name).class_families
    memberships = ((resolve_class_name(name), family) for name, family in shipped_families.items())
    return ClassFamilies(task_name, frozenset(memberships))
