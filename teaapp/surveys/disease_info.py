"""What to check and what to do for each diagnosis. Model-written; no plant pathologist checked it.

The measures are cultural only: which pesticides are allowed differs between regions.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from teaapp.i18n.messages import Message
from teaapp.storage.repositories.tasks import Task

_IASRI = "http://ecoursesonline.iasri.res.in/mod/page/view.php?id="
_FUKUOKA = "http://www.jppn.ne.jp/fukuoka/boujyo/cya/"
_TNAU = "https://agritech.tnau.ac.in/crop_protection/"


@dataclass(frozen=True)
class DiseaseInfo:
    """The reference text that is shown with a diagnosis."""

    causal_agent: str  # the scientific name
    symptoms: Message
    differential_diagnosis: Message
    control_measures: Message
    source_urls: tuple[str, ...]


@dataclass(frozen=True)
class FamilyInfo:
    """The reference text for a family, while the class is unknown."""

    common_symptoms: Message
    control_measures: Message


DISEASE_INFO = {
    "algal_spot": DiseaseInfo(
        "Cephaleuros virescens",
        Message(
            "Feel the upper side: the round, purple to red-brown spots stand up from the leaf. "
            "They turn rusty with spores, and grey-green with age."
        ),
        Message(
            "Bird's eye spot and white spot sink in. Red rust is a related alga, found mostly on "
            "young stems."
        ),
        Message("Take off affected parts. Drain the ground, feed the bushes and let air through."),
        ("http://www.readbag.com/ctahr-hawaii-oc-freepubs-pdf-pd-33",),
    ),
    "anthracnose": DiseaseInfo(
        "Sinodiscula theae-sinensis",
        Message(
            "A sharply edged patch spreads from the tip or margin, often up to the midrib. It goes "
            "from red-brown to grey-white, with many tiny black dots and no rings."
        ),
        Message("Brown blight has wavy rings. Red leaf spot stays an even red-brown."),
        Message(
            "Go easy on nitrogen, and keep potassium up. Let in light and air, and replant with "
            "resistant cultivars. What you see began on young leaves some 20 days ago."
        ),
        (f"{_FUKUOKA}6601.htm", "https://doi.org/10.3390/jof10020141"),
    ),
    "birds_eye_spot": DiseaseInfo(
        "Cercospora theae",
        Message(
            "Round spots of 1 to 4 mm on young leaves, with a sunken pale middle and a dark red "
            "rim. In damp weather, look for grey mould in the middle."
        ),
        Message(
            "White spot has black dots in place of the mould. Tea mosquito bug punctures blacken, "
            "and curl the leaf."
        ),
        Message(
            "Rain, fog and shade favour it on weak bushes. Weed, hoe, and open the bushes so that "
            "they dry sooner."
        ),
        (f"{_IASRI}9961",),
    ),
    "brown_blight": DiseaseInfo(
        "Colletotrichum camelliae",
        Message(
            "Yellow-green spots widen into brown patches with uneven, wavy rings. Later they grey, "
            "and black dots appear."
        ),
        Message(
            "Grey blight has fine, regular rings, and often comes with it. Anthracnose has none. "
            "Sun scorch looks the same, and the fungus may follow it."
        ),
        Message(
            "It attacks bushes that frost, wet ground or wounds have weakened. Keep them vigorous, "
            "drained and airy, and choose resistant cultivars."
        ),
        (f"{_FUKUOKA}6607.htm", "https://kmweb.coa.gov.tw/subject/subject.php?id=7170"),
    ),
    "gray_blight": DiseaseInfo(
        "Pestalotiopsis theae",
        Message(
            "Look on older leaves, near wounds, for brown patches that turn grey, with fine rings "
            "one inside another and black dots."
        ),
        Message("Brown blight's rings are wavy and uneven. The two often share a leaf."),
        Message(
            "Take out diseased leaves and shoots. Keep each field's shears and bags apart, and "
            "clean them in water of at least 60 °C. Space the bushes, and keep potassium up."
        ),
        (f"{_FUKUOKA}6602.htm", f"{_IASRI}99926", f"{_TNAU}tea_diseases_2.html"),
    ),
    "green_mirid_bug": DiseaseInfo(
        "Apolygus lucorum",
        Message(
            "Red dots on the buds turn into dead brown specks. As the leaf unfolds they tear into "
            "uneven holes with smooth, thick rims, and the margin is ragged. Spring shoots suffer "
            "most. The bug is pale green and 5 mm long."
        ),
        Message(
            "Tea mosquito bug leaves dark marks and curled leaves, and few holes. Caterpillars "
            "leave freshly chewed edges."
        ),
        Message(
            "Pluck the spring shoots promptly. Clear weeds, grow no beans between the rows, and go "
            "easy on nitrogen. Spare the spiders that eat it. Look for it at dawn or dusk."
        ),
        ("http://365sn.cn/article/index/id/8569", "https://chaxianglou.com/cha-30108"),
    ),
    "healthy": DiseaseInfo(
        "",
        Message("The model saw no disease that it knows. Turn the leaf over as well."),
        Message(
            "It does not know blister blight, which bulges white and velvety underneath. Red "
            "spider mite begins as faint yellow marks along the midrib, which are easy to miss."
        ),
        Message("None are needed. Sample again at the next visit."),
        ("https://www.plantwise.org/knowledgebank/datasheet/23712",),
    ),
    "helopeltis": DiseaseInfo(
        "Helopeltis theivora",
        Message(
            "An insect's punctures on buds, young leaves and soft stems: wet red-brown marks that "
            "go black. Leaves curl, and shoots die back."
        ),
        Message(
            "Bird's eye spot and white spot have pale, sunken middles. Green mirid bug punctures "
            "tear open into holes as the leaf grows."
        ),
        Message(
            "Net the bugs in the early morning or the evening. Prune, weed and thin heavy shade. "
            "The eggs lie in soft shoots, so plucking often should take them away."
        ),
        (f"{_TNAU}tea/tea_1.html", f"{_IASRI}13043"),
    ),
    "red_leaf_spot": DiseaseInfo(
        "Phyllosticta theicola",
        Message(
            "Large patches of one even red-brown spread from the tip. Their dark border is raised, "
            "and black dots come later. It is worst in a dry summer."
        ),
        Message(
            "Anthracnose pales to grey-white, and brown blight has rings. Red spider mite bronzes "
            "the upper side, with no border."
        ),
        Message("It follows drought, so keeping the bushes watered should help."),
        (),
    ),
    "red_spider": DiseaseInfo(
        "Oligonychus coffeae",
        Message(
            "Yellowish marks along the midrib spread until the upper side of a mature leaf is "
            "bronze. With a lens, look along the veins for mites, red eggs and fine webbing."
        ),
        Message(
            "Red leaf spot has a raised dark border, and no mites. Brevipalpus mites mark the "
            "underside purple-brown."
        ),
        Message(
            "Heat, drought and full sun favour it. Keep shade trees, water by sprinkler in dry "
            "spells, and spare predatory mites and lacewings. Replant with resistant clones."
        ),
        ("https://www.plantwise.org/knowledgebank/datasheet/37272", f"{_IASRI}13061"),
    ),
    "white_spot": DiseaseInfo(
        "Elsinoe leucospila",
        Message(
            "Dozens of sunken grey-white spots of 1 to 2 mm on a young leaf, each with a raised "
            "purple-brown rim. In damp weather they show black dots."
        ),
        Message("Bird's eye spot has grey mould in place of the black dots."),
        Message(
            "It likes high, cool gardens where leaves stay wet for hours. Weed, hoe, and open the "
            "bushes so that they dry sooner."
        ),
        ("https://doi.org/10.1111/jph.12862",),
    ),
}

# Each entry summarizes its classes' entries. A family of one class needs none.
FAMILY_INFO = {
    "fungal": FamilyInfo(
        Message(
            "A fungus kills spots or patches of the leaf, which turn brown or grey. Most are worse "
            "on weak or wounded bushes, and where leaves stay wet."
        ),
        Message(
            "Take out diseased leaves, and clean the shears. Weed, drain, and open the bushes to "
            "light and air. Go easy on nitrogen, keep potassium up, and water in a drought."
        ),
    ),
    "sucking_bug": FamilyInfo(
        Message(
            "A bug pierces buds and young leaves to suck their sap. Each puncture leaves a "
            "red-brown dot that darkens, and the leaf grows out of shape."
        ),
        Message(
            "Pluck often, and clear weeds. Look for the bugs on the shoots at dawn or dusk: they "
            "tell you which it is."
        ),
    ),
}


def find_disease_info(task: Task, name: str) -> DiseaseInfo | None:
    """Return the entry for class `name`. It follows a rename, but not a merge into another."""
    original_names = [
        original_name
        for original_name in DISEASE_INFO
        if task.resolve_class_name(original_name) == name
        and original_name not in task.merged_classes
    ]
    if name in original_names:
        return DISEASE_INFO[name]
    return DISEASE_INFO[original_names[0]] if original_names else None


@dataclass(frozen=True)
class DiagnosisCards:
    """The reference text for a diagnosis: its family's, and that of each class it may be."""

    family_info: FamilyInfo | None
    info_by_class: dict[str, DiseaseInfo]


def find_diagnosis_cards(
    task: Task, class_names: Iterable[str], family: str | None = None
) -> DiagnosisCards:
    """Return the entries that exist for `class_names` and `family`."""
    return DiagnosisCards(
        FAMILY_INFO.get(family or ""),
        {name: info for name in class_names if (info := find_disease_info(task, name))},
    )
