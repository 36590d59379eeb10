"""The `semantic` extra, with its default model from Hugging Face."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

from openapi_mcp.search.semantic import DEFAULT_MODEL
from tests.integration.conftest import REAL_ENVIRON
from tests.support import make_offline_bridge, make_spec

SUMMARIES = ("Refund a payment", "List the warehouses", "Upload a photo", "Reboot a machine")
DOCUMENT = make_spec({f"POST /r{number}": {"summary": summary} for number, summary in enumerate(SUMMARIES)})


def search_top_title(query, model):
    bridge = make_offline_bridge(DOCUMENT, semantic=model)
    bridge.build_search_index(wait_for_embeddings=True)
    return [hit.tool.title for hit in bridge.search(query, 1)]


def test_semantic_search_matches_synonyms_and_caches_embeddings(home, tmp_path, monkeypatch):
    for name in REAL_ENVIRON.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:  # the download needs the machine's CAs
        monkeypatch.setenv(name, REAL_ENVIRON[name])
    assert search_top_title("the computer is frozen", "off") == []
    assert search_top_title("the computer is frozen", DEFAULT_MODEL) == ["Reboot a machine"]
    (cache,) = home.rglob("*.npz")
    cache_mtime_ns = cache.stat().st_mtime_ns
    assert search_top_title("reimburse the shopper", DEFAULT_MODEL) == ["Refund a payment"]
    assert cache.stat().st_mtime_ns == cache_mtime_ns

    Path("model").mkdir()
    for name in ("tokenizer.json", "onnx/model.onnx"):
        shutil.copy(hf_hub_download(DEFAULT_MODEL, name), "model")
    assert search_top_title("the computer is frozen", str(tmp_path / "model")) == ["Reboot a machine"]


def test_search_falls_back_to_keywords_if_model_fails_to_load(tmp_path, caplog):
    assert search_top_title("upload photo", str(tmp_path)) == ["Upload a photo"]
    assert "keyword search only" in caplog.text
