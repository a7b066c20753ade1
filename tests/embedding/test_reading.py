import gzip
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from rgeo.embedding import _ancestry, _links, _paths, _reading, _table

LINKS = [("cat", "mammal"), ("café dog", "mammal"), ("mammal", "animal")]
CSV = "cat,mammal\ncafé dog,mammal\nmammal,animal\n"
TSV = CSV.replace(",", "\t")
FORMS = {
    "tabs": TSV,
    "commas": CSV,
    "semicolons": CSV.replace(",", ";"),
    "spaces around names": CSV.replace(",", " , "),
    "spaces": 'cat mammal\n  "café dog"   mammal\nmammal animal \n',
    "no-break space": CSV.replace(" ", "\xa0"),
    "bars": CSV.replace(",", "|"),
    "header": "child,parent\n" + CSV,
    "header in other words": "Kind;Oberbegriff\n" + CSV.replace(",", ";"),
    "header twice": "Child,Parent\n" + CSV.replace("\nmammal", "\nChild,Parent\nmammal"),
    "parent first": "parent_id,child_id\n" + "".join(f"{b},{a}\n" for a, b in LINKS),
    "parent first in other words": "Parent Code,Child Code\n"
    + "".join(f"{b},{a}\n" for a, b in LINKS),
    "root with a null parent": "animal,NULL\n" + CSV,
    "index column": ",child,parent\n" + "".join(f"7,{a},{b}\n" for a, b in LINKS),
    "weights": CSV.replace("\n", ",1.0\n"),
    "title": "Animals, all of them\n\nchild,parent\n" + CSV,
    "comment": "# from a field guide, 2020\n" + CSV,
    "separator hint": "sep=;\n" + CSV.replace(",", ";"),
    "root with a blank parent": "animal,\n" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "blank rows": "\n" + CSV.replace("\n", "\n,\n  \n"),
    "quotes": "".join(f'"{a}","{b}"\n' for a, b in LINKS),
    "byte-order mark": ("child,parent\n" + CSV).encode("utf-8-sig"),
    "utf-16": TSV.encode("utf-16"),
    "windows-1252": CSV.encode("cp1252"),
    "gzip": gzip.compress(TSV.encode(), mtime=0),
}


def edges_of(links):
    matrix = _paths.adjacency(links).todok()
    return {(links.names[a], links.names[b]): length for (a, b), length in matrix.items()}


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        path = tmp_path / "links"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            links = _reading.read(path, **options)
        if options.get("lengths"):
            return edges_of(links)
        _ancestry.of_links(links)
        return [link[:2] for link in links.given], [str(note.message) for note in notes]

    return read


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS.keys())
def test_every_way_of_saving_gives_the_same_links(read, data):
    assert read(data)[0] == LINKS


@pytest.mark.parametrize(
    ("data", "links"),
    [
        ('"a, b";c\n"d ""e""; f";c\n', [("a, b", "c"), ('d "e"; f', "c")]),
        ("a, b\tc, d\n", [("a, b", "c, d")]),
        ("child,parent\nparent,person\n", [("child", "parent"), ("parent", "person")]),
        ("a,b\nc,d\ne,f\n", [("a", "b"), ("c", "d"), ("e", "f")]),
        ("°C1,ab\n©1,ab\n", [("°C1", "ab"), ("©1", "ab")]),
        ("big cat,wild animal\n", [("big cat", "wild animal")]),
        ("Boeing 747 400,747\n", [("Boeing 747 400", "747")]),
        ("#1,#2\n", [("#1", "#2")]),
    ],
)
def test_names_that_look_like_syntax_are_kept(read, data, links):
    assert read(data) == (links, [])


