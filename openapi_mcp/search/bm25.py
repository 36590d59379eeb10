"""Scores operations against a query with BM25, using a weight for each field."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from openapi_mcp.search.document import SearchDocument
from openapi_mcp.search.paths import PATH_VARIABLE
from openapi_mcp.search.tokenizer import tokenize
from openapi_mcp.search.vocabulary import SYNONYM_WEIGHT, get_synonyms

_K1 = 1.2  # term frequency saturation
_B = 0.5  # document length normalization
# Terms from input and response field names have a low weight, and do not count towards document length.
_INPUT_WEIGHT = 0.25
_RESPONSE_FIELD_WEIGHT = 0.1


def _get_weighted_texts(document: SearchDocument) -> tuple[tuple[str, float], ...]:
    operation = document.entry.operation
    tags = " ".join(operation.tags)
    return (
        (document.title, 1.5),
        (f"{operation.operation_id} {document.entry.config.name}", 0.7),
        (PATH_VARIABLE.sub("", operation.path), 1.0),
        (f"{tags} {document.response_schema_name}", 0.5),
        (document.description, 0.5),
    )


class Bm25:
    """A BM25 index. Each document is identified by its index in `documents`."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        @cache  # many operations share a text, such as the fields of a schema
        def get_term_set(text: str) -> frozenset[str]:
            return frozenset(tokenize(text))

        self._document_count = len(documents)
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)  # term -> document index -> frequency
        lengths = []
        for index, document in enumerate(documents):
            frequencies = dict.fromkeys(get_term_set(document.response_fields), _RESPONSE_FIELD_WEIGHT)
            frequencies |= dict.fromkeys(get_term_set(document.input_fields), _INPUT_WEIGHT)
            length = 0.0
            for text, weight in _get_weighted_texts(document):
                terms = get_term_set(text)
                length += len(terms) * weight
                for term in terms:
                    frequencies[term] = frequencies.get(term, 0) + weight
            lengths.append(length)
            for term, frequency in frequencies.items():
                self._postings[term][index] = frequency
        mean_length = sum(lengths) / len(lengths) if any(lengths) else 1
        self._length_norms = [_K1 * (1 - _B + _B * length / mean_length) for length in lengths]

    def compute_idf(self, term: str) -> float:
        """Return the inverse document frequency (IDF) of `term`."""
        match_count = len(self._postings.get(term, ()))
        return math.log(1 + (self._document_count - match_count + 0.5) / (match_count + 0.5))

    def score_documents(self, idf_by_term: dict[str, float]) -> dict[int, float]:
        """Return scores by document index. Each query term in `idf_by_term` counts once, as itself or a synonym."""
        scores: dict[int, float] = {}
        for term, idf in idf_by_term.items():
            weights = {term: idf}
            for synonym in get_synonyms(term) - idf_by_term.keys():
                weights[synonym] = min(idf, self.compute_idf(synonym)) * SYNONYM_WEIGHT
            for index, score in self._compute_max_scores(weights).items():
                scores[index] = scores.get(index, 0) + score
        return scores

    def _compute_max_scores(self, weights: dict[str, float]) -> dict[int, float]:
        """Return the highest score of any term in `weights`, by document index."""
        max_scores: dict[int, float] = {}
        for term, weight in weights.items():
            for index, frequency in self._postings.get(term, {}).items():
                score = weight * frequency / (frequency + self._length_norms[index])
                if score > max_scores.get(index, 0):
                    max_scores[index] = score
        return max_scores
