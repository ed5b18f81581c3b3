"""JSON's values and syntax, compared with Python's json."""

import json
import locale
import math
import random
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest
from json_records import columns_of, random_object, random_text, random_value, same

import fastload as fl


def load(text, **options):
    return fl.load(text.encode() if isinstance(text, str) else text, format="jsonl", **options)


def column(*values, **options):
    return load("".join(f'{{"x": {value}}}\n' for value in values), fields="x", **options)


@pytest.mark.parametrize("seed", range(4))
def test_random_records_give_the_values_that_json_gives(seed):
    rng = random.Random(seed)
    for _ in range(40):
        kind, nulls = random_object(rng), rng.choice([0, 0.2])
        records = [random_value(rng, kind, nulls) or {} for _ in range(rng.randint(1, 40))]
        text, expected = random_text(rng, records), columns_of(records)
        if not expected:
            continue
        some = rng.sample(sorted(expected), rng.randint(1, len(expected)))
        order = rng.choices(range(len(records)), k=9)
        loaded = load(text, fill=0)
        gathered = fl.open(text, format="jsonl", fields=some, fill=0)[order]
        for name, values in expected.items():
            assert same(loaded[name].tolist(), values), (text, name)
        for name in some:
            assert same(gathered[name].tolist(), [expected[name][k] for k in order]), (text, name)


@pytest.mark.parametrize("fields", [["n"], ["n", "s", "o"]])
def test_a_changed_line_is_read_only_if_json_reads_it_and_then_alike(fields):
    rng = random.Random(1)
    good = rb'{"n": -12.5e+1, "s": "a\u00e9\ud83d\ude00\n long enough", "o": {"k": [true, null]}}'
    outcomes = set()
    for _ in range(600):
        at = rng.randrange(len(good))
        new = bytes(rng.choices(b'{}[]",:\\ \t01-.eEu\0', k=rng.randrange(3)))
        line = good[:at] + new + good[at + rng.randrange(3) :]
        try:
            record = json.loads(line.decode())
        except ValueError:
            with pytest.raises(fl.FormatError, match="line 2: "):
                load(good + b"\n" + line, fields=fields, fill=0)
            outcomes.add("refused")
            continue
        loaded = load(good + b"\n" + line, fields=fields, fill=0)
        assert loaded["n"][1] == record.get("n", 0)
        if "s" in fields:
            text = record.get("s", "").encode("utf-16", "surrogatepass")
            assert loaded["s"][1] == text.decode("utf-16", "replace")
        outcomes.add("read")
    assert outcomes == {"read", "refused"}


def test_floats_are_rounded_as_python_rounds_them():
    rng = random.Random(2)
    texts = ["1e999", "-1e999", "1e-999", "0e999999999999999999999", "-0.0", "5e-324", "2.4e-324"]
    texts += ["9007199254740993.0", "1.7976931348623158e308", "1.7976931348623159e308", "1e23"]
    texts += ["0." + "0" * 900 + "1e901", "1" + "0" * 900 + "e-900", "18446744073709551616.0"]
    texts += [
        f"{rng.randrange(10 ** rng.randint(1, 22))}e{rng.randint(-340, 310)}" for _ in range(30_000)
    ]
    texts += [repr(rng.gauss(0, 1)) for _ in range(10_000)]
    with localcontext(prec=2000):
        for _ in range(1000):
            low = abs(struct.unpack("d", rng.randbytes(8))[0])
            low = rng.choice([low if math.isfinite(low) else 1.0, float(rng.getrandbits(60))])
            tie = (Decimal(low) + Decimal(math.nextafter(low, math.inf))) / 2
            texts += [f"{tie:e}", f"{tie:.18e}", f"{tie * (1 + Decimal('1e-900')):e}"]
    expected = np.array([*map(float, texts)]).tobytes()
    assert column(*texts).tobytes() == expected
    assert column(f"[{','.join(texts)}]").values.tobytes() == expected


def test_floats_are_the_same_where_the_decimal_point_is_a_comma():
    before = locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
    except locale.Error:
        pytest.skip("there is no German locale")
    try:
        assert column("1.5", "1.25" + "0" * 30).tolist() == [1.5, 1.25]
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_python_s_words_for_floats_are_read():
    assert repr(column("NaN", "Infinity", "-Infinity", 1).tolist()) == "[nan, inf, -inf, 1.0]"


def test_integers_are_never_rounded():
    edges = [2**63 - 1, -(2**63), 2**53 + 1]
    assert column(*edges).tolist() == edges
    assert column(2**60, 0.5).tolist() == [2**60, 0.5]
    with pytest.raises(fl.FormatError, match=r"line 1: .* would round, and a float on line 3"):
        column(2**53 + 1, 1, 0.5)
    for huge in (2**63, -(2**63) - 1, 2**64, 10**40):
        with pytest.raises(fl.FormatError, match=r"line 2: .* int64 can't hold"):
            column(1, huge)


def test_half_a_surrogate_pair_becomes_the_replacement_character():
    found = column(r'"\ud83d"', r'"\ude00\ud83d\ude00"', r'"\ud83d\u0041"', r'"\ud83d\n"')
    assert found.tolist() == ["\ufffd", "\ufffd😀", "\ufffdA", "\ufffd\n"]


def test_of_a_repeated_key_the_last_counts_whatever_the_others_hold():
    text = '{"a": "x", "o": {"p": [1], "z": 1}, "\\u0061": 2, "o": {"p": [2, 3], "p": [4]}}\n' * 2
    for found in (load(text), fl.open(text.encode())[:]):
        assert {k: v.tolist() for k, v in found.items()} == {"a": [2, 2], "o.p": [[4], [4]]}


