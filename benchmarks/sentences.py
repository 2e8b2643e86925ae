"""Sentence embeddings: the nouns of Princeton's WordNet and their definitions.

They need Debian's `wordnet-base`, or WNSEARCHDIR set to the folder of `data.noun`. The model is all-MiniLM-L6-v2.
"""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.datasets import Arrays, MissingDataError, cached, downloaded

_MODEL = "Xenova/all-MiniLM-L6-v2"
_SUBJECTS = {
    "04": "act",
    "05": "animal",
    "06": "artifact",
    "07": "attribute",
    "09": "cognition",
    "10": "communication",
    "13": "food",
    "18": "person",
    "20": "plant",
    "26": "state",
}
_BATCH = 50


def embedded_definitions(n_rows: int = 4000) -> Arrays:
    """Rows of 384 columns and unit length, and their nouns' subject files."""
    subjects = {definition: _SUBJECTS[code] for code, _, definition in _entries() if code in _SUBJECTS}
    texts = _sample(subjects, n_rows)
    return _embed(texts), np.array([subjects[text] for text in texts])


@cached
def definitions(n: int, queries: int) -> Arrays:
    """Rows and queries that are all definitions."""
    rows = _embed(_sample((definition for _, _, definition in _entries()), n + queries))
    return rows[:n], rows[n:]


@cached
def reverse_dictionary(n: int, queries: int) -> Arrays:
    """Rows that are nouns, and queries that are definitions: as in retrieval, the two are not distributed alike."""
    entries = _entries()
    return _embed(_sample((noun for _, noun, _ in entries), n)), _embed(
        _sample((text for *_, text in entries), queries)
    )


def _entries() -> list[tuple[str, str, str]]:
    """Each sense's subject file, first noun and definition."""
    path = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet")) / "data.noun"
    if not path.exists():
        raise MissingDataError("WordNet's data.noun not found; install wordnet-base or set WNSEARCHDIR")
    lines = [(line.split(), line.partition(" | ")[2]) for line in path.read_text("utf-8").splitlines()[29:]]
    return [(fields[1], fields[4].replace("_", " "), gloss.partition(";")[0].strip()) for fields, gloss in lines]


def _sample(texts: Iterable[str], count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(np.array(list(dict.fromkeys(texts)), object), count, replace=False)


def _embed(texts: np.ndarray) -> np.ndarray:
    import onnxruntime
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(downloaded(_MODEL, "tokenizer.json"))
    tokenizer.padding = Padding()
    encode = tokenizer.compile().encode_batch
    model = onnxruntime.InferenceSession(downloaded(_MODEL, "onnx/model.onnx"))
    sums, by_length = np.empty((len(texts), 384), np.float32), np.argsort([len(text) for text in texts])
    for batch in np.array_split(by_length, -(-len(texts) // _BATCH)):
        tokens = encode(list(texts[batch]))
        ids, mask = np.array([each.ids for each in tokens]), np.array([each.attention_mask for each in tokens])
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums[batch] = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
