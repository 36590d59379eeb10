"""Detects operations that have no deletion verb but cannot be undone, such as rotating a key or voiding an invoice."""

import re

from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment, strip_method_affixes
from openapi_mcp.mapper.financial_operations import is_financial_action, is_financial_operation
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.operation import READ_METHODS, OperationSummary

_MAX_TITLE_CHARS = 120
_MAX_DESCRIPTION_CHARS = 2000
# An operation with none of these substrings is not classified further, which keeps startup fast for large specs.
_ACTION_STEMS = re.compile("reset|rotat|regen|issue|roll|rekey|invalidat|void|obliterat|shred|anonymi|reimag")
_WARNING_STEMS = re.compile("undo|revers|revert|permanent|recover")

# These patterns match lowercase words separated by spaces.
_CREDENTIAL_VERB = re.compile(
    r"\b(reset|rotate|re ?generate|regen|re ?issue|roll(?! ?(back|out))|rekey|invalidate)s?\b"
)
_CREDENTIAL_NOUN = re.compile(
    r"\b(token|(api|access)?key|secret|pass(word|wd|code|phrase)|credential|cred|cert|certificate|pin|mfa|2fa|t?otp"
    r"|factor|authorization|authenticator|(recovery|backup|access) code|connection string)s?\b"
)
# A password reset email changes no credential, and neither does a rotation schedule or a usage counter.
_INDIRECT_ACTION = re.compile(
    r"\b((re)?send|request|forgot(ten)?|e?mail|link|initiate|polic(y|ie)|schedule|setting|status|cache|count(er)?|usage"
    r"|quota|limit|attempt|default)s?\b"
)
_IRREVERSIBLE_ACTION = re.compile(
    r"\b(voids?|obliterates?|shreds?|reimages?|factory reset|resets? to factory"
    r"|resets? (the |an? |all )?(database|data|db)$|anonymi[sz]es? (the |an? )?(user|customer|account|contact)s?)\b"
)
_NON_ACTION_PREFIX = re.compile(
    r"(get|list|search|query|check|view|show|count|read|find|fetch|retrieve|describe|export|return|preview|is|has|can"
    r"|validate|verify|undo|enable|disable|test|simulate)e?s?\b"
)
_NO_REVERSAL = re.compile(
    r"\b(can ?not|can t|may not) be (undone|reversed|reverted)\b|\bno (way to )?undo\b"
    r"|(?<!not )\b(irreversibl[ey]|(not|non) ?reversible)\b|\bis (a )?permanent( action| operation| and\b|$)"
)
_PERMANENT_LOSS_VERB = r"(delet|remov|eras|destroy|drop|discard|clos|end|stop|revok|cancel|deactivat|overwrit|wip|purg)"
_PERMANENT_LOSS = re.compile(
    rf"((this|it)( \w+)? (will )?)?(permanently (\w+ )?{_PERMANENT_LOSS_VERB}|{_PERMANENT_LOSS_VERB}.* permanently\b)"
)
_PERMANENT_EFFECT = re.compile(rf"\bpermanently {_PERMANENT_LOSS_VERB}|\b(deleted|removed|erased|lost) permanently")
_SELF_REFERENCE = re.compile(
    r"((warning|note|caution|important|please|that|be careful) )*"
    r"(this|it|the (action|operation|change|process)|irreversible|can ?not|can t|not reversible|there is no)\b"
)
_CONDITION = re.compile(r"\b(if|unless|when|until|after|before|later|instead|setting|field|parameter|property)\b")
_SENTENCE_END = re.compile(r"[.!;](?:\s|$|(?=[*<]))|\n\s*\n")


