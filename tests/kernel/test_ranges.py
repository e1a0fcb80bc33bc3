from hypothesis import given, settings
from hypothesis import strategies as st

from damond.kernel import ranges
from damond.kernel.files import PAGE_BYTES

quick = settings(derandomize=True, max_examples=60, deadline=None)
page_sets = st.sets(st.integers(0, 40).map(lambda page: page * PAGE_BYTES))


def spans(pages):
    return ranges.joined(ranges.from_pairs([(page, page + PAGE_BYTES) for page in sorted(pages)]))


@quick
@given(page_sets, page_sets)
def test_an_intersection_holds_the_pages_of_both(left, right):
    both = ranges.intersection(spans(left), spans(right))
    assert ranges.pages(both).tolist() == sorted(left & right)


@quick
@given(page_sets, st.integers(1, 8))
def test_cutting_keeps_every_page_and_no_piece_crosses_a_step(pages, step_pages):
    step = step_pages * PAGE_BYTES
    pieces = ranges.cut(spans(pages), step)
    assert ranges.pages(pieces).tolist() == sorted(pages)
    assert (pieces[:, 0] // step == (pieces[:, 1] - 1) // step).all()
