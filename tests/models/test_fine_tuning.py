"""How much of `--init` a run keeps."""

import pytest

from segfast import create
from segfast.classes import Classes
from segfast.models.weights import storage
from tests.support.checkpoints import small_model

NAMES = ("ground", "sky", "box")


def changed_weights(trained, folder, names, **options):
    storage.save(trained, folder / "model.safetensors")
    student = create(classes=names, init=folder, **options)
    assert student.config.classes.names == names and student.config.encoder == trained.config.encoder
    old = trained.state_dict()
    return {name for name, value in student.state_dict().items() if name not in old or not value.equal(old[name])}


@pytest.mark.parametrize("head", ["segformer", "daformer", "mmseg"])
@pytest.mark.parametrize("names", [("ground", "sky", "box", "cat"), ("Sky", "Ground", "crate"), ("cat", "dog", "bird")])
def test_new_classes_replace_only_the_classifier(tmp_path, capsys, head, names):
    changed = changed_weights(small_model(head, NAMES), tmp_path, names)
    assert changed == {"head.classifier.weight", "head.classifier.bias"}
    assert "Only the classifier is new" in capsys.readouterr().err


@pytest.mark.parametrize("names", [("Box", "SKY", "ground"), ("box", "sky")])
def test_each_class_keeps_its_row_of_the_classifier(names):
    trained = small_model(names=NAMES)
    student = create(classes=names, init=trained)
    rows = [NAMES.index(name.lower()) for name in names]
    assert student.head.classifier.weight.equal(trained.head.classifier.weight[rows])
    assert student.head.classifier.bias.equal(trained.head.classifier.bias[rows])


@pytest.mark.parametrize(
    "names", [NAMES, ("Ground", "Sky", "crate"), Classes.numbered(3).names, ("LABEL_0", "LABEL_1", "LABEL_2")]
)
def test_the_same_classes_keep_everything(tmp_path, capsys, names):
    assert not changed_weights(small_model(names=names), tmp_path, NAMES)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("options", [{"head": "daformer"}, {"head_width": 4}])
def test_another_head_keeps_the_encoder(tmp_path, capsys, options):
    changed = changed_weights(small_model(names=NAMES), tmp_path, NAMES, **options)
    assert {name.partition(".")[0] for name in changed} == {"head"}
    assert "Only the encoder comes from" in capsys.readouterr().err
