"""Verbs, idioms and synonyms for parsing search queries. None may be specific to one API or product."""

import re
from enum import Enum
from typing import NamedTuple

from openapi_mcp.search.tokenizer import split_lowercase_words, stem_word, tokenize


class CrudAction(Enum):
    LIST = "list"
    READ = "get"
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"


_VERBS_BY_ACTION = {
    CrudAction.LIST: "list browse enumerate which 列表 列出 哪些",
    CrudAction.READ: "get return show fetch retrieve read view see look find search check inspect display download "
    "tell what who how why when where is are does did has whether count 获取 查询 查看 搜索 什么 多少",
    CrudAction.CREATE: "create add new make open start begin post submit send upload register insert generate write "
    "invite publish launch provision record leave put 创建 新增 添加 新建",
    CrudAction.UPDATE: "update edit change modify set rename patch replace adjust alter correct fix configure mark "
    "close reopen move switch 修改 更新 编辑",
    CrudAction.DELETE: "delete remove destroy erase drop purge wipe discard clear revoke 删除 移除",
}
_ACTION_BY_VERB = {stem_word(word): action for action, words in _VERBS_BY_ACTION.items() for word in words.split()}
_UNSPACED_VERBS = [verb for verb in _ACTION_BY_VERB if not verb.isascii()]
# Filler before the verb, such as "I would like to".
_LEADING_FILLER = re.compile(
    r"^\W*((i|we|you|want|need|like|would|to|please|can|could|let|me|us|help|how do|how to)\s+)*"
)
# Patterns for idioms, and their replacements.
_IDIOMS = [
    (re.compile(rf"\b({pattern})\b"), replacement)
    for pattern, replacement in (
        (r"get rid of|take down|throw away", "delete"),
        (r"set up|spin up|sign up", "create"),
        (r"kick off|fire off", "trigger"),
        (r"(turn|switch) on", "enable"),
        (r"(turn|switch) off", "disable"),
        (r"shut down", "stop"),
        (r"look up|look for", "search"),
        (r"who am i|(logged|signed) in", "get current authenticated user"),
        (r"(log|sign) ?in", "login"),
        (r"(log|sign) ?out", "logout"),
        (r"how many", "count"),
        (r"make (a|my own|our own) copy of", "copy"),
        (r"make(?= (my|our|this|that|the|it)\b)", "update"),
        (r"(get|show|returns?|retrieves?|fetch)( me)? (all|every|a list of)", "list"),
    )
]
_PREPOSITION = re.compile(r"\b(of|for|to|in|on|from|by|with|at|into|that|as|so|\w+ing to)\b")

SYNONYM_WEIGHT = 0.5
# Groups are separated by | or a newline. Words in a group match each other with `SYNONYM_WEIGHT`.
_SYNONYM_GROUPS = """
list browse enumerate | get fetch retrieve read show view see return | search find query lookup filter
create add new make register insert | create open start | update edit change modify rename adjust set patch
delete remove destroy erase purge drop wipe discard | cancel stop abort halt terminate kill void
start run trigger launch execute dispatch begin | retry rerun redo restart again | pause suspend hold | resume unpause
enable activate | disable deactivate | block ban | approve accept confirm | reject decline deny dismiss
close finish complete resolve | restore recover undelete | copy clone duplicate fork | move transfer
upload attach import | import migrate | download export | send submit deliver | verify validate check
subscribe watch follow | assign attach link | unassign detach unlink | lock freeze | merge combine
revoke invalidate expire | protect restrict prevent
user person people someone somebody account member | me my mine myself current authenticated self own
organization company | team group | customer client buyer | issue ticket bug problem
permission access role right privilege | credential token key secret | login authenticate session
setting configuration preference option | comment reply note remark | message notification alert
tag label | file document attachment | folder directory | image picture photo avatar logo icon
webhook callback | log history audit event activity | statistic metric usage analytics | archive zip tar
status state health | detail information | price cost rate | payment pay charge | invoice bill
email mail | count number total | latest newest recent last | limit quota | error failure fail
version revision | description summary | task job | workflow pipeline | url link | time hour minute duration
similar related recommendation | popular trending top | schedule calendar | address location | money fund
"""
_STEMMED_GROUPS = [set(map(stem_word, group.split())) for group in re.split(r"[|\n]", _SYNONYM_GROUPS)]
_SYNONYMS = {
    term: {synonym for group in _STEMMED_GROUPS if term in group for synonym in group} - {term}
    for term in set().union(*_STEMMED_GROUPS)
}
# Verbs that identify no resource. The HTTP method is a better indicator of an operation's action.
GENERIC_VERBS = frozenset(
    tokenize("list get retrieve return fetch read show see view create add make new update edit change modify set")
    + tokenize("delete remove post put patch all")
)


class Phrase(NamedTuple):
    """A parsed query or operation title."""

    terms: list[str]
    action: CrudAction | None
    verb_object: str | None  # the last term of the verb's object: "comment" in "add a review comment to a file"


def get_synonyms(term: str) -> set[str]:
    return _SYNONYMS.get(term, set())


def parse_phrase(text: str) -> Phrase:
    trimmed = _LEADING_FILLER.sub("", text.casefold())
    normalized = _replace_idioms(trimmed)
    # Use the original text if no idiom was replaced, because splitting camelCase needs its capitals.
    phrase_terms = tokenize(text if normalized == trimmed else normalized)
    verb = _extract_verb(normalized)
    action = _ACTION_BY_VERB.get(stem_word(verb))
    after_verb = normalized.removeprefix(verb) if action else normalized
    before_preposition = _PREPOSITION.split(after_verb)[0]
    nouns = [term for term in tokenize(before_preposition) if term not in GENERIC_VERBS]
    return Phrase(phrase_terms, action, nouns[-1] if nouns else None)


def _replace_idioms(text: str) -> str:
    for pattern, replacement in _IDIOMS:
        text = pattern.sub(replacement, text)
    return text


def _extract_verb(text: str) -> str:
    """Return the first word or, for a writing system without spaces, a known verb anywhere in `text`."""
    if not text.isascii():
        for verb in _UNSPACED_VERBS:
            if verb in text:
                return verb
    words = split_lowercase_words(text)
    return words[0] if words else ""
