import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond import units
from damond_policy.durations import duration_text

seeded = settings(derandomize=True, max_examples=100, deadline=None)
PARSERS = (units.parse_duration, units.parse_size, units.parse_rate, units.parse_share)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.parse_duration, "10s", 10),
        (units.parse_duration, " 10 S ", 10),
        (units.parse_duration, "1h 30min", 5400),
        (units.parse_duration, "5m", 300),
        (units.parse_duration, "500ms", 0.5),
        (units.parse_duration, "6µs", 6e-6),
        (units.parse_duration, 12, 12),
        (units.parse_size, "64MiB", 64 << 20),
        (units.parse_size, "1.5 gib", 3 << 29),
        (units.parse_size, "2MB", 2_000_000),
        (units.parse_size, 4096, 4096),
        (units.parse_rate, "1MiB/s", 1 << 20),
        (units.parse_share, "60%", 0.6),
        (units.parse_share, "0.1 %", 0.001),
        (units.parse_share, 0, 0),
    ],
)
def test_values_are_read_as_people_write_them(parse, text, value):
    assert parse(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (6e-6, "6 us"),
        (4.5, "4.5 s"),
        (95, "1 min 35 s"),
        (3599.8, "1 h"),
        (93900, "1 d 2 h 5 min"),
    ],
)
def test_a_long_duration_is_told_in_whole_units(seconds, text):
    assert duration_text(seconds) == text


@pytest.mark.parametrize(
    ("parse", "text", "advice"),
    [
        (units.parse_duration, "1:30", "like 10s"),
        (units.parse_duration, "5M", "minutes or months"),
        (units.parse_duration, "1,5s", "like 10s"),
        (units.parse_duration, "1.2.3s", "like 10s"),
        (units.parse_duration, "-3s", "like 10s"),
        (units.parse_duration, "nan", "like 10s"),
        (units.parse_duration, True, "like 10s"),
        (units.parse_size, "64M", "64MiB or 64MB"),
        (units.parse_size, "1,024MiB", "like 64MiB"),
        (units.parse_rate, "1MiB/min", "like 64MiB"),
        (units.parse_share, 0.1, "0.1% or 10%"),
        (units.parse_share, "60", "write 60%"),
        (units.parse_share, "120%", "more than 100%"),
    ],
)
def test_ambiguous_values_are_refused_with_advice(parse, text, advice):
    with pytest.raises(ValueError, match=advice):
        parse(text)


@seeded
@given(st.text("0123456789.,% -smhdMiBe/µ", max_size=45) | st.text(max_size=10))
def test_any_text_gives_a_finite_amount_or_a_value_error(text):
    for parse in PARSERS:
        try:
            value = parse(text)
        except ValueError:
            continue
        assert 0 <= value < float("inf")


@seeded
@given(st.floats(1e-6, 1e7), st.floats(1e-4, 1), st.integers(0, 1 << 50))
def test_what_is_printed_can_be_typed_back(seconds, share, size):
    assert units.parse_duration(units.format_duration(seconds)) == pytest.approx(seconds, rel=0.01)
    assert units.parse_share(units.format_share(share)) == pytest.approx(share, rel=0.01)
    assert units.parse_size(units.format_size(size)) == pytest.approx(size, rel=0.05)
