"""Semantic search (the `semantic` extra): embeds operations in a background thread and caches the vectors on disk."""

import atexit
import io
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from openapi_mcp.documents.write import write_atomically
from openapi_mcp.model.errors import ConfigError
from openapi_mcp.model.json_values import compute_digest
from openapi_mcp.search.document import SearchDocument
from openapi_mcp.search.tokenizer import split_lowercase_words

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_EXTRA_MODULES = ("onnxruntime", "tokenizers", "huggingface_hub", "numpy")
_WEIGHTS_FILE = "onnx/model.onnx"
_MAX_TOKENS = 64
_MAX_DESCRIPTION_CHARS = 200
_DIGEST_LENGTH = 16
_BATCH_SIZE = 32
_SAVE_INTERVAL_TEXTS = 2048
# The first search waits for the index, up to the timeout, only if few texts remain to be embedded.
_BUILD_WAIT_TIMEOUT_SECONDS = 3
_MAX_TEXTS_TO_WAIT_FOR = 4 * _BATCH_SIZE
log = logging.getLogger(__name__)


def resolve_model_name(setting: str) -> str:
    """Return the model for the `semantic` setting, or "" if disabled. Installing the extra enables the default."""
    if setting.lower() in ("off", "false"):
        return ""
    if all(find_spec(module) for module in _EXTRA_MODULES):
        return setting or DEFAULT_MODEL
    if setting:
        raise ConfigError(
            "semantic: this setting needs the `semantic` extra. Install it on Python 3.14: pip install '.[semantic]'"
        )
    return ""


class _EmbeddingModel:
    def __init__(self, name: str) -> None:
        import onnxruntime
        from tokenizers import Padding, Tokenizer, Truncation

        self._tokenizer = Tokenizer.from_file(_fetch_model_file(name, "tokenizer.json")).compile()
        self._padding = Padding()
        self._truncation = Truncation(_MAX_TOKENS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # leaves the other cores free for tool calls
        self._session = onnxruntime.InferenceSession(_fetch_model_file(name, _WEIGHTS_FILE), options)

    def embed(self, texts: Sequence[str]) -> Any:
        """Return one unit vector per text, by mean pooling of the token embeddings."""
        import numpy

        encodings = self._tokenizer.encode_batch(texts, padding=self._padding, truncation=self._truncation)
        token_ids = numpy.array([encoding.ids for encoding in encodings])
        attention_mask = numpy.array([encoding.attention_mask for encoding in encodings])
        arrays_by_name = {
            "input_ids": token_ids,
            "attention_mask": attention_mask,
            "token_type_ids": numpy.zeros_like(token_ids),
        }
        inputs = {model_input.name: arrays_by_name[model_input.name] for model_input in self._session.get_inputs()}
        token_embeddings = self._session.run(None, inputs)[0]
        pooled = (token_embeddings * attention_mask[..., None]).sum(axis=1)
        return (pooled / numpy.linalg.norm(pooled, axis=1, keepdims=True)).astype(numpy.float32)


def _fetch_model_file(model: str, file_name: str) -> str:
    """Return the local path of a model file, downloading it if needed. `model` is a directory or a Hugging Face ID."""
    directory = Path(model)
    if directory.is_dir():
        path = directory / file_name
        return str(path if path.exists() else directory / path.name)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(model, file_name)
    return cached if isinstance(cached, str) else str(hf_hub_download(model, file_name))


def _build_embedding_text(document: SearchDocument) -> str:
    literal_segments = [segment for segment in document.entry.operation.path.split("/") if "{" not in segment]
    path = " ".join(word for segment in literal_segments for word in split_lowercase_words(segment))
    return f"{document.title}. {path}. {document.description[:_MAX_DESCRIPTION_CHARS]}"


class _Embeddings(NamedTuple):
    model: _EmbeddingModel
    vectors: Any  # one row per search document


class EmbeddingIndex:
    """Builds embeddings in the background. Until they are ready, `compute_similarities` returns an empty list."""

    def __init__(self, model: str, documents: Sequence[SearchDocument], cache_label: str) -> None:
        self._model_name = model
        self._documents = documents
        cache_key = compute_digest([model, cache_label], _DIGEST_LENGTH)
        self._cache_file = platformdirs.user_cache_path("openapi-mcp") / f"{cache_key}.npz"
        self._embeddings: _Embeddings | None = None
        self._stop_waiting = threading.Event()
        self._stopped = False
        self._runtime_lock = threading.Lock()  # held while the thread is inside onnxruntime
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        atexit.register(self.stop)

    def stop(self) -> None:
        """Stop indexing and wait for the current batch, because onnxruntime aborts if Python exits during one."""
        self._stopped = True
        with self._runtime_lock:
            atexit.unregister(self.stop)

    def wait_until_built(self) -> None:
        self._thread.join()

    def compute_similarities(self, query: str) -> list[float]:
        self._stop_waiting.wait(_BUILD_WAIT_TIMEOUT_SECONDS)
        self._stop_waiting.set()  # later searches do not wait again
        if self._embeddings is None:
            return []
        model, vectors = self._embeddings
        query_vector = model.embed([query])[0]
        return list((vectors @ query_vector).tolist())

    def _run(self) -> None:
        try:
            self._build_index()
        except Exception as error:  # the thread's outermost handler: keyword search must survive any model failure
            log.warning("Using keyword search only. The model %s cannot be used: %s", self._model_name, error)
        self._stop_waiting.set()

    def _build_index(self) -> None:
        import numpy

        texts = [_build_embedding_text(document) for document in self._documents]
        keys = [compute_digest(text, _DIGEST_LENGTH) for text in texts]
        texts_by_key = dict(zip(keys, texts, strict=True))
        vectors = self._load_cache()
        missing_keys = [key for key in texts_by_key if key not in vectors]
        missing_keys.sort(key=lambda key: len(texts_by_key[key]))  # a batch is padded to its longest text
        if len(missing_keys) > _MAX_TEXTS_TO_WAIT_FOR:
            self._stop_waiting.set()

        # Download outside the lock, so that `stop` does not wait for it.
        _fetch_model_file(self._model_name, _WEIGHTS_FILE)
        with self._runtime_lock:
            if self._stopped:
                return
            model = _EmbeddingModel(self._model_name)
        for start in range(0, len(missing_keys), _BATCH_SIZE):
            end = start + _BATCH_SIZE
            batch = missing_keys[start:end]
            with self._runtime_lock:
                if self._stopped:
                    return
                embedded = model.embed([texts_by_key[key] for key in batch])
            vectors.update(zip(batch, embedded, strict=True))
            if end >= len(missing_keys) or end % _SAVE_INTERVAL_TEXTS == 0:
                self._save_cache({key: vectors[key] for key in keys if key in vectors})
        if keys:
            self._embeddings = _Embeddings(model, numpy.array([vectors[key] for key in keys], dtype=numpy.float32))

    def _load_cache(self) -> dict[str, Any]:
        """Return the cached vectors, by the digest of their text."""
        import numpy

        try:
            with numpy.load(self._cache_file) as saved:
                return dict(zip(saved["keys"].tolist(), saved["vectors"], strict=True))
        except Exception:  # a missing or corrupt cache only slows down startup
            return {}

    def _save_cache(self, vectors: dict[str, Any]) -> None:
        import numpy

        data = io.BytesIO()
        numpy.savez(data, keys=numpy.array(list(vectors)), vectors=numpy.array(list(vectors.values())))
        with suppress(ConfigError):  # the cache directory can be read-only
            write_atomically(self._cache_file, data.getvalue())
