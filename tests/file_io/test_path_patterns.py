"""Many paths become a few patterns, and each path fits the pattern that it gets."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omnistat_lite.path_patterns import PathPatterns


def folded(paths):
    patterns = PathPatterns()
    return [{patterns.fold(path) for path in paths} for _ in range(2)][-1]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ([f"/s/run2/shard-{n:06}.tar" for n in range(20_000)], {"/s/run2/shard-*.tar"}),
        ([f"/d/n0{c}/n0{c}_{n}.JPEG" for c in range(50) for n in range(50)], {"/d/n*/n*_*.JPEG"}),
        ([f"/d/{a}{b}.h5" for a in "abcdef" for b in "xyz"] + ["/d/log.txt"], {"/d/*.h5", "/d/log.txt"}),
        ([f"/c/{n * 0x9E3779B97F4A7C15:016x}.bin" for n in range(1, 30)], {"/c/*.bin"}),
        (["/s/a1.dat", "/s/a2.dat", "/s/in.h5"], {"/s/a1.dat", "/s/a2.dat", "/s/in.h5"}),
        (["/s/out.7", "/s/out.*", "/s/out.9"], {"/s/out.*"}),
    ],
)
def test_only_what_is_many_is_folded(paths, expected):
    assert folded(paths) == expected


@given(st.lists(st.lists(st.text("ab12._ é", min_size=1, max_size=4), min_size=1, max_size=3), max_size=80))
def test_each_path_fits_its_pattern(names):
    patterns = PathPatterns()
    for path in ("/" + "/".join(each) for each in names):
        assert fnmatch.fnmatchcase(path, patterns.fold(path))
