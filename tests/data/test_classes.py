import pytest

from segfast.classes import Classes, read_classes
from segfast.errors import SegfastError


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "classes.txt").write_bytes(text.encode(encoding))
    return read_classes(tmp_path / "classes.txt")


@pytest.mark.parametrize(
    "text",
    [
        "road 1,2,3\ntraffic light 250,170,30 thing\nignore 0,0,0\n",
        "\ufeff# mine\r\n\r\n road\t1 2 3 \r\ntraffic\xa0light  (250, 170, 30)  Thing\r\nignore #000000",
        "road,1,2,3,\ntraffic light,250,170,30,thing\nignore,0,0,0,\n,,,,\n",
        '"road","1","2","3"\n"traffic light","250,170,30","thing"\n"ignore","0","0","0"',
        "road,1.0,2.0,3.0\ntraffic light,250.0,170.0,30.0,thing\nignore,0.0,0.0,0.0",
        "road;1;2;3\ntraffic light: #FAAA1E thing\nignore;0;0;0",
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == Classes(("road", "traffic light"), ((1, 2, 3), (250, 170, 30)), (1,), ((0, 0, 0),))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("road\nsky\nroad", "line 3: 'road' is listed twice"),
        ("1 road\n0 sky", "line 1: .* no id"),
        ("road: 1\nsky: 0", "line 1: .* no id"),
        ("road 1,2,3\nsky", "line 2: give every class a colour"),
        ("road 1,2,3\nsky 1,2,3", "line 2: .* already taken"),
        ("road 1,2,300\nsky 0,0,0", "line 1: 1,2,300 is no colour"),
        ("road, sky, car", "lists 1 classes"),
        ("road\n" + "x" * 500, "line 2: .* 200 characters"),
        ("x" * 2**21, "over 1 MiB"),
        ("road,0.5,0.25,0.5\nsky,0.1,0.2,0.3", "line 1: cannot read"),
        ("{\\rtf1\\ansi\nroad\\\nsky}", "line 1: this is rich text"),
        ('[\n"road",\n"sky"\n]', "line 1: .* JSON"),
    ],
    ids=range(12),
)
def test_a_list_that_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(SegfastError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(SegfastError, match="not UTF-8"):
        read(tmp_path, "road\nsky", "utf-16")


def test_lists_agree_unless_their_ids_cannot():
    ours = Classes(("road", "pavement", "sky"))
    assert ours.disagreement(Classes(("road", "sidewalk", "sky"))) is None
    assert "'road' is class 0" in ours.disagreement(Classes(("sky", "pavement", "road")))
    assert ours.disagreement(Classes.numbered(4)) == "3 classes against 4"
