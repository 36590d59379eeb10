"""Ranks operations: BM25 and optional embeddings select candidates, and weighted signals reorder them."""

import heapq
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.search.bm25 import Bm25
from openapi_mcp.search.document import SearchDocument
from openapi_mcp.search.paths import has_trailing_variable, tokenize_path
from openapi_mcp.search.vocabulary import GENERIC_VERBS, SYNONYM_WEIGHT, CrudAction, get_synonyms, parse_phrase

_MAX_QUERY_TERMS = 40
_MAX_LEXICAL_CANDIDATES = 150
_MAX_SEMANTIC_CANDIDATES = 50
_MAX_GENERIC_VERB_IDF = 1.5  # a generic verb carries little information, even if it is rare in the API
_FEATURE_CACHE_SIZE = 20_000


class RankingSignals(NamedTuple):
    """The inputs to an operation's score, each from 0 to 1."""

    lexical: float  # BM25 score, divided by the best candidate's
    action: float  # how well the query's verb matches the operation's action
    verb_object: float  # the query's verb object matches the last path segment or the title's verb object
    title: float  # the fraction of the title's terms that are in the query
    path: float  # the fraction of the path's terms that are in the query
    coverage: float  # the IDF-weighted fraction of the query's nouns that are in the title or path
    deprecated: float
    semantic: float  # the embedding model's similarity
    exact_match: float  # the query is the operation's own name or route

    def compute_score(self) -> float:
        return float(sum(map(operator.mul, self, _WEIGHTS, strict=True)))


_WEIGHTS = RankingSignals(
    lexical=1,
    action=0.9,
    verb_object=0.25,
    title=0.7,
    path=0.7,
    coverage=0.6,
    deprecated=-0.15,
    semantic=2.4,
    exact_match=9,
)


class _OperationFeatures(NamedTuple):
    """Ranking features extracted from an operation's title, path and method."""

    title_terms: frozenset[str]
    path_terms: frozenset[str]
    object_terms: frozenset[str]  # the resource that the operation acts on
    action_scores: dict[CrudAction, float]


class _Query:
    """A parsed query, with term weights from one BM25 index."""

    def __init__(self, text: str, bm25: Bm25) -> None:
        self.text = text.strip()
        self.phrase = parse_phrase(text)
        self.idf_by_term = {term: bm25.compute_idf(term) for term in self.phrase.terms[:_MAX_QUERY_TERMS]}
        for verb in GENERIC_VERBS.intersection(self.idf_by_term):
            self.idf_by_term[verb] = min(self.idf_by_term[verb], _MAX_GENERIC_VERB_IDF)
        self._idf_by_noun = {term: idf for term, idf in self.idf_by_term.items() if term not in GENERIC_VERBS}
        self._total_noun_idf = sum(self._idf_by_noun.values())
        self._term_weights = {synonym: SYNONYM_WEIGHT for term in self.idf_by_term for synonym in get_synonyms(term)}
        self._term_weights |= dict.fromkeys(self.idf_by_term, 1.0)

    def compute_term_coverage(self, terms: frozenset[str]) -> float:
        """Return the fraction of `terms` that are in the query. A synonym counts as `SYNONYM_WEIGHT`."""
        if not terms:
            return 0
        return sum(self._term_weights.get(term, 0) for term in terms) / len(terms)

    def compute_query_coverage(self, terms: frozenset[str]) -> float:
        """Return the fraction of the query's nouns that are in `terms`, weighted by IDF."""
        if not self._total_noun_idf:
            return 0
        covered_idf = sum(idf * _score_term_match(noun, terms) for noun, idf in self._idf_by_noun.items())
        return covered_idf / self._total_noun_idf


def _score_term_match(term: str, terms: frozenset[str]) -> float:
    if term in terms:
        return 1
    return 0 if get_synonyms(term).isdisjoint(terms) else SYNONYM_WEIGHT


