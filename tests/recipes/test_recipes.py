from teaapp import paths
from teaapp.inference.artifacts import ModelFiles
from teaapp.inference.pipeline import run_inference
from teaapp.inference.predictor import load_model
from teaapp.networks.iterationvit import IterationVIT
from teaapp.recipes import disease
from teaapp.vision.decoding import decode_photo
from tests.photos import make_jpeg, write_file


def test_shipped_examples_match_the_simulator_output(teaapp, tmp_path):
    teaapp("build", "examples", "--out", tmp_path)
    built_paths = sorted((tmp_path / "examples").iterdir())
    assert [path.name for path in built_paths] == sorted(
        p.name for p in paths.ASSET_DIRECTORY.glob("examples/*")
    )
    for path in built_paths:
        built, shipped = (
            decode_photo(p.read_bytes())
            for p in (path, paths.ASSET_DIRECTORY / "examples" / path.name)
        )
        assert abs(built.pixels.astype(int) - shipped.pixels).mean() < 1


def test_short_stage_recipe_builds_a_working_synthetic_model(teaapp, tmp_path):
    teaapp("build", "stage", "--out", tmp_path, "--length", 0.004)
    model = load_model(ModelFiles(tmp_path, "stage"))
    assert model.card.synthetic_only
    assert list(run_inference(model, make_jpeg()).probabilities) == list("123456")


def test_disease_recipe_can_exclude_non_commercial_photos(teaapp, tmp_path, monkeypatch):
    # Use random weights, which need no download.
    monkeypatch.setattr(disease, "create_pretrained_iterationvit", IterationVIT)
    rows = ["file_name,label,group,split"]
    for seed in range(16):
        name = f"{'india' if seed >= 14 else 'kenya'}/{seed}.jpg"
        write_file(tmp_path / "disease" / name, make_jpeg(seed, 1 + seed % 2 * 5, layout="leaf"))
        rows.append(f"{name},{'ab'[seed % 2]},{seed // 2},{'test' if seed < 2 else 'train'}")
    write_file(tmp_path / "disease" / "metadata.csv", "\n".join(rows).encode())
    options = ("--data", tmp_path, "--out", tmp_path, "--length", 0.001)
    teaapp("build", "disease", "--only", "kenya", *options)
    card = ModelFiles(tmp_path, "disease").load_card()
    assert card.training_data.startswith("12 ")
    assert card.metrics["test, all"]["photos"] == 2
    assert card.licence.startswith("CC BY 4.0")
    assert "Datta" not in card.credit