def is_irreversible_operation(operation_summary: OperationSummary) -> bool:
    """Return whether the operation's name, summary, path or description says that it cannot be undone."""
    title = operation_summary.summary[:_MAX_TITLE_CHARS]
    description = f"{operation_summary.summary}. {operation_summary.description}"[:_MAX_DESCRIPTION_CHARS]
    is_write = operation_summary.method not in READ_METHODS
    has_action_stem = _ACTION_STEMS.search(f"{operation_summary.operation_id} {title} {operation_summary.path}".lower())
    has_warning_stem = is_write and _WARNING_STEMS.search(description.lower())
    is_financial = is_financial_operation(operation_summary)
    if not (has_action_stem or has_warning_stem or is_financial):
        return False
    name = strip_method_affixes(operation_summary)
    action = _to_words(re.split(r"[./:]|_(?=[A-Z][a-z])", name)[-1])
    title = _to_words(title.partition(". ")[0])
    if _NON_ACTION_PREFIX.match(title) or _NON_ACTION_PREFIX.match(action):
        return False
    if is_financial or (has_warning_stem and _has_irreversibility_warning(description, f"{action} {title}")):
        return True
    if not is_write:
        # A GET such as `/password/reset` usually returns a form, so its name or summary must start with the verb.
        phrases = [text for text in (action, title) if _CREDENTIAL_VERB.match(text) or text.startswith("void ")]
    else:
        phrases = [_to_words(name), title]
        if not re.match(r"(create|add|update|set)s?\b", title or action):
            segment = get_last_literal_segment(operation_summary.path)
            parent = get_last_literal_segment(operation_summary.path.rpartition(segment or "/")[0])
            if _CREDENTIAL_VERB.search(_to_words(segment)) or segment == "void":
                phrases.append(_to_words(f"{parent} {segment}"))
    first_sentence = _to_words(_SENTENCE_END.split(operation_summary.description[:_MAX_TITLE_CHARS])[0])
    if _INDIRECT_ACTION.search(f"{action} {title}") or re.search(r"\b(sends?|emails|link)\b", first_sentence):
        return any(_IRREVERSIBLE_ACTION.match(phrase) for phrase in phrases)
    return any(map(_is_irreversible_phrase, phrases))


def is_irreversible_action(name: str) -> bool:
    """Return whether an action's `name`, such as the GraphQL field `rotateApiKey`, says that it cannot be undone."""
    words = _to_words(name)
    if _NON_ACTION_PREFIX.match(words):
        return False
    return is_financial_action(name) or (_is_irreversible_phrase(words) and not _INDIRECT_ACTION.search(words))


def _to_words(text: str) -> str:
    return " ".join(split_words(text))


def _is_irreversible_phrase(words: str) -> bool:
    return bool(
        _IRREVERSIBLE_ACTION.search(words) or (_CREDENTIAL_VERB.search(words) and _CREDENTIAL_NOUN.search(words))
    )


def _has_irreversibility_warning(description: str, action_words: str) -> bool:
    """Return whether a sentence of `description` says, with no condition, that this operation cannot be undone.

    The sentence's subject must be the operation: "This", or a form of one of its verbs, such as "Merging".
    """
    stems = tuple(word[:4] for word in action_words.split()[:1] + action_words.split()[-1:] if len(word) > 2)
    sentences = _SENTENCE_END.split(re.sub(r"<[^<>]*>", " ", description))
    for index, sentence in enumerate(map(_to_words, sentences)):
        if _CONDITION.search(sentence):
            continue
        if _PERMANENT_LOSS.match(sentence):
            return True
        subject = re.sub(r"^(once|an?|the) ", "", sentence)
        names_operation = subject.startswith(stems)
        if names_operation and _PERMANENT_EFFECT.search(sentence):
            return True
        # In "Deleting a key is done elsewhere. It cannot be undone", the pronoun refers to another operation.
        follows_other_topic = index > 0 and re.match(r"\W*(to|use|if|deleting) ", sentences[index - 1], re.I)
        is_about_operation = (
            index == 0
            or names_operation
            or re.search(r"\bthis (action|operation|call|request|endpoint)\b", sentence)
            or (_SELF_REFERENCE.match(sentence) and not follows_other_topic)
            or re.search(r"\b(which|and) (can ?not|can t|is irreversible)", sentence)
        )
        if is_about_operation and _NO_REVERSAL.search(sentence):
            return True
    return False
