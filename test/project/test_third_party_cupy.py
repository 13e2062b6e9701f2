"""cupy's private binding of NVRTC still behaves as ngraph expects. This needs no GPU."""

import struct

import pytest

from ngraph.support.third_party.cupy import CompileError, Nvrtc

pytest.importorskip("cupy_backends", reason="NVRTC is reached through cupy")

OPTIONS = ["--gpu-architecture=sm_80"]


def test_the_version_is_a_pair_of_numbers():
    assert Nvrtc().version() >= (12, 1)


def test_a_cubin_is_a_whole_elf_file_and_comes_with_its_log():
    source = 'extern "C" __global__ void one(float *x) { int unused; *x = 1; }'
    cubin, log = Nvrtc().compile(source, "one.cu", OPTIONS)
    assert cubin.startswith(b"\x7fELF")
    assert "unused" in log
    segment_table, section_table = struct.unpack_from("<QQ", cubin, 32)
    segment_size, segments, section_size, sections = struct.unpack_from("<HHHH", cubin, 54)
    assert len(cubin) >= segment_table + segments * segment_size
    assert len(cubin) >= section_table + sections * section_size


def test_a_refused_source_raises_with_its_log():
    with pytest.raises(CompileError, match="NVRTC_ERROR_COMPILATION") as caught:
        Nvrtc().compile("not C++", "bad.cu", OPTIONS)
    assert "bad.cu(1): error" in caught.value.log
