"""Converts text to search terms: word stems, or characters and bigrams for writing systems without spaces."""

import re
from functools import lru_cache
from itertools import pairwise
from threading import Lock

import Stemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_CHUNK = re.compile(rf"[{_UNSPACED}]+|[^\W_{_UNSPACED}]+")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_CAMEL_CASE_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_STOP_WORDS = frozenset(
    "a about am an and any are as at be been but by can could did do does for from give had has have how i if in "
    "into is it its of on or our please s should so some that the their them there these they this those to "
    "us want was we were much why what when where which who whose will with would you your".split()
)
_ABBREVIATIONS = dict(
    pair.split("=")
    for pair in "repo=repository org=organization organisation=organization hook=webhook config=configuration "
    "app=application env=environment db=database info=information stat=statistic doc=document dir=directory "
    "msg=message img=image admin=administrator".split()
)
_CHUNK_CACHE_SIZE = 200_000
_stemmer = Stemmer.Stemmer("english")
_stemmer_lock = Lock()  # a stemmer is not thread-safe


def stem_word(word: str) -> str:
    word = _ABBREVIATIONS.get(word.removesuffix("s"), word)
    with _stemmer_lock:
        return str(_stemmer.stemWord(word))


@lru_cache(_CHUNK_CACHE_SIZE)
def _tokenize_chunk(chunk: str) -> tuple[str, ...]:
    if _IS_UNSPACED.match(chunk):
        bigrams = [first + second for first, second in pairwise(chunk)]
        return (*chunk, *bigrams)
    words = _CAMEL_CASE_WORD.findall(chunk) if chunk.isascii() else [chunk]
    return tuple(stem_word(word) for word in map(str.casefold, words) if word not in _STOP_WORDS)


def tokenize(text: str) -> list[str]:
    return [term for chunk in _CHUNK.findall(text) for term in _tokenize_chunk(chunk)]


def split_lowercase_words(text: str) -> list[str]:
    return _CHUNK.findall(text.casefold())
