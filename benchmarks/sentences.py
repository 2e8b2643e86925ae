"""Sentence embeddings with classes: definitions from Princeton's WordNet, each labelled by its noun's subject file.

They need Debian's `wordnet-base`, or WNSEARCHDIR set to the folder of `data.noun`. The model is all-MiniLM-L6-v2.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.datasets import Arrays, MissingDataError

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
    """Rows of 384 columns and unit length, and their subjects."""
    path = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet")) / "data.noun"
    if not path.exists():
        raise MissingDataError("WordNet's data.noun not found; install wordnet-base or set WNSEARCHDIR")
    entries = [(line.split()[1], line.partition(" | ")[2]) for line in path.read_text("utf-8").splitlines()[29:]]
    subjects = {text.partition(";")[0].strip(): _SUBJECTS[code] for code, text in entries if code in _SUBJECTS}
    texts = np.random.default_rng(0).choice(np.array(list(subjects), object), n_rows, replace=False)
    return _embed(texts), np.array([subjects[text] for text in texts])


def _embed(texts: np.ndarray) -> np.ndarray:
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json"))
    tokenizer.padding = Padding()
    encode = tokenizer.compile().encode_batch
    model = onnxruntime.InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    sums, by_length = np.empty((len(texts), 384), np.float32), np.argsort([len(text) for text in texts])
    for batch in np.array_split(by_length, -(-len(texts) // _BATCH)):
        tokens = encode(list(texts[batch]))
        ids, mask = np.array([each.ids for each in tokens]), np.array([each.attention_mask for each in tokens])
        states = model.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        sums[batch] = (states * mask[:, :, None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)
