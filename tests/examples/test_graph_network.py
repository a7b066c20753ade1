import re

import numpy as np
import pytest
import scipy.sparse

import graph_network
import graphs
from tests.cases import each

EDGES = [[0, 1], [0, 2], [2, 3]]
FORMS = {
    "plain": "0,1\n0,2\n2,3\n",
    "header": "node 1,node 2\n0,1\n0,2\n2,3\n",
    "title": "Edges of run 7\n\nSource;Target\r\n0;1\r\n;\r\n0;2\r\n2;3",
    "tabs": "\n0\t1\n\n0\t2\n2\t3\n\n",
    "spaces": "# a tree\nfrom to\n0  1\n 0 2\n2 3\n",
    "savetxt": "0.0e+00 1.0e+00\n0.0e+00 2.0e+00\n2.0e+00 3.0e+00\n",
    "remarks": "0 1 {}\n0 2 {'weight': 3}\n2 3 checked\n",
    "both-ways": "2,3\n1,0\n0,1\n3,3\n2,0\n",
}
FAULTS = {
    "no-features": ("0,1\n2,4\n", "line 2: node 4 has no features"),
    "damaged-first-line": ("about 0,1\n0,2\n", "line 1 holds"),
    "weights": ("0,1,0.5\n", "two node numbers"),
    "negative": ("0,1\n-1,2\n", "line 2 holds '-1 2'"),
    "names": ("ann,bob\nbob,cy\n", "no line holds an edge"),
    "too-few": ("0,1\n", "needs 20 edges"),
}


def write(folder, text, features=None):
    (folder / "edges.csv").write_bytes(text.encode())
    matrix = scipy.sparse.csr_matrix(np.eye(4) if features is None else features)
    scipy.sparse.save_npz(folder / "features.npz", matrix)
    return folder / "edges.csv", folder / "features.npz"


@each("text", FORMS)
def test_an_edge_list_reads_the_same_however_it_was_saved(text, tmp_path):
    assert graphs.read(*write(tmp_path, text)).edges.tolist() == EDGES


@each("fault", FAULTS)
def test_a_fault_in_the_edges_is_named(fault, tmp_path, capsys):
    with pytest.raises(SystemExit):
        graph_network.main([str(path) for path in write(tmp_path, fault[0])])
    assert fault[1] in capsys.readouterr().err


def test_a_node_with_a_missing_feature_is_named(tmp_path):
    with pytest.raises(ValueError, match="node 2 has a feature that is missing"):
        graphs.read(*write(tmp_path, FORMS["plain"], np.diag([1, 1, np.nan, 1])))


def test_a_feature_file_that_was_cut_short_is_named(tmp_path):
    edges, features = write(tmp_path, FORMS["plain"])
    features.write_bytes(features.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"features\.npz: save the features as numbers"):
        graphs.read(edges, features)


def test_held_out_pairs_are_apart_from_the_training_edges_and_from_each_other():
    tree = graphs.make_tree(201)
    train, validation, test = graphs.split(tree, 0)
    parts = [{*map(tuple, part)} for part in (train, *validation, *test)]
    assert list(map(len, parts)) == [170, 10, 10, 20, 20]
    assert len(set().union(*parts)) == 230
    assert parts[0] | parts[1] | parts[3] == {*map(tuple, tree.edges)}


@each("flags", {"hyperbolic": [], "euclidean": ["--euclidean"]}, ["hyperbolic"])
def test_a_short_run_on_a_made_up_tree_beats_guessing(flags, capsys):
    graph_network.main(["--steps", "30", *flags])
    assert float(re.fullmatch(r"(?s).*step 30: .*\nAUC: (\S+)\n", capsys.readouterr().out)[1]) > 0.7