@pytest.mark.parametrize(
    ("late", "name", "last"),
    [
        ('{"n": 0.5, "e": {}, "l": [], "u": null}', "n", 0.5),
        ('{"n": 1, "e": {}, "l": [], "u": null, "new": 3}', "new", 3),
        ('{"n": 1, "e": {"k": true}, "l": [], "u": null}', "e.k", True),
        ('{"n": 1, "e": {}, "l": ["x"], "u": null}', "l", ["x"]),
        ('{"n": 1, "e": {}, "l": [], "u": {"v": "w"}}', "u.v", "w"),
        ('{"n": 1, "e": {}, "l": [], "u": null, "n.m": 2}', "n.m", 2),
    ],
)
def test_types_come_from_all_the_records(late, name, last):
    text = '{"n": 1, "e": {}, "l": [], "u": null}\n' * 5000 + late
    assert load(text, fill=0)[name].tolist()[-1] == last
    assert load(text, fields=[name], fill=0)[name].tolist()[-1] == last


def test_a_prefix_gets_the_leaves_that_first_appear_late():
    text = '{"m": {"a": 1}, "z": 0}\n' * 5000 + '{"m": {"a": 1, "b": 2}}'
    assert list(load(text, fields=["m"], fill=0)) == ["m.a", "m.b"]


@pytest.mark.parametrize("other", ['"s"', "true", "[1]", '{"k": 1}', '{"k": {}}'])
def test_types_that_clash_are_an_error_with_both_lines_only_if_selected(other):
    text = f'{{"id": 0}}\n\n{{"id": 1, "x": 1}}\n{{"id": 2, "x": {other}}}\n'
    with pytest.raises(fl.FormatError, match=r"line 4: field 'x' has a.* a number on line 3") as e:
        load(text, fill=0)
    assert (e.value.record, e.value.offset) == (2, text.index('{"id": 2'))
    assert load(text, fields="id").tolist() == [0, 1, 2]
    assert fl.open(text.encode(), fields="id")[:].tolist() == [0, 1, 2]


def test_a_dotted_key_is_a_field_unless_a_nested_one_has_its_name():
    assert load('{"a.b": 1, "a": {"c": 2}}', fields="a.b").tolist() == [1]
    with pytest.raises(fl.FormatError, match=r"two fields would be named 'a\.b'"):
        load('{"a.b": 1, "a": {"b": 2}}')


def test_a_null_float_is_nan_and_any_other_null_needs_fill():
    assert repr(column(1.5, "null").tolist()) == "[1.5, nan]"
    assert repr(column("[1.5, null]").tolist()) == "[[1.5, nan]]"
    assert column(1.5, "null", fill=-1).tolist() == [1.5, -1]
    for value, filled in [(1, 1), ("false", True), ('"s"', ""), ("[1.5]", [])]:
        with pytest.raises(
            fl.FormatError, match=r"record 1 .* line 2: field 'x' has a null.*fill="
        ):
            column(value, "null")
        assert column(value, "null", fill=1).tolist()[1] == filled
    assert column('"s"', "null", fill={"x": "none"}).tolist() == ["s", "none"]


@pytest.mark.parametrize("at", [0, 1, 40_000])
def test_a_missing_key_is_reported_at_the_first_record_that_lacks_it(at):
    lines = ['{"m": {"a": 1, "b": 2}}'] * 40_002
    lines[at] = lines[-1] = '{"m": {"b": 2}}'
    with pytest.raises(fl.FormatError, match=rf"line {at + 1}: a key is missing.*'m\.a'") as error:
        fl.open("\n".join(lines).encode())
    assert error.value.record == at


def test_one_fill_need_not_suit_the_fields_that_have_no_nulls():
    assert load('{"b": true, "n": 1}\n{"b": false}', fill=-1)["n"].tolist() == [1, -1]
    with pytest.raises(ValueError, match="fill"):
        column(1, "null", fill=0.5)


def test_bytes_that_are_no_utf8_matter_only_if_selected():
    text = b'{"n": 1, "s": "ok"}\n{"n": 2, "s": "caf\xe9"}\n'
    with pytest.raises(fl.FormatError, match="line 2: field 's' isn't UTF-8"):
        load(text)
    assert load(text, fields="n", on_error="skip").tolist() == [1, 2]
    with pytest.warns(fl.DataLossWarning, match="line 2: field 's' isn't UTF-8"):
        assert load(text, on_error="skip")["n"].tolist() == [1]


@pytest.mark.parametrize("fields", ["n", None])
def test_nesting_is_limited_to_64(fields):
    def nested(depth):
        return f'{{"n": 1, "x": {"[" * (depth - 1)}1{"]" * (depth - 1)}}}'

    assert len(load(nested(64), fields=fields))
    for depth in (65, 1_000_000):
        with pytest.raises(fl.LimitError, match="limit of 64"):
            load(nested(depth), fields=fields)


@pytest.mark.slow
def test_keys_without_end_are_refused_unless_they_are_left_out():
    text = "".join(f'{{"n": {k}, "counts": {{"w{k}": 1}}}}\n' for k in range(70_000)).encode()
    with pytest.raises(fl.LimitError, match="more than 65,536 fields"):
        fl.open(text, fill=0)
    assert fl.open(text, fields="n")[69_999] == 69_999


def test_nulls_cannot_stand_for_more_than_max_bytes():
    wide = json.dumps({f"k{k}": 1 for k in range(1000)})
    with pytest.raises(fl.LimitError):
        load(f'{{"l": [{wide}{", {}" * 100_000}]}}', fill=0, max_bytes=10**7)


@pytest.mark.slow
def test_a_line_is_limited_to_256_mib():
    with pytest.raises(fl.LimitError, match=r"line 2: .* limit of 268,435,456 bytes"):
        load(b'{"a": ""}\n{"a": "' + b"x" * (256 << 20) + b'"}\n')
