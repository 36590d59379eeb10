"""Decides from its declaration whether a read, or an optional argument of one, is safe to send unattended.

No list of action verbs is complete. A read is therefore called only if nothing suggests an action and something shows
that it is a plain read.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from openapi_mcp.catalog.api import Api
from openapi_mcp.mapper.destructive_verbs import get_last_literal_segment
from openapi_mcp.mapper.names import split_words
from openapi_mcp.mapper.overrides import CatalogEntry
from openapi_mcp.mapper.record_shape import returns_list
from openapi_mcp.model.operation import OperationSummary
from openapi_mcp.model.tool import Tool
from openapi_mcp.schema.flatten import SchemaFlattener
from openapi_mcp.schema.normal_form import get_schema_types
from openapi_mcp.search.paths import PATH_VARIABLE, has_trailing_variable
from openapi_mcp.search.tokenizer import tokenize

_MAX_SCANNED_CHARS = 1500


class ReadSafety(Enum):
    SAFE = auto()
    ACTION = auto()  # its name, path or description suggests an action
    ACKNOWLEDGEMENT = auto()  # its response has no data, so it is presumably called for an effect
    UNKNOWN = auto()


# These patterns match lowercase words separated by spaces.
_READ_VERBS = (
    "get|list|search|query|queries|find|fetch|retrieve|read|show|view|describe|return|count|look ?up|check|browse"
    "|download|export|preview|inspect|display|provide|give|obtain|load|filter|compare|calculate|compute|estimate"
    "|convert|validate|suggest|autocomplete|summari[sz]e|enumerate|determine|identify|render|access|see|is|has"
    "|discover|infer|parse|analy[sz]e|locate|extract|translate|listing|whether"
)
_ACTION_VERBS = (
    "(log|sign) ?(out|off|in|up)|check (in|out)|opt (in|out)|accept|ack|acknowledge|acquire|(de|re)?activate|add"
    "|advance|allocate|apply|approve|(re)?assign|attach|authenticate|authorize|begin|bump|cancel|cleanup|clear|confirm"
    "|consume|create|decline|decrement|delete|dequeue|detach|disable|disconnect|dismiss|drain|enable|enqueue|enroll"
    "|escalate|evict|execute|expire|extend|finali[sz]e|finish|flush|(re)?generate|impersonate|increase|increment"
    "|initiate|insert|invalidate|invoke|kill|mark|migrate|modify|notify|pause|perform|pop|promote|publish|purge|reboot"
    "|rebuild|recalculate|receive|recompute|reconcile|redeem|reindex|reject|reload|remind|remove|renew|reopen|reserve"
    "|reset|restart|resume|revert|revoke|rotate|save|(re)?send|set|shutdown|snooze|submit|subscribe|suspend|take|toggle"
    "|un(do|subscribe|lock|publish|follow|link|block|archive)|update|verify|void"
    "|(fail|roll|take|hand) ?(over|back)|force|turn|quit|vacuum|warm ?up|truncate|wipe|destroy|erase|prune|terminate"
    "|halt|abort|defrag(ment)?|rebalance|(un)?cordon|power ?(on|off)|shut down|clean up|back up|resync|rerun"
)
# These are also nouns or adjectives, as in "run status" and "open issues".
_AMBIGUOUS_VERBS = (
    "archive|backup|block|book|callback|capture|change|charge|checkout|claim|click|clone|close|complete|connect|copy"
    "|deploy|dispatch|draw|email|end|exit|fire|follow|hit|hold|import|install|invite|issue|join|launch|leave|like|lock"
    "|merge|move|open|pay|poll|process|pull|push|record|redirect|refresh|refund|register|release|replay|request|resolve"
    "|restore|retry|run|seed|ship|start|stop|switch|sync|test|touch|track|transfer|trigger|upgrade|upload|use|visit|vote"
)
# As a whole value or a flag's name, these are commands.
_COMMAND_WORDS = "start|stop|run|sync|refresh|deploy|restore|retry|trigger|lock|close|drop|warm|on|off|cron|gc"
_STATE_NOUNS = (
    r"status|state|history|logs?|list|info|information|details?|settings|stats|statistics|count|summary|overview"
    r"|health\w*|\w*heartbeat|ping|ready\w?|readiness|live\w?|liveness|alive|version|exists"
)
_DATA_NOUNS = (
    "me|self|whoami|current|latest|all|config|configuration|profile|report|dashboard|data|metadata|schema|catalog|feed"
    "|daily|weekly|monthly|recent|top|total|timeline|usage|balance|availability|inventory|content|index|root|about"
    "|people|children|staff|media|audit|policy"
)
_DETERMINERS = "the|an?|all|this|your|every|each|one|it|them|any"
_FILLER = re.compile(
    r"^((\w+ly(?<!apply)(?<!reply)|this|also|will|to|can be|is(?= used)|used?(?= (this|to))|(?<=this )request"
    r"|((the|an?) )?(api|endpoint|method|operation|call|route|service|resource|function)"
    r"|(allows?|lets?|enables?)( \w+){0,5}?(?= to )) )+"
)
_READ_PHRASE = re.compile(rf"({_READ_VERBS})(e?s)?\b|.* (get|list|search|show|retrieve|lookup|fetch)$")
_ACTION_PHRASE = re.compile(rf"({_ACTION_VERBS})\b|({_ACTION_VERBS}|{_AMBIGUOUS_VERBS})(e?s)? ({_DETERMINERS})\b")
_AMBIGUOUS_PHRASE = re.compile(rf"({_AMBIGUOUS_VERBS})\b(?!.*\b({_STATE_NOUNS})$)")
_HIDDEN_ACTION = re.compile(rf"\w+ ((the )?next|an? new)\b|\w+ (and|or) ({_ACTION_VERBS})(e?s)?\b")  # `get_or_create`
_RECORD_ACTION_PATH = re.compile(r"\}/(return|convert|validate|load)/?$")  # read verbs that can change a record
# A word before a determiner is a verb, as in "Burn the voucher".
_IMPERATIVE = re.compile(r"(?!(\w+ing|(contain|allow|represent|include|use|take)s?)\b)\w+ (the|an?|all) ")
_PREPOSITION = re.compile(r"(for|if|in|on|of|with|when|given|note|by|only|and|as|at|from)\b")
_ACTION_SEGMENT = re.compile(
    rf"(?!.*\b({_STATE_NOUNS})$)(({_ACTION_VERBS}|next)\b.*|.* ({_ACTION_VERBS}|read|seen))|read|seen|new"
    "|on|off|cron|gc|warm"
)
_DATA_SEGMENT = re.compile(rf"^({_READ_VERBS})\b|^(get|list|by )|(\b({_DATA_NOUNS})|[^su]s)$")
_REPORT_PATH = re.compile(r"/(reports?|stats|statistics|metrics|analytics)/")
_PASSWORD_RESET_NOUN = re.compile(r"\bpassword reset (?=(polic(y|ies)|settings|config|configuration|status)\b)")
_DESTRUCTIVE_WORD = re.compile(
    r"\b((log|sign) ?(out|off)|delete|remove|reset|revoke|shutdown|restart|purge|clear|flush|unsubscribe)\b"
)
_SIDE_EFFECT = re.compile(
    r"\bside effects?\b|\b(not|non) (idempotent|safe)\b|\b(single use|only (be \w+ )?once)\b"
    r"|\b(marks?|marking|flags) (\w+ ){0,6}as\b|\b(will be|gets?|then) marked\b"
    r"|\b(consum|increment|decrement|dequeu|invalidat)(es|s|ing)\b"
    r"|\b(is|are|be|gets?) (then |\w+ly )?(consumed|incremented|decremented|dequeued|invalidated|used up)\b"
    r"|\b(is|are|be) (\w+ ){1,4}(once|after|when|on) (being |it is |they are )?"
    r"(read|retrieved|fetched|returned|viewed)\b"
    rf"|\b(and|then|also|will|(each|every) (call|request|read)|(calling|reading|fetching|opening) (it|this|\w+ \w+)) "
    rf"(\w+ly )?(?!receive|use|take|redirect|follow|request)"
    rf"({_ACTION_VERBS}|{_AMBIGUOUS_VERBS})(e?s)? ({_DETERMINERS}|its|their)\b"
)
_NEGATION = re.compile(r"\b(no|not|never|without|\w+n t|cannot|free of)\b(?! (idempotent|safe)).*")
_ACKNOWLEDGEMENT_FIELD = re.compile(r"ok|success|status|message|msg|detail|result|done|code|sent|\w+ed( count| at)?")
_VIEW_NAME = re.compile(r"(include|expand|embed|with|show)\b.*|all|full|verbose|detail(s|ed)?|view")
_FILTER_NAME = re.compile(
    r"(only|is|has|in|sort|order|group|filter)\b.*|\w+ed|active|unread"
    r"|(.* )?(status|state|type|kind|category|level|scope|period|interval|granularity|direction|only|by)(e?s)?"
)
_SELECTOR_NAME = re.compile(r"(.* )?(action|op|operation|command|cmd|verb|do)s?( (name|type))?")
_READ_VALUE = re.compile(rf"({_READ_VERBS})\b.*|{_STATE_NOUNS}|{_DATA_NOUNS}")
_ACTION_VALUE = re.compile(rf"({_ACTION_VERBS})( \w+){{0,2}}|{_COMMAND_WORDS}")
_ACTION_FLAG = re.compile(rf"\b({_ACTION_VERBS}|{_COMMAND_WORDS})\b(?!.*\b(id|number|count|version)$)")
_DRY_RUN_FLAG = re.compile(r"dry ?run|peek|simulate|noop|(validate|check|read) ?only")


def classify_read(entry: CatalogEntry, tool: Tool, api: Api) -> ReadSafety:
    """Classify the read `tool`. `read: true` in the config or in `x-mcp` makes it safe."""
    operation, flattener = entry.operation, api.mapper.output_flattener
    if entry.config.read or operation.hints.read:
        return ReadSafety.SAFE
    segment = _to_words(get_last_literal_segment(operation.path))
    names = _list_names(operation)
    sentences = _split_sentences(operation.summary) + _split_sentences(operation.description)
    titles = [*_split_sentences(operation.summary)[:1], *_split_sentences(operation.description)[:1]]
    phrases = [_FILLER.sub("", phrase) for phrase in (*names, *titles)]
    has_read_verb = any(map(_READ_PHRASE.match, phrases))
    is_list = returns_list(tool, flattener)
    nouns = set(tokenize(api.spec.extract_search_terms(operation)[1]))  # of the response schema's name
    # `/orders/{id}/refund` is a noun if the response is a Refund, but not if it is a RefundResult.
    is_noun_segment = nouns.issuperset(tokenize(segment)) and nouns.isdisjoint(tokenize("result"))
    is_record = has_trailing_variable(operation.path)
    if (
        _DESTRUCTIVE_WORD.search(_PASSWORD_RESET_NOUN.sub("", _to_words(f"{entry.name} {operation.path}")))
        or _ACTION_SEGMENT.fullmatch(segment)
        or _RECORD_ACTION_PATH.search(operation.path)
        or (
            re.fullmatch(_AMBIGUOUS_VERBS, segment)
            and not (has_read_verb and (is_list or is_record or is_noun_segment))
        )
        or any(_is_action_phrase(phrase, is_list=is_list) for phrase in phrases)
        or (
            not any(map(_READ_PHRASE.match, names))
            and any(_has_ambiguous_verb(phrase, operation) for phrase in phrases)
        )
        or any(map(_has_side_effect, sentences))
    ):
        return ReadSafety.ACTION
    is_state = any(re.search(rf"\b({_STATE_NOUNS})$|^(check|is|has)\b", words) for words in (segment, *phrases))
    statuses = set(api.spec.read_signature(operation).success_statuses)
    is_acknowledged = (statuses and statuses <= {"201", "202", "204"}) or _has_only_outcome_fields(tool, flattener)
    if is_acknowledged and segment and not is_state and operation.method == "GET":
        return ReadSafety.ACKNOWLEDGEMENT
    if has_read_verb or is_state or not segment:
        return ReadSafety.SAFE
    # With no verb, the path must name data, and the name must not start with a word that could be an unknown verb.
    is_data_path = is_record or is_noun_segment or _DATA_SEGMENT.search(segment) or _REPORT_PATH.search(operation.path)
    nouns.update(tokenize(f"{operation.path} {_DATA_NOUNS} my"))
    starts_with_noun = all(nouns.issuperset(tokenize(name.partition(" ")[0])) for name in names)
    return ReadSafety.SAFE if is_list or (is_data_path and starts_with_noun) else ReadSafety.UNKNOWN


def is_filter_argument(name: str, description: str, values: list[object], *, is_field: bool, is_record: bool) -> bool:
    """Return whether the optional argument `name` only selects data. `is_field` is whether the response has it too.

    One record cannot be filtered, so with `is_record` an argument such as `status` might set a field.
    """
    words = _to_words(name)
    sentences = _split_sentences(description)
    return (
        bool(_VIEW_NAME.fullmatch(words) or (not is_record and (is_field or _FILTER_NAME.fullmatch(words))))
        and not re.search(rf"\b({_ACTION_VERBS}|action|new|to)\b", words)
        and not any(re.fullmatch(_ACTION_VERBS, _to_words(str(value))) for value in values)
        and not any(
            _has_side_effect(sentence) or re.match(rf"({_ACTION_VERBS})\b(?! to)", sentence) for sentence in sentences
        )
    )


def is_action_value(name: str, value: object, *, noun: str = "", choices: Sequence[object] = ()) -> bool:
    """Return whether sending `value` for the argument `name` may request an action.

    `noun` is the collection of a path variable, and `choices` has the argument's enum values. If these or `name` show
    that the argument selects an action, every word counts as one unless it names a read.
    """
    if isinstance(value, list):
        return any(is_action_value(name, item, noun=noun, choices=choices) for item in value)
    if isinstance(value, dict):
        return any(is_action_value(key, member) for key, member in value.items())
    name_words, words = _to_words(name), _to_words(str(value))
    if _DRY_RUN_FLAG.fullmatch(name_words):
        return words not in ("true", "yes", "1")
    if words in ("true", "yes") or (words == "1" and not noun and name_words != "start"):
        return bool(_ACTION_FLAG.search(name_words))
    if not re.fullmatch(r"[a-z ]+", words) or words in ("false", "no"):
        return False
    if _ACTION_VALUE.fullmatch(words) or _HIDDEN_ACTION.match(words):
        return True
    is_selector = any(map(_SELECTOR_NAME.fullmatch, (name_words, noun))) or any(
        re.fullmatch(_ACTION_VERBS, _to_words(str(choice))) for choice in choices
    )
    return is_selector and not _READ_VALUE.fullmatch(words)


def _to_words(text: str) -> str:
    return " ".join(split_words(text))


def _split_sentences(text: str) -> list[str]:
    text = re.sub(r"<[^>]*>|^\s*(\[[^\]]*\]|\([^)]*\))", " ", text[:_MAX_SCANNED_CHARS])
    return [words for sentence in re.split(r"[.;:!](?:\s|$)|\n\n", text) if (words := _to_words(sentence))]


def _list_names(operation: OperationSummary) -> list[str]:
    """Return the words of the operation ID's action, without the method and the path that a generator added."""
    path, method = _to_words(operation.path), operation.method.lower()
    literal_path = _to_words(PATH_VARIABLE.sub("", operation.path))
    if " " in literal_path and _to_words(operation.operation_id) in (f"{method} {path}", f"{method} {literal_path}"):
        return []
    # In `Jobs_List`, `jobs.list` and `jobs/list`, the last part is the action.
    separators = r"[./:]" if operation.operation_id.islower() else r"[./:]|_(?=[A-Za-z]+$)(?!(?i:get)$)"
    name = _to_words(re.split(separators, operation.operation_id)[-1])
    name = re.sub(rf" (using {method}( \d+)?|({re.escape(path)} )?{method})$", "", name)
    name = re.sub(rf"^\w+ (?=get )|^({_AMBIGUOUS_VERBS}) (?=list )", "", name)  # the subject in `issueGetLabel`
    return [name] if name else []


