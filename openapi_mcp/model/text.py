"""Prepares text for a model: removes markup, links and invisible characters, and truncates at sentence boundaries."""

import re
from functools import lru_cache
from html import unescape
from typing import NamedTuple

HIDDEN_CHARS = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
    "\U000e0000-\U000e007f\U000e0100-\U000e01ef]"
)
_BLOCK_TAGS = (
    "p|br|hr|div|ul|ol|li|dl|dt|dd|table|thead|tbody|tr|td|th|h[1-6]|pre|blockquote|details|summary|note|important"
)
_INLINE_TAGS = "a|b|i|u|em|strong|code|span|font|img|sup|sub|small|tt|kbd|samp|center|fullname"
_NOT_TAG_MENTION = r"(?!(?<=[ `])<\w+>`? (?-i:tags?|elements?)\b)"  # as in "may not contain a <table> tag"
MAX_TEXT_CHARS = 6000
_MAX_HTML_CHARS = 50_000
_NON_RENDERED_HTML = re.compile(r"<!--.*?(-->|$)|<(script|style)\b.*?(</\2>|$)", re.I | re.S)
_TAG = re.compile(r"<[^<>]*>")


class _CleanupRule(NamedTuple):
    required_substring: str  # a fast precheck: `pattern` runs only on text that contains this
    pattern: re.Pattern[str]
    replacement: str


def _compile_rule(required_substring: str, pattern: str, replacement: str = "") -> _CleanupRule:
    return _CleanupRule(required_substring, re.compile(pattern, re.I | re.S), replacement)


_CLEANUP_RULES = (
    # HTML: remove comments, scripts and styles entirely. For other known tags, keep the content.
    _compile_rule("<", r"<!--.*?-->", " "),
    _compile_rule("<", r"<(script|style)\b[^<>]*>(\s*+|(?>(?:(?!</?\1\b).)*?[{(=;])(?:(?!</?\1\b).)*+)</\1>", " "),
    _compile_rule("<", rf"{_NOT_TAG_MENTION}</?({_BLOCK_TAGS})(\s[^<>]*)?/?>", " "),
    _compile_rule("<", rf"{_NOT_TAG_MENTION}</?({_INLINE_TAGS})(\s[^<>]*)?/?>"),
    # Markdown: images, links, alerts such as [!NOTE], and the syntax of quotes, headings, tables and bold.
    _compile_rule("![", r"!\[[^\[\]]*\]\([^()]*\)"),
    _compile_rule("](", r"\[([^\[\]]*)\]\((?:[^()]|\([^()]*\))*\)", r"\1"),
    _compile_rule("[!", r"\[![a-z]+\]"),
    _compile_rule("\n", r"\n[ \t]*(>+|#{1,6} |[-=|: ]{4,}(?=\n))", " "),
    _compile_rule("**", r"(?<![\w/*])\*\*(?=\w)([^*]+)\*\*", r"\1"),
    # References to other pages, which a model cannot open.
    _compile_rule(
        "nformation", r"For (more|further|additional) information\b[^.]{0,80}\b(see|refer to)\b.{0,300}?\.\"?(\s|$)"
    ),
    _compile_rule(
        "://", r"(?=[mslr])(more info|see( also)?|learn more|read more)( at|:)? <?https?://\S+( for (more )?\w+\.?)?"
    ),
)
_SENTENCE_END = re.compile(r"[.!?。！？](?:(?<=[。！？])|(?<!\be\.g.)(?<!\bi\.e.)(?<!\betc.)[\"')]?(?= ))")


@lru_cache(8192)
def clean_text(text: str, max_chars: int = MAX_TEXT_CHARS) -> str:
    """Return the first `max_chars` of `text` on one line, without markup, links or invisible characters."""
    text = text[:max_chars]
    if text.startswith((">", "#")):
        text = f"\n{text}"  # the rule for quotes and headings looks for a line break before them
    for required_substring, pattern, replacement in _CLEANUP_RULES:
        if required_substring in text:
            text = pattern.sub(replacement, text)
    if "&" in text and ";" in text:
        text = unescape(text)
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text
    return HIDDEN_CHARS.sub("", text)


def extract_html_text(html: str) -> str:
    """Return the text of an HTML page. Bypasses the cache of `clean_text`, because a page can echo a secret."""
    return _TAG.sub(
        "", clean_text.__wrapped__(_NON_RENDERED_HTML.sub(" ", html[:_MAX_HTML_CHARS]), _MAX_HTML_CHARS)
    ).strip()


def truncate_text(text: str, max_chars: int) -> str:
    """Truncate `text` at a sentence end, or between words if that would use under a quarter of `max_chars`."""
    if len(text) <= max_chars:
        return text
    sentence_ends = [match.end() for match in _SENTENCE_END.finditer(text, 0, max_chars + 1)]
    if sentence_ends and sentence_ends[-1] >= max_chars // 4:
        return text[: sentence_ends[-1]]
    if max_chars <= 1:
        return ""
    head = text[: max_chars - 1]
    complete_words = head.rpartition(" ")[0]
    return f"{complete_words or head}…"


def join_sentences(*parts: str) -> str:
    """Join the non-empty `parts`, adding a period between them where punctuation is missing."""
    text = ""
    for part in parts:
        if not part:
            continue
        if not text:
            text = part
        elif text[-1] in ".!?:。…":
            text = f"{text} {part}"
        else:
            text = f"{text}. {part}"
    return text


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun` in the singular or its regular plural: "1 page", "2 pages"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
