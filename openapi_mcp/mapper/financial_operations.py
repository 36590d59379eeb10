"""Detects operations that move money, or that cancel an order, a subscription or a payment."""

import re

from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment, strip_method_affixes
from openapi_mcp.mapper.names import split_words
from openapi_mcp.model.operation import READ_METHODS, OperationSummary

_MAX_TITLE_CHARS = 120
# An operation with none of these substrings is not classified further, which keeps startup fast for large specs.
_STEMS = re.compile("refund|pay|transfer|charge|capture|cancel|withdraw|money|fund|disburs|revers")

# These patterns match lowercase words separated by spaces. The noun must end the phrase, unlike in "refund policy".
_TRANSFER = "(money|funds?|balance|bank|wire|ach|sepa|credit) transfer"
_MOVEMENT = "(refund|payout|disbursement|withdrawal|charge)"
_TRANSACTION = f"({_MOVEMENT}|{_TRANSFER}|payment|payment intent|transaction|authori[sz]ation|(?<!sort )order|invoice)"
_ACTION_PATTERNS = (
    rf"refunds?( (\w+ ){{0,2}}({_TRANSACTION}|capture|customer|fee|item|purchase|sale)s?)?",
    rf"(create|issue|make|initiate|send|submit|execute|process)s? (\w+ )?({_MOVEMENT}|{_TRANSFER})s?",
    r"(create|make|send)s? transfers?",
    # "Create a payment" is absent, because in an accounting API it only records one.
    r"(make|initiate|send|submit|execute|process)s? (\w+ )?payments?",
    r"(transfer|send|withdraw|move)s? (\w+ )?(money|funds|balance)",
    rf"(capture|reverse)s? (\w+ ){{0,2}}({_TRANSACTION}|transfer)s?",
    r"charges? (\w+ ){0,2}(card|customer|account|payment method)s?",
    rf"cancels? (\w+ ){{0,2}}({_TRANSACTION}|subscription|booking)s?",
)
_FINANCIAL_ACTION = re.compile("|".join(_ACTION_PATTERNS))
_FILLER_WORD = re.compile(r"\b(an?|the|new|existing|single|specific|specified|v\d+)\b ?")
_PREPOSITION = re.compile(r" (for|of|to|from|by|with|on|in|at|using|between|via|and|or)\b")
_TRAILING_VERB = re.compile(r"(?:\w+ )*?((?:\w+ )?\w+) (cancel|create)")  # as in `orders.cancel` and `refundCreate`


def is_financial_operation(operation_summary: OperationSummary) -> bool:
    """Return whether the summary, name or path of a write is a financial action."""
    title, path = operation_summary.summary[:_MAX_TITLE_CHARS], operation_summary.path
    if operation_summary.method in READ_METHODS or "/simulat" in path:
        return False
    if not _STEMS.search(f"{operation_summary.operation_id} {title} {path}".lower()):
        return False
    name = strip_method_affixes(operation_summary)
    phrases = [re.split(r"[.(]", title)[0], name, re.split(r"[./:]|_(?=[A-Z][a-z])", name)[-1]]
    if not path.rstrip("/").endswith("}"):
        segment = get_last_literal_segment(path.replace(":", "/"))
        is_collection_update = operation_summary.method != "POST" and segment.endswith("s")  # `PUT /settings/refunds`
        if segment.isalpha() and not is_collection_update:
            phrases += [segment, f"{segment} {get_last_literal_segment(path.rpartition(segment)[0])}"]
        # A name such as `PostPayouts` only repeats the route, which then says that a record is created.
        is_unnamed = not title and split_words(name)[:1] in ([], ["post"])
        if operation_summary.method == "POST" and is_unnamed:
            phrases.append(f"create {segment}")
    return any(map(is_financial_action, phrases))


def is_financial_action(text: str) -> bool:
    """Return whether `text`, such as `refundPayment` or "Cancel an order by ID", names a financial action."""
    words = _FILLER_WORD.sub("", _PREPOSITION.split(" ".join(split_words(text)))[0]).strip()
    if match := _TRAILING_VERB.fullmatch(words):
        words = f"{match[2]} {match[1]}"
    return bool(_FINANCIAL_ACTION.fullmatch(words))
