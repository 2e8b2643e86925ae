"""Release 0.1.0 wrote every kind of model that it could, and beside it their answers. Neither is ever written again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import vicinal

FILE = Path(__file__).with_name("release-0.1.0.vicinal")
QUERIES, ANSWERS = json.loads(FILE.with_suffix(".json").read_text("utf-8")).values()
CONTAINERS = {
    "frame": lambda rows: pd.DataFrame(rows, columns=["a", "长", "c"]),
    "sparse": sparse.csr_matrix,
    "graph": sparse.csr_matrix,
    "table": dict,
}


@pytest.fixture(scope="module", params=["as written", "saved again"])
def models(request, tmp_path_factory):
    models = vicinal.load(FILE)
    if request.param == "saved again":
        vicinal.save(models, path := tmp_path_factory.mktemp("again") / "models")
        models = vicinal.load(path)
    assert list(models) == list(ANSWERS)
    return models


def answer(model, name, queries):
    found = getattr(model, name)
    if callable(found):
        found = found(queries, 3) if name == "query" else found(queries)
    return found.toarray() if sparse.issparse(found) else found


@pytest.mark.filterwarnings("ignore:Data was converted to boolean")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_model_answers_as_it_did(name, models):
    answers = dict(ANSWERS[name])
    kind = answers.pop("queries")
    queries = CONTAINERS.get(kind, np.array)(QUERIES[kind])
    for method, expected in answers.items():
        found = answer(models[name], method, queries)
        if np.asarray(expected).dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-12, err_msg=method)
        else:
            np.testing.assert_array_equal(found, expected, err_msg=method)


def test_unfitted_models_keep_their_parameters(models):
    classifier, density, table, bayes = models["unfitted"]
    assert (classifier.n_neighbors, density.kernel, table.keep, bayes.density.bins) == (3, "tophat", 0.1, "auto")