def _is_action_phrase(phrase: str, *, is_list: bool) -> bool:
    if _ACTION_PHRASE.match(phrase):
        return True
    if _READ_PHRASE.match(phrase):
        return bool(_HIDDEN_ACTION.match(phrase)) and not is_list
    return bool(_IMPERATIVE.match(phrase)) and not _PREPOSITION.match(phrase)


def _has_ambiguous_verb(phrase: str, operation: OperationSummary) -> bool:
    """Return whether `phrase` starts with an ambiguous verb. It is a noun if the path has its plural: `/issues`."""
    match = _AMBIGUOUS_PHRASE.match(phrase)
    return match is not None and not re.search(rf"\b{match[1]}e?s\b", _to_words(operation.path))


def _has_side_effect(sentence: str) -> bool:
    words = _NEGATION.sub("", sentence)
    return bool(
        _SIDE_EFFECT.search(words)
        or re.match(rf"({_ACTION_VERBS})e?s ({_DETERMINERS})\b", _FILLER.sub("", words.removeprefix("it ")))
    )


def _has_only_outcome_fields(tool: Tool, flattener: SchemaFlattener) -> bool:
    """Return whether the declared response has only fields such as `ok`, `message` or `deleted`."""
    fields = flattener.flatten(tool.response.schema).fields
    if not fields or not fields.properties:
        return False
    return all(
        _ACKNOWLEDGEMENT_FIELD.fullmatch(_to_words(name))
        and not (flat_schema := flattener.flatten(schema)).fields
        and not any("array" in get_schema_types(option) for option in flat_schema.non_object_schemas)
        for name, schema in fields.properties.items()
    )
