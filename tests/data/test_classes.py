import csv
import io
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from segfast.classes import Classes, name_key
from segfast.data.class_lists import read_classes
from segfast.errors import SegfastError

NAMES = ("road", "traffic light")
COLOURS = ((1, 2, 3), (250, 170, 30))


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
        "B;G;R;Class name;Thing;Notes\n3;2;1;road;;wet\n30;170;250;traffic light;thing;7\n0;0;0;ignore",
    ],
)
def test_a_list_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == Classes(NAMES, COLOURS, (1,), ((0, 0, 0),))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("__ignore__\nroad\ntraffic light", {}),
        ("class\nroad\ntraffic light", {}),
        ("Pixel Value, Class\n0, road\n1, traffic light", {}),
        ("1 traffic light\n0 road\n255 ignore", {}),
        ("traffic light: 1\nroad: 0", {}),
        ("# label:color_rgb:parts:actions\nroad:1,2,3::\ntraffic light:250,170,30:pole,lamp:", {"colours": COLOURS}),
        ("name,r,g,b\nroad,1,2,3\ntraffic light,250,170,30", {"colours": COLOURS}),
        ("sep=;\ncolor;label\n#010203;road\n#FAAA1E;traffic light", {"colours": COLOURS}),
        ("ignore 0\nroad\ntraffic light", {"values": (1, 2), "ignored_values": (0,)}),
        ("0 ignore\n1 road\n2 traffic light", {"values": (1, 2), "ignored_values": (0,)}),
        ("road\ntraffic light\nignore 11", {"ignored_values": (11,)}),
        ("0 road\n255 traffic light", {"values": (0, 255)}),
        ("ignore\nroad\ntraffic light", {"ignore_line": 0}),
    ],
)
def test_headers_values_and_each_tools_lines(tmp_path, text, expected):
    assert read(tmp_path, text) == Classes(NAMES, **expected)


@pytest.mark.parametrize("names", [("class 0", "class 1"), ("1", "2"), ("3d print", "a", "A"), ("CD4+", "CD4-")])
def test_names_that_look_like_something_else(tmp_path, names):
    classes = read(tmp_path, "\n".join(names))
    assert classes == Classes(names) and classes.ids_in(classes) == list(range(len(names)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("road\nsky\nroad", "line 3: the name 'road' is already taken"),
        ("1 road\n1 sky", "line 2: the value 1 is already taken"),
        ("road: 1\nsky", "line 2: 'sky' has no value"),
        ("0 road\n70000 sky", "line 2: no label file holds 70000"),
        ("road 1,2,3\nsky", "line 2: 'sky' has no colour"),
        ("road 1,2,3\nsky 1,2,3", "line 2: .* already taken"),
        ("road 1,2,300\nsky 0,0,0", "line 1: 1,2,300 is no colour"),
        ("id,name\n#DIV/0!,road\n1,sky", "line 2: no label file holds #DIV"),
        ("id,name\n0,\n1,", "line 2: '' is no name"),
        ("name,r,g,b\nroad,about 1,2,3\nsky,4,5,6", "line 2: about 1,2,3 is no colour"),
        ("road, sky, car", "lists 1 classes"),
        ("road\n" + "x" * 500, "line 2: .* 200 characters"),
        ("x" * 2**21, "over 1 MiB"),
        ("road,0.5,0.25,0.5\nsky,0.1,0.2,0.3", "line 1: cannot read"),
        ("{\\rtf1\\ansi\nroad\\\nsky}", "line 1: this is rich text"),
        ('[\n"road",\n"sky"\n]', "line 1: .* JSON"),
    ],
    ids=range(16),
)
def test_a_list_that_is_unclear_is_refused(tmp_path, text, message):
    with pytest.raises(SegfastError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(SegfastError, match="not UTF-8"):
        read(tmp_path, "road\nsky", "utf-16")


names = st.from_regex(r"[a-zé猫]{1,5}([ _/-][a-z]{1,5})?s1", fullmatch=True)
colours = st.tuples(*[st.integers(0, 255)] * 3)
rows = st.lists(
    st.tuples(st.integers(0, 65535), names, colours),
    min_size=2,
    max_size=8,
    unique_by=(lambda row: row[0], lambda row: row[1], lambda row: row[2]),
)


@given(rows, st.sampled_from(",;\t"), st.permutations(range(5)), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_every_format_gives_back_what_was_written(tmp_path, rows, delimiter, order, quoting):
    table = io.StringIO()
    cells = [("id", "name", "r", "g", "b"), *((value, name, *colour) for value, name, colour in rows)]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows([row[i] for i in order] for row in cells)
    values, names, colours = zip(*sorted(rows), strict=True)
    expected = Classes(names, colours, values=() if values == tuple(range(len(rows))) else values)
    assert read(tmp_path, table.getvalue()) == expected
    assert read(tmp_path, "\n".join(f"{value} {name} {colour}" for value, name, colour in rows)) == expected
    cvat = (f"{name}:{','.join(map(str, colour))}::" for name, colour in zip(names, colours, strict=True))
    assert read(tmp_path, "\n".join(cvat)) == replace(expected, values=())


@given(
    st.lists(st.text('ab 01,;:."#()\t\0', max_size=12) | st.sampled_from(["ignore", "id,name", "class"]), max_size=5)
)
def test_any_text_is_a_list_or_is_refused(tmp_path, lines):
    try:
        classes = read(tmp_path, "\n".join(lines))
    except SegfastError as error:
        message = str(error)
    else:
        message = "classes.txt" * (len(set(classes.names)) == len(classes) >= 2)
    assert "classes.txt" in message


def test_names_match_whatever_their_case_and_separators():
    assert len({name_key(name) for name in ("Traffic Light", "traffic_light", "traffic-light", "TrafficLight")}) == 1
    assert Classes(("Car", "_road_")).ids_in(Classes(("sky", "road", "car"))) == [2, 1]


def test_lists_agree_unless_their_ids_cannot():
    ours = Classes(("road", "pavement", "sky"))
    assert ours.disagreement(Classes(("road", "sidewalk", "sky"))) is None
    assert "'road' is class 0" in ours.disagreement(Classes(("Sky", "pavement", "Road")))
    assert ours.disagreement(Classes.numbered(4)) == "3 classes against 4"