def test_a_guessed_header_is_reported_and_can_be_overruled(read):
    assert "--no-header" in read("oak,tree\n" + CSV)[1][0]
    assert read("oak,tree\n" + CSV, header=False) == ([("oak", "tree"), *LINKS], [])
    assert read(CSV, header=True) == (LINKS[1:], [])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "empty"),
        ("\n \n", "empty"),
        ("\nchild,parent\n", "empty after its header on line 2"),
        (CSV + "\nowl\n", "line 5 is a short row"),
        (CSV + "owl,\n", "line 4 is a short row"),
        (CSV + ",bird\n", "line 4 is a short row"),
        ("owl\n" + CSV, "line 1 is a short row"),
        (CSV + "owl, barn,bird\n", "line 4 has 3 fields"),
        (CSV + '"owl,bird\ncrow,bird\n', "line 4 opens a quote"),
        (CSV + "animal,cat\n", r"line 4 closes a cycle.*'cat' -> 'mammal' \(line 1\)"),
        (CSV + "cat,cat\n", "line 4 closes a cycle"),
        (gzip.compress(CSV.encode(), mtime=0)[:-9], "gzip data is damaged"),
        (b"PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_a_fault_names_its_cause_and_line(read, data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


def test_a_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(_table, "MOST_BYTES", 1000)
    with pytest.raises(ValueError, match="more than"):
        read(gzip.compress(CSV.encode() * 100))


EDGES = {("a", "b"): 1.5, ("b", "c"): 2.0}
EDGE_FORMS = {
    "spaces": "a b 1.5\nc  b 2\n",
    "commas": "a,b,1.5\nb,c,2e0\n",
    "decimal commas": "a;b;1,5\nb;c;2\n",
    "spaces and decimal commas": "a b 1,5\nb c 2,0\n",
    "header": "from,to,km\na,b,1.5\nb,c,2\n",
    "header in other words": "u v w\na b 1.5\nb c 2\n",
    "length first": "Weight,Source,Target,Year\n1.5,a,b,1999\n2,b,c,2000\n",
    "title": "Roads of the north\n\nsource target length\na b 1.5\nb c 2\n",
    "comment": "% sym weighted\na b 1.5\nb c 2\n",
    "networkx": "a b {'weight': 1.5, 'colour': 'red'}\nb c {'weight': 2}\n",
    "repeats and loops": "a b 7\nb a 1.5\nb c 2\nb c 2\nc c 1\n",
}


@pytest.mark.parametrize("data", EDGE_FORMS.values(), ids=EDGE_FORMS.keys())
def test_every_way_of_saving_gives_the_same_edges(read, data):
    assert read(data, lengths=True) == EDGES


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("a b 1\nb c\n", "line 2 has no length"),
        ("a b 1\nb c 0\n", "line 2 has the length '0'"),
        ("a b 1\nb c -2\n", "line 2 has the length '-2'"),
        ("from,to,length\na,b,far\n", "line 2 has the length 'far'"),
        ("a;b;1,250\nb;c;3\n", "thousands or decimals"),
        ("a,b,1,5\nb,c,2,0\n", "line 1 has 4 fields"),
        ("a b\nb\n", "line 2 is a short row"),
        ("a a\n", "no edge joins"),
        ("a b\nb c\nx y\n", "in 2 pieces.*'a' and 'x'.*3 of the 5"),
    ],
)
def test_a_fault_in_the_edges_is_named(read, data, message):
    with pytest.raises(ValueError, match=message):
        read(data, lengths=True)


FRAME = pd.DataFrame(LINKS, columns=["ab", "cd"])
SOURCES = {
    "generator": lambda: iter(LINKS),
    "array": lambda: np.array(LINKS),
    "dict": lambda: dict(LINKS) | {"animal": None},
    "frame": lambda: FRAME,
    "frame with its root": lambda: pd.concat([FRAME, pd.DataFrame({"ab": ["animal"]})]).values,
    "frame with titles": lambda: FRAME.set_axis(["child", "parent"], axis=1).iloc[:, ::-1],
    "frame's tuples": FRAME.itertuples,
    "graph": lambda: nx.DiGraph(LINKS),
    "graph's edges": lambda: nx.DiGraph(LINKS).edges,
    "graph's edges with data": lambda: nx.DiGraph(LINKS).edges(data=True),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES.keys())
def test_python_objects_give_the_same_links(source):
    assert {link[:2] for link in _reading.read(source()).given} == set(LINKS)


def test_python_objects_give_the_same_edges():
    triples = [(*ends, length) for ends, length in EDGES.items()]
    network = nx.Graph()
    network.add_weighted_edges_from(triples)
    frame = pd.DataFrame(triples)
    for source in (network, network.edges(data="weight"), frame, frame.itertuples(), frame.values):
        assert edges_of(_reading.read(source, lengths=True)) == EDGES


def test_a_node_with_no_link_is_reported():
    network = nx.DiGraph(LINKS)
    network.add_node("owl")
    for source in (network, [*LINKS, ("owl", None), ("animal", None)]):
        with pytest.warns(UserWarning, match="left out: {'owl'}"):
            _reading.read(source)


def test_names_keep_their_type():
    names = _reading.read([(np.int64(10), 2.0), (2, "x"), ((0, "a"), (0, 1))]).names
    assert repr(names) == "[2, 10, 'x', (0, 1), (0, 'a')]"


@pytest.mark.parametrize(
    ("links", "message"),
    [
        ([], "no links"),
        (["ab", "bc"], "link 1 is 'ab'"),
        ([("a", "b"), (1, 2, 3)], r"link 2 is \(1, 2, 3\)"),
        ([(None, "b")], "link 1 has the name None"),
        ([("a", ["b"])], "link 1 has the name"),
    ],
)
def test_a_fault_in_python_links_is_named(links, message):
    with pytest.raises(ValueError, match=message):
        _reading.read(links)


def test_endless_links_are_refused(monkeypatch):
    monkeypatch.setattr(_links, "MOST_LINKS", 100)
    with pytest.raises(ValueError, match="more than 100 links"):
        _reading.read(iter(lambda: ("a", "b"), None))