class SearchIndex:
    """Ranks operations for a query. Each is identified by its index in `documents`."""

    def __init__(self, documents: Sequence[SearchDocument]) -> None:
        self._entries = [document.entry for document in documents]
        self._bm25 = Bm25(documents)
        self._get_features = lru_cache(_FEATURE_CACHE_SIZE)(lambda index: _extract_features(documents[index]))

    def rank(
        self, text: str, is_allowed: Callable[[CatalogEntry], bool], similarities: Sequence[float] = ()
    ) -> list[CatalogEntry]:
        """Return the allowed entries that match `text`, best first.

        `similarities` has an embedding score for each document, or is empty if semantic search is unavailable.
        """

        def filter_allowed(indexes: Iterable[int]) -> list[int]:
            return [index for index in indexes if is_allowed(self._entries[index])]

        query = _Query(text, self._bm25)
        bm25_scores = self._bm25.score_documents(query.idf_by_term)
        lexical_candidates = heapq.nlargest(
            _MAX_LEXICAL_CANDIDATES, filter_allowed(sorted(bm25_scores)), bm25_scores.__getitem__
        )
        semantic_candidates = heapq.nlargest(
            _MAX_SEMANTIC_CANDIDATES, filter_allowed(range(len(similarities))), similarities.__getitem__
        )
        max_bm25_score = bm25_scores[lexical_candidates[0]] if lexical_candidates else 1

        scores = {}
        for index in (*lexical_candidates, *semantic_candidates):
            lexical_score = bm25_scores.get(index, 0) / max_bm25_score
            semantic_score = similarities[index] if similarities else 0
            scores[index] = self._compute_signals(index, query, lexical_score, semantic_score).compute_score()
        ranked = sorted(scores, key=lambda index: -scores[index])
        return [self._entries[index] for index in ranked]

    def _compute_signals(
        self, document_index: int, query: _Query, lexical_score: float, semantic_score: float
    ) -> RankingSignals:
        entry = self._entries[document_index]
        features = self._get_features(document_index)
        phrase = query.phrase
        return RankingSignals(
            lexical=lexical_score,
            action=features.action_scores.get(phrase.action, 0) if phrase.action else 0,
            verb_object=_score_term_match(phrase.verb_object, features.object_terms) if phrase.verb_object else 0,
            title=query.compute_term_coverage(features.title_terms),
            path=query.compute_term_coverage(features.path_terms),
            coverage=query.compute_query_coverage(features.title_terms | features.path_terms),
            deprecated=1 if entry.operation.deprecated else 0,
            semantic=semantic_score,
            exact_match=1 if query.text in (entry.name, entry.operation.route, entry.operation.operation_id) else 0,
        )


def _extract_features(document: SearchDocument) -> _OperationFeatures:
    title = parse_phrase(document.title)
    segments = tokenize_path(document.entry.operation.path)
    # Ignore single ASCII characters, such as the "v" and "1" of /v1.
    path_terms = frozenset(term for segment in segments for term in segment if len(term) > 1 or not term.isascii())
    object_terms = frozenset(segments[-1] if segments else ())
    if title.verb_object:
        object_terms |= {title.verb_object}
    return _OperationFeatures(
        title_terms=frozenset(title.terms) - GENERIC_VERBS,
        path_terms=path_terms,
        object_terms=object_terms,
        action_scores=_score_actions(document.entry, title.action),
    )


def _score_actions(entry: CatalogEntry, title_action: CrudAction | None) -> dict[CrudAction, float]:
    """Score how well `entry` matches each CRUD action, from 0 to 1."""
    method = entry.operation.method
    is_item_path = has_trailing_variable(entry.operation.path)
    if entry.read:
        if title_action is CrudAction.LIST:
            return {CrudAction.LIST: 1, CrudAction.READ: 0.9}
        return {CrudAction.LIST: 0.5 if is_item_path else 1, CrudAction.READ: 1}
    if method == "DELETE" or title_action is CrudAction.DELETE:
        return {CrudAction.DELETE: 1}
    if title_action is CrudAction.CREATE:
        return {CrudAction.CREATE: 1, CrudAction.UPDATE: 0.4}
    if title_action is CrudAction.UPDATE:
        return {CrudAction.CREATE: 0.4, CrudAction.UPDATE: 1}
    if method != "POST":
        return {CrudAction.CREATE: 0.6 if method == "PUT" else 0.2, CrudAction.UPDATE: 1}
    if is_item_path:
        scores = {CrudAction.CREATE: 0.5, CrudAction.UPDATE: 1, CrudAction.DELETE: 0.3}
    else:
        scores = {CrudAction.CREATE: 0.8, CrudAction.UPDATE: 0.5, CrudAction.DELETE: 0.3}
    if title_action:  # LIST or READ: a POST whose title starts with a read verb
        scores[title_action] = 0.9
    return scores
