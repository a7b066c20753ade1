import csv
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import embed_hierarchy
from hierarchy import checkpoint, graph, reading, scoring


def plain_scores(hierarchy, points):
    """The scores from their definitions, in float64."""
    gaps = 1 - (points**2).sum(-1)
    ranks, precisions = [], []
    for node in np.unique(hierarchy.pairs[:, 0]):
        distances = np.arccosh(1 + 2 * ((points - points[node]) ** 2).sum(-1) / gaps / gaps[node])
        ancestors = hierarchy.pairs[hierarchy.pairs[:, 0] == node, 1]
        rivals = np.delete(distances, [node, *ancestors])
        ranks += [1 + np.sum(rivals <= distances[ancestor]) for ancestor in ancestors]
        order = [other for other in np.argsort(distances) if other != node]
        places = 1 + np.nonzero(np.isin(order, ancestors))[0]
        precisions.append(np.mean(np.arange(1, len(places) + 1) / places))
    return np.mean(ranks), np.mean(precisions)


@pytest.fixture(scope="module")
def mammals():
    return graph.build(reading.read_links(embed_hierarchy.MAMMALS)[0])


def test_the_closure_has_the_published_size(mammals):
    assert (len(mammals.names), len(mammals.links), len(mammals.pairs)) == (1182, 1182, 6542)


def test_a_collapsed_embedding_scores_badly(mammals):
    assert scoring.score(mammals, np.zeros((1182, 2))).mean_rank > 1000


@pytest.mark.parametrize(
    ("options", "most_rank", "least_precision"),
    [
        (["--epochs", "600"], 1.26, 0.927),
        pytest.param([], 1.20, 0.96, marks=pytest.mark.exhaustive),
    ],
    ids=["short", "defaults"],
)
def test_it_beats_the_published_scores(options, most_rank, least_precision, mammals, tmp_path):
    command = [sys.executable, embed_hierarchy.__file__, "--out", str(tmp_path), *options]
    user = os.environ | {"XLA_FLAGS": "", "PYTHONPATH": str(embed_hierarchy.MAMMALS.parents[2])}
    output = subprocess.run(command, env=user, check=True, capture_output=True, text=True).stdout
    printed = [
        float(re.search(f"^{name}: (.*)$", output, re.M)[1]) for name in ("mean rank", "MAP")
    ]
    with (tmp_path / "embedding.tsv").open() as file:
        _, *rows = csv.reader(file, delimiter="\t")
    assert [row[0] for row in rows] == mammals.names
    rank, precision = plain_scores(mammals, np.array([row[1:] for row in rows], float))
    assert rank <= most_rank
    assert precision >= least_precision
    np.testing.assert_allclose(printed, [rank, precision], atol=2e-3)
    assert (tmp_path / "embedding.png").read_bytes().startswith(b"\x89PNG")


def test_one_link_in_one_dimension_runs_and_the_seed_decides(tmp_path):
    (tmp_path / "one.csv").write_text("a,b\n")

    def run(seed):
        options = ["--dim", "1", "--epochs", "2", "--seed", seed, "--out", str(tmp_path)]
        embed_hierarchy.main([str(tmp_path / "one.csv"), *options])
        return (tmp_path / "embedding.tsv").read_text()

    assert run("1") == run("1") != run("2")


def test_a_bad_file_ends_with_a_message(tmp_path):
    with pytest.raises(SystemExit, match=r"missing\.csv: cannot be read"):
        embed_hierarchy.main([str(tmp_path / "missing.csv")])


def test_an_output_that_cannot_or_must_not_be_written_is_found_before_training(tmp_path):
    source = tmp_path / "embedding.tsv"
    source.write_text("a,b\n")
    with pytest.raises(SystemExit, match=r"overwrite the input.*--out"):
        embed_hierarchy.main([str(source), "--out", str(tmp_path)])
    assert source.read_text() == "a,b\n"
    (tmp_path / "out" / "embedding.tsv").mkdir(parents=True)
    with pytest.raises(SystemExit, match=r"cannot write.*--out"):
        embed_hierarchy.main([str(source), "--out", str(tmp_path / "out")])


@pytest.mark.exhaustive
def test_a_large_hierarchy_is_embedded_and_resumes_to_the_same_bits(tmp_path, monkeypatch, capsys):
    rng, size = np.random.default_rng(0), embed_hierarchy.MOST_SMALL + 1
    links = [(i, rng.integers(1 + i // 8)) for i in range(1, size)] + [(size - 1, 2)]
    (tmp_path / "tree.csv").write_text("".join(f"n{child},n{parent}\n" for child, parent in links))
    save = checkpoint.save

    def run(out):
        options = f"--dim 10 --epochs 12 --save-every 0 --out {tmp_path / out}"
        embed_hierarchy.main([str(tmp_path / "tree.csv"), *options.split()])
        return (tmp_path / out / "embedding.tsv").read_text()

    def save_and_stop(run, path):
        save(run, path)
        if run.epoch == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run("broken")
    monkeypatch.undo()
    assert run("broken") == run("whole")
    output = capsys.readouterr().out
    assert output.count("resumed after epoch 5") == 1
    assert float(re.search("MAP: (.*)", output)[1]) > 0.9
    assert not list(tmp_path.glob("*/checkpoint*"))


def test_a_random_start_is_near_the_origin_and_has_a_checkpoint_of_its_own(tmp_path, monkeypatch):
    starts = {}

    def note(run, path, _):
        starts[path] = np.abs(run.points).max()
        raise KeyboardInterrupt

    monkeypatch.setattr(embed_hierarchy, "MOST_SMALL", 10)
    monkeypatch.setattr(embed_hierarchy, "_train", note)
    for options in ([], ["--random-start"]):
        with pytest.raises(KeyboardInterrupt):
            embed_hierarchy.main(["--out", str(tmp_path), *options])
    tree, random = starts.values()
    assert random < 0.01 and tree > 0.5
