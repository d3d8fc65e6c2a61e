"""Texts as embeddings, and as the few measures of length that an embedding loses."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

from rankrefine_jax._data.extras import import_extra
from rankrefine_jax._data.messages import InputError, option, quote
from rankrefine_jax._data.progress import report_progress

_WEIGHTS = "onnx/model.onnx"
_MOST_CHARACTERS = 50_000  # far past what a model reads, so that a book costs no more than a page


def text_features(texts: list[str], model: str) -> dict[str, np.ndarray]:
    # A batch is padded to its longest text, so texts of like length go together.
    order = np.argsort([len(text) for text in texts], kind="stable")
    rows = []
    for row in _embedder(model).embed([texts[i][:_MOST_CHARACTERS] for i in order], batch_size=16):
        rows.append(row)
        report_progress(len(rows), len(texts))
    embeddings = np.array(rows, np.float32)[np.argsort(order)]
    return {"embedding": embeddings, "lengths": np.array(list(map(_lengths, texts)), np.float32)}


def _lengths(text: str) -> np.ndarray:
    """The logarithms of the characters in the text, in a sentence and in a word."""
    sentences, words = len(re.split(r"[.!?]\s+|\n+|。", text.strip())), len(text.split())
    return np.log(len(text) / np.array([1, sentences, words]))


@functools.lru_cache(maxsize=1)
def _embedder(model: str) -> Any:
    fastembed = import_extra("fastembed", extra="text", purpose="Learning from texts")
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    try:
        folder = model
        if not Path(model).is_dir():
            folder = snapshot_download(model, allow_patterns=["*.json", _WEIGHTS])
        # fastembed loads only what is on its list, so the list gets one entry for any folder.
        if not any(x["model"] == __name__ for x in fastembed.TextEmbedding.list_supported_models()):
            source = ModelSource(hf=model)
            fastembed.TextEmbedding.add_custom_model(
                __name__, PoolingType.MEAN, True, source, dim=0, model_file=_WEIGHTS
            )
        return fastembed.TextEmbedding(__name__, specific_model_path=folder)
    except Exception as error:  # The hub, the tokenizer and ONNX each have errors of their own.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The text model {quote(model)} cannot be loaded ({cause}), so give "
            f"{option('text_model')} a folder, or the name of a model on the Hugging Face hub, "
            f"that has {_WEIGHTS} and tokenizer.json."
        ) from error
