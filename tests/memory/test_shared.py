"""Finding shared memory, in this process. Moving it is tested in the guest."""

import mmap
import os
import tempfile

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
    blocks, pages = shared._blocks(file, np.array([[0, file.size_bytes]]))
    assert pages.sum() == (states != "h").sum()
    assert (np.diff(blocks.ravel()) >= 0).all()


def test_a_mapping_of_shared_memory_is_found_by_its_own_survey_and_by_others():
    with mmap.mmap(-1, 5 * MIB):
        found = private.survey(Process(os.getpid())).shared_mappings
        (mapping,) = [each for each in found if each.end - each.start == 5 * MIB]
        assert mapping.file in [file for file, _, _ in shmem.mappings(os.getpid())]
    assert spaces.name(spaces.of_file(*mapping.file)) == f"shared memory {mapping.file.inode}"


@pytest.mark.skipif(os.geteuid() != 0, reason="map_files takes a capability")
def test_only_the_mapped_part_of_a_file_is_tiered_and_it_is_followed_when_split_or_shared():
    with tempfile.TemporaryFile(dir="/dev/shm", buffering=0) as file:
        file.write(b"x" * 8 * MIB)
        with mmap.mmap(file.fileno(), 3 * MIB, offset=MIB) as mapping:
            process, inode = Process(os.getpid()), os.fstat(file.fileno()).st_ino
            memory = private.PrivateMemory(process, survey=private.survey(process))
            found = shared.find([memory], {}, lambda _: False, again=True)
            (key,) = [each for each in found if each.inode == inode]
            assert found[key].survey.extents.tolist() == [[MIB, 4 * MIB]]
            mapping.madvise(mmap.MADV_DONTDUMP, 0, MIB)
            foreign = shared.find([memory], found, lambda _: True, again=True)[key]
    assert (foreign.survey.size_bytes, foreign.survey.skipped_bytes) == (0, {"shared": 3 * MIB})
    assert foreign.far_ranges().tolist() == [[MIB, 4 * MIB]]


def test_a_view_shows_only_the_cells_that_it_maps_whole():
    view, cells = View(None, 100 * MIB, 102 * MIB, MIB), ranges.cut(np.array([[0, 4 * MIB]]), MIB)
    assert view.addresses(cells[view.shows(*cells.T), 0]).tolist() == [100 * MIB, 101 * MIB]


@pytest.mark.parametrize(("space", "name"), [(7, "pid 7"), (spaces.of_forks(7), "forks of pid 7")])
def test_spaces_have_names(space, name):
    assert spaces.name(space) == name


def test_files_of_different_devices_have_different_spaces():
    assert len({spaces.of_file(os.makedev(0, minor), 5, False) for minor in (44, 300)}) == 2
