import csv
import io
from contextlib import nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from twofold.data.labels import require_no_measurements
from twofold.data.sources.any_source import read_table
from twofold.data.sources.sheets import read_sheet
from twofold.output import csv_text

from helpers import refused

CLEAN = """path,label,split,group
a/1.png,007,train,ann
a/2.png,7,train,
b c/3.png,NA,test,bob
b c/4.png,été,validation,bob
"""
EXPECTED = [
    ("a/1.png", "007", "train", "ann"),
    ("a/2.png", "7", "train", ""),
    ("b c/3.png", "NA", "test", "bob"),
    ("b c/4.png", "été", "validation", "bob"),
]


def read(text, folder, encoding="utf-8"):
    (folder / "list.csv").write_bytes(text.encode(encoding))
    table = read_table(folder / "list.csv")
    return [(table.name(s.item), *s[1:]) for s in table.samples]


def quoted(text):
    csv.writer(out := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(csv.reader(io.StringIO(text)))
    return out.getvalue()


SAVINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header's case": CLEAN.replace("path,label,split,group", "File Name,LABEL, Split ,Patient ID"),
    "split's case": CLEAN.replace("train", "Train").replace("validation", "VAL"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "title": "My photos, second batch,,\n,,,\n" + CLEAN,
    "title over semicolons": "Fotos, Mai;;;\n" + CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("/", "\\"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": quoted(CLEAN),
    "no last newline": CLEAN.rstrip(),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "joined files": CLEAN.replace("b c/3", "path,label,split,group\nb c/3"),
    "a note of two lines": CLEAN.replace("group", "group,note").replace("ann", 'ann,"so\nso"'),
    "a column without a name": CLEAN.replace("\n", ",\n").replace("ann,", "ann,blurry"),
    "a row without a label": CLEAN + "a/5.png,,train,ann\n",
    "columns reversed": "".join(",".join(r.split(",")[::-1]) + "\n" for r in CLEAN.splitlines()),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_manifest_as_people_save_it_is_the_clean_one(saving, tmp_path):
    assert read(SAVINGS[saving], tmp_path) == EXPECTED


@pytest.mark.parametrize("title", ["", "My photos\n", "My photos,\n"])
def test_two_columns_need_no_header(title, tmp_path):
    assert read(f"{title}1.png,a\n2.png,b", tmp_path) == [
        ("1.png", "a", "train", ""),
        ("2.png", "b", "train", ""),
    ]


def test_a_folder_without_class_folders_is_read_by_its_manifest(tmp_path):
    (tmp_path / "train").mkdir()
    read("file_name,label\ntrain/1.png,a\ntrain/2.png,b", tmp_path)
    assert read_table(tmp_path).classes() == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,breed,age\n1.png,pug,3", "--label-column NAME, from 'id', 'breed', 'age'"),
        ("name,breed\nrex,pug", "no column 'path', nor one other.*'name', 'breed'"),
        ("path,label,start,end\n1.wav,a,0,2", "parts of files, by 'start', 'end'"),
        ("path,class,xmin,xmax\n1.png,a,0,2", "parts of files, by 'xmin', 'xmax'"),
        ("path,label,t_start,t_end\n1.wav,a,0,2", "parts of files"),
        ("path,label,Begin Time (s),End Time (s)\n1.wav,a,0,2", "parts of files"),
        ("path,label\n" + "".join(f"{n // 2}.png,{n % 2}\n" for n in range(8)), "4 files several"),
        ("file,text\n" + "".join(f"{n}.png,a cat {n}\n" for n in range(8)), "--label-column NAME"),
        ("path,label\n1.png,1\n2.png,1.0", "'1', '1.0' differ only"),
        ("file,cat,dog\n1.png,1,0\n2.png,1,1", "line 3 has several tags .cat, dog."),
        ("", "no header row"),
        ("path,label\n", "no labelled images"),
        (
            "path,class,category\n1.png,a,b",
            "could be any of 'class', 'category'; call one .*'label'",
        ),
        ("path,label,speaker,patient\n1.png,a,b,c", "call one column 'group'"),
        ("path,label\n1.png,shoe, left", "line 2 has 3 cells for 2 columns"),
        ('path,label\n1.png,"a\n2.png,b\n3.png,c', "line 2: a quote is not closed"),
        ("path,label\n1.png,a\n,b", "line 3 has no path"),
        ("path,label,split\n1.png,a,trian", "line 2: unknown split 'trian' .did you mean 'train'"),
        ("path,label,split\n1.png,a,", "line 2: unknown split ''"),
        ("path,label\n1.png,Cat\n2.png,cat", "'Cat', 'cat' differ only in letter case"),
    ],
)
def test_what_is_ambiguous_is_named(text, message, tmp_path):
    with refused(message):
        read(text, tmp_path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named(encoding, tmp_path):
    with refused("not in UTF-8; save it as CSV UTF-8"):
        read(CLEAN, tmp_path, encoding)


@given(st.lists(st.text('ab07 ,;"=+-@é', min_size=1).map(str.strip).filter(bool), min_size=1))
def test_the_csv_that_twofold_writes_reads_back_as_it_was(tmp_path_factory, labels):
    rows = [(f"{label}.png", label, "train", label) for label in labels]
    text = csv_text([("path", "label", "split", "group"), *rows])
    (path := tmp_path_factory.mktemp("list") / "list.csv").write_bytes(text.encode())
    assert read_sheet(path).rows == list(map(list, rows))


def labelled(labels, folder):
    text = csv_text([("path", "label"), *((f"{n}.png", label) for n, label in enumerate(labels))])
    return read(text, folder)


@pytest.mark.parametrize(
    "labels",
    [
        ["sea;sunset", "sea", "desert"],
        ["sea|sunset", "sea|sunset|trees"],
        ["[1, 2]", "[2]", "[3]"],
        ["sea, sunset", "sea", "trees"],
        ["['sea', 'sunset']", "['desert']"],
        ["clear primary", "clear primary water", "cloudy", "haze primary", "haze water"],
        ["glass", "glass shiny", "metal", "metal shiny"],
    ],
)
def test_several_tags_in_a_cell_are_refused(labels, tmp_path):
    with refused("looks like several tags"):
        labelled(labels, tmp_path)
    assert set(read_table(tmp_path / "list.csv", "label").classes()) == set(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["sea lion", "lion", "hot dog", "dog"],
        ["red apple", "red pepper", "green apple", "green pepper"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus", "hen"],
        ["turn left", "turn right", "keep left", "keep right", "stop"],
        ["Tomato, healthy", "Tomato, blight", "Potato, healthy", "Potato, blight"],
        ["3+3", "3+4", "4+3", "4+4", "(0, 2)", "(2, 4)"],
        ["mammalia;felidae;cat", "mammalia;canidae;dog"],
        ["(none)", "A+", "B+", "[other]"],
        ["grade 1", "grade 2", "stage 1", "normal"],
    ],
)
def test_a_name_of_several_words_is_one_class(labels, tmp_path):
    assert [row[1] for row in labelled(labels, tmp_path)] == labels


@pytest.mark.parametrize(
    ("labels", "are_classes"),
    [
        ([f"{1.37 * n:.2f}" for n in range(40)], False),
        ([f"{n},5" for n in range(40)], False),
        ([str(18 + 7 * n % 61) for n in range(70)], False),
        ([f"{n / 10}" for n in range(200) for _ in range(1 + n % 9)], False),
        ([f"{1.7 * n:.1f} kg" for n in range(24)], False),
        ([str(18 + n) for n in range(70) for _ in range(1 + n % 7)], False),
        (list("012") * 9, True),
        (["0.0", "0.33", "0.67", "1.0"] * 9, True),
        ([str(n) for n in range(40)], True),
        ([str(7 * n) for n in range(40)] * 5, True),
    ],
)
def test_measurements_are_no_classes(labels, are_classes):
    with nullcontext() if are_classes else refused("measurements, not classes"):
        require_no_measurements(labels)
