"""Working out the fields of JSON records.

They depend on every record. Surveying them all first would double the time of a load, so `load`
guesses from the first records, and surveys only if a later one proves the guess wrong.
"""

from contextlib import suppress
from itertools import accumulate

from fastload._core.damage import STRICT
from fastload._formats.fields import Wanted
from fastload._formats.jsonl.decoder import Guess, JsonDecoder
from fastload._formats.jsonl.fields import JsonFields
from fastload._formats.jsonl.survey import JsonSurveyor, TooManyFields
from fastload._kernels.json_records import FIELD_LIMIT
from fastload._tables import cutting
from fastload._tables.framed import FramedTable
from fastload._values.errors import LimitError

# A guess comes from this many records, or from about this many bytes if that is less.
SAMPLE, SAMPLE_SIZE = 4096, 512 << 10


def infer(table: FramedTable, wanted: Wanted, may_guess: bool) -> Guess | None:
    """Give the table its decoder. Return the guess, if that is what it rests on."""
    table.make_repeatable()
    fields = _sampled(table) if may_guess else None
    guess = Guess(wanted, len(table.sources) > 1) if fields else None
    try:
        fields = fields or _surveyed(table, wanted)
    except TooManyFields as error:
        problem = (
            f"the records have more than {FIELD_LIMIT:,} fields. Are some objects' keys data, such "
            "as words or ids? Choose other top-level keys with fields=."
        )
        raise error.args[0].error(problem, kind=LimitError) from None
    table.use(JsonDecoder(fields, table.settings, guess))
    return guess


def _sampled(table: FramedTable) -> JsonFields | None:
    """The fields of the first records, if they make a good guess."""
    shard, settings = table.shard(0), table.settings
    for records, _ in cutting.cut(shard, STRICT, SAMPLE, settings.limit, SAMPLE_SIZE):
        with suppress(TooManyFields, ValueError):
            fields = JsonFields([shard.source], [JsonSurveyor().look(records)], settings.fill)
            settings.fill.check(fields.by_name)
            keys = (key for each in fields.by_name.values() for key in each[0].path if key)
            # A key with a dot could turn out to have the name of a nested one.
            if fields.by_name and not any("." in key for key in keys):
                return fields
        break
    return None


def _surveyed(table: FramedTable, wanted: Wanted) -> JsonFields:
    try:
        fields = _scanned(table, JsonSurveyor())
    except TooManyFields:
        if wanted is None:
            raise
        # An object whose keys are data makes no end of fields, but it may not be wanted.
        names = [name.split(".") for name in wanted if isinstance(name, str)]
        keys = {key for parts in names for key in accumulate(parts, "{}.{}".format)}
        fields = _scanned(table, JsonSurveyor(keys))
    if not fields.by_name:
        problems = [problem for scan in table.scans for problem in scan.losses.problems]
        raise next(iter(problems), table.sources[0].error("it holds no records with any field."))
    table.settings.fill.check(fields.by_name)
    # Text that isn't UTF-8 costs a record only if it is selected, which takes another scan.
    table.surveyed_clean = not fields.has_bad_text()
    return fields


def _scanned(table: FramedTable, surveyor: JsonSurveyor) -> JsonFields:
    settings = table.settings
    # A decoder of no fields checks the syntax.
    checker = (
        JsonDecoder(JsonFields([], [], settings.fill), settings) if settings.damage.skips else None
    )
    table.scan(checker, surveyor)
    return JsonFields(table.sources, [scan.summary for scan in table.scans], settings.fill)
