"""Finding shared memory, in this process. Moving it is tested in the guest."""

import mmap
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from damond import spaces
from damond.kernel import ranges, shmem
from damond.kernel.files import PAGE_BYTES
from damond.kernel.pagemap import EXCLUSIVE, PRESENT, SWAPPED
from damond.kernel.process import Process
from damond.memory import private, shared
from damond.memory.objects import View

MIB = 1 << 20


class Pages(shmem.File):
    """A file whose pages are holes, cached, swapped, or in the swap cache: h, c, w or s."""

    def __init__(self, states):
        self.states, self.size_bytes = np.array(list(states)), len(states) * PAGE_BYTES

    def counts(self, start, end):
        part = self.states[start // PAGE_BYTES : end // PAGE_BYTES]
        return (part == "c").sum(), np.isin(part, ["w", "s"]).sum()

    def in_ram(self, start, end):
        return np.isin(self.states[start // PAGE_BYTES : end // PAGE_BYTES], ["c", "s"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("hcws"), st.integers(1, 300)), min_size=1, max_size=9))
def test_flags_and_blocks_account_for_every_page_of_a_file(runs):
    file = Pages("".join(state * count for state, count in runs))
    flags, states = file.flags(0, file.size_bytes), file.states
    assert ((flags == PRESENT | EXCLUSIVE) == (states == "c")).all()
    assert (flags[np.isin(states, ["w", "s"])] == SWAPPED).all()
    blocks, pages = shared._blocks(file)
    assert pages.sum() == (states != "h").sum()
    assert (np.diff(blocks.ravel()) >= 0).all()


def test_a_mapping_of_shared_memory_is_found_by_its_own_survey_and_by_others():
    with mmap.mmap(-1, 5 * MIB):
        found = private.survey(Process(os.getpid())).shared_mappings
        (mapping,) = [each for each in found if each.end - each.start == 5 * MIB]
        assert mapping.file in shmem.mapped_by([os.getpid(), 1 << 23])
    assert spaces.name(spaces.of_file(*mapping.file)) == f"shared memory {mapping.file.inode}"


def test_a_view_shows_only_the_cells_that_it_maps_whole():
    view, cells = View(None, 100 * MIB, 102 * MIB, MIB), ranges.cut(np.array([[0, 4 * MIB]]), MIB)
    assert view.addresses(cells[view.shows(*cells.T), 0]).tolist() == [100 * MIB, 101 * MIB]


@pytest.mark.parametrize(("space", "name"), [(7, "pid 7"), (spaces.of_forks(7), "forks of pid 7")])
def test_spaces_have_names(space, name):
    assert spaces.name(space) == name
