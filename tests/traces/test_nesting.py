import pytest

from damond.traces.nesting import nests_deeper


@pytest.mark.parametrize(
    ("text", "depth"),
    [
        pytest.param(b'[{"a": [1]}, {"b": {}}]', 3, id="whole"),
        pytest.param(b'[{"a": [[', 4, id="cut off"),
        pytest.param(b'["[[{{", "]]", []]', 2, id="brackets in strings"),
        pytest.param(rb'["\"[[", "\\", [[]]]', 3, id="escapes"),
        pytest.param(b"[[" + b"[]," * 100_000 + b"[[]]]]", 4, id="long list"),
        pytest.param(b'["' + b"[" * 200_000 + b'", []]', 2, id="long string"),
    ],
)
def test_depth_counts_the_open_lists_and_objects(text, depth):
    assert nests_deeper(text, depth - 1)
    assert not nests_deeper(text, depth)
