import gzip
import sys
import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy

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
    "a term that is its own parent": CSV + "cat,cat\n",
    "a root that is its own parent": "animal,animal\n" + CSV,
    "a root whose parent is R's NA": "child,parent\nanimal,NA\n" + CSV,
    "title above a header in other words": "Tiere\nKind,Art\n" + CSV,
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
        ("\nchild,parent\n", "only a header"),
        (CSV + "\nowl\n", "line 5 is a short row"),
        (CSV + "owl,\n", "line 4 is a short row"),
        (CSV + ",bird\n", "line 4 is a short row"),
        ("owl\n" + CSV, "line 1 is a short row"),
        (CSV + "owl, barn,bird\n", "line 4 has 3 fields"),
        (CSV + '"owl,bird\ncrow,bird\n', "line 4 opens a quote"),
        (CSV + "animal,cat\n", r"line 4 closes a cycle.*'cat' -> 'mammal' \(line 1\)"),
        ("cat,cat\n", "no row has a child and a parent that differ"),
        ("format-version: 1.2\ndate: today\n\n[Term]\nid: GO:1\n", "OBO file.*obonet"),
        ('<?xml version="1.0"?>\n<rdf:RDF>\n', "a row for each link"),
        ('[["cat", "mammal"], ["dog", "mammal"]]', "a row for each link"),
        ("Kind,Art\n" + CSV + "oak,tree\nash,tree\n", "line 1.*--header or --no-header"),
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
    "repeats and loops": "a b 7\nb a 1.5\nb c 2\nb c 2\nc c 0\n",
    "three decimals": "a;b;1,5\nb;c;2,000\n",
    "a label before the length": "a b road 1.5\nb c path 2\n",
    "an index and no header": "0,a,b,1.5\n1,b,c,2\n",
    "titles that say more": "length_km,from_station,to_station\n1.5,a,b\n2,b,c\n",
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
        ("a,b,1,5\nb,c,2,0\n", "--columns 1,2,3, or --columns 1,2,4"),
        ('a,b,"1,400.25"\nb,c,2.5\n', "line 1 .*',' may be a mark for thousands"),
        ("a b 2.5\nb c 1,400.25\n", "line 2 .*',' may be a mark for thousands"),
        ("a;b;1 400,25\nb;c;2,5\n", "' ' may be a mark for thousands"),
        ("a;b;1\u202f400\nb;c;2\n", "mark for thousands"),
        ("a;b;1'400.25\nb;c;2\n", "mark for thousands"),
        ("a;b;1.400\nb;c;2,5\n", "'.' may be a mark for thousands"),
        ("from,to,km\na,b,1,400.25\n", "line 2 has 4 fields.*mark for thousands"),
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
    for source in (network, network.edges(data="weight"), frame.values):
        assert edges_of(_reading.read(source, lengths=True)) == EDGES
    for source in (frame, frame.itertuples()):
        with pytest.warns(UserWarning, match="no column is titled 'length'"):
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
        ([("a", "b"), (1, 2, 3)], "link 2 has 3 fields"),
        ([(None, "b")], "link 1 is a short row"),
        ([("a", ["b"])], r"link 1 has \['b'\]. A name is"),
    ],
)
def test_a_fault_in_python_links_is_named(links, message):
    with pytest.raises(ValueError, match=message):
        _reading.read(links)


def test_endless_links_are_refused(monkeypatch):
    monkeypatch.setattr(_links, "MOST_LINKS", 100)
    with pytest.raises(ValueError, match="more than 100 links"):
        _reading.read(iter(lambda: ("a", "b"), None))


def test_a_path_without_the_extra_gets_the_install_hint(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "charset_normalizer", None)
    with pytest.raises(ImportError, match=r"pip install 'rgeo\[embedding\]'"):
        read(CSV)


@pytest.mark.parametrize("kind", [nx.Graph, nx.MultiGraph])
def test_an_undirected_graph_is_no_hierarchy(kind):
    network = kind(LINKS)
    for source in (network, network.edges, network.edges(), network.edges(data=True)):
        with pytest.raises(ValueError, match=r"undirected.*bfs_tree"):
            _reading.read(source)
    advised = nx.bfs_tree(network, "animal").reverse()
    assert {link[:2] for link in _reading.read(advised).given} == set(LINKS)


@pytest.mark.parametrize("delimiter", [" ", "\t", ","])
@pytest.mark.parametrize("kind", [nx.DiGraph, nx.MultiDiGraph])
def test_a_graph_its_edges_its_frame_and_its_files_agree(kind, delimiter, tmp_path):
    network, path = kind(), tmp_path / "edges"
    for (a, b), length in EDGES.items():
        network.add_edge(a, b, kind="is_a", weight=7, length=np.float64(length), km=2 * length)
    nx.write_edgelist(network, path, delimiter=delimiter)
    frame = nx.to_pandas_edgelist(network)
    frame.to_csv(tmp_path / "frame", sep=delimiter.replace(" ", ";"))
    for source in (network, network.edges, path, frame, tmp_path / "frame"):
        assert edges_of(_reading.read(source, lengths=True)) == EDGES
        assert [link[:2] for link in _reading.read(source).given] == list(EDGES)
        named = _reading.read(source, lengths=True, columns=("source", "target", "km"))
        assert edges_of(named) == {ends: 2 * length for ends, length in EDGES.items()}


@pytest.mark.parametrize("field", ["real", "pattern"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric"])
def test_matrix_market_is_read_as_scipy_reads_it(field, symmetry, tmp_path):
    matrix = scipy.sparse.coo_array([[-4, 1.5, 0], [1.5, 0, 2], [0, 2, 0]])
    scipy.io.mmwrite(tmp_path / "m.mtx", matrix, "roads, in km", field, symmetry=symmetry)
    expected = scipy.io.mmread(tmp_path / "m.mtx").toarray()
    found = edges_of(_reading.read(tmp_path / "m.mtx", lengths=True))
    assert found == {("1", "2"): expected[0, 1], ("2", "3"): expected[1, 2]}
