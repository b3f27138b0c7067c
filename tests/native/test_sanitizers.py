import ctypes
import random
import struct
import zlib

import pytest
import torch

from branches import clouds_of, rows_by_level, small_branch
from build_native import CSRC
from mmvoxel import StaticBranch
from mmvoxel._native import abi
from mmvoxel.layers.branch_file import branch_file
from mmvoxel.ops.pooling import max_pool
from native_builds import sanitized_program
from native_calls import record, record_every_case
from support import assert_close, run

pytestmark = [pytest.mark.slow, pytest.mark.any_stack]

PLANTED = {
    "thread": {"race": "data race"},
    "address,undefined": {"overrun": "heap-buffer-overflow", "overflow": "signed integer overflow"},
}


BARRIERS = [
    (str(path.relative_to(CSRC)), number)
    for path in sorted(CSRC.rglob("*.*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if line.strip().startswith("sync_block();")
]


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_op_is_clean_and_a_planted_fault_is_caught(sanitizers):
    assert run(*sanitized_program(sanitizers)).startswith("the backends agree")
    for fault, report in PLANTED[sanitizers].items():
        assert report in run(*sanitized_program(sanitizers), fault, succeeds=False)


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_every_case_record_is_clean(sanitizers, tmp_path, monkeypatch):
    encoded = record_every_case(monkeypatch)
    (tmp_path / "calls").write_bytes(b"".join(encoded))
    said = run(*sanitized_program(sanitizers), "replay", tmp_path / "calls")
    assert said.startswith(f"{len(encoded)} and {len(encoded)} calls")


def check_branch(sanitizers, folder, static, clouds):
    """Returns the flag, which both backends must give, as they must the map."""
    paths = [folder / f"{at}.bin" for at in range(len(clouds))]
    for cloud, path in zip(clouds, paths):
        cloud.numpy().tofile(path)
    (folder / "branch").write_bytes(static._file)
    run(*sanitized_program(sanitizers), "branch", folder / "branch", *paths)
    expected, overflowed = static(clouds)
    for backend in ("cpu", "device"):
        written = bytearray((folder / f"branch.{backend}").read_bytes())
        assert written.pop() == overflowed
        bev = torch.frombuffer(written, dtype=expected.dtype).view(expected.shape)
        assert_close(bev, expected, 8 * torch.finfo(bev.dtype).eps)
    return bool(overflowed)


@pytest.mark.parametrize("sanitizers", PLANTED)
def test_a_static_branch_is_clean_at_each_capacity_and_one_row_past_it(sanitizers, tmp_path):
    branch, clouds = small_branch().half(), clouds_of(70, 0, 30)
    rows = rows_by_level(branch, clouds)
    for short in range(5):
        points, *levels = (size - (at == short) for at, size in enumerate([70, *rows]))
        static = StaticBranch(branch, points, 3, levels)
        assert check_branch(sanitizers, tmp_path, static, clouds) == (short < 4)
    for size in (0, 1):
        static = StaticBranch(branch.float(), 1)
        assert not check_branch(sanitizers, tmp_path, static, clouds_of(size))


def _try_branches(folder, files):
    """What each backend says of each file."""
    clouds_of(12)[0].numpy().tofile(folder / "cloud")
    paths = [folder / str(at) for at in range(len(files))]
    for path, file in zip(paths, files):
        path.write_bytes(file)
    said = run(*sanitized_program("address,undefined"), "damaged", folder / "cloud", *paths)
    assert len(said.splitlines()) == 2 * len(files)
    return said.splitlines()


def _damaged(file, chance):
    file, at = bytearray(file), chance.randrange(len(file))
    flipped = file[:at] + bytes([file[at] ^ 1 << chance.randrange(8)]) + file[at + 1 :]
    return chance.choice([flipped, file[:at], file + bytes(1 + at % 9), chance.randbytes(at)])


def test_a_damaged_or_foreign_branch_is_refused(tmp_path):
    file, chance = branch_file(small_branch(), 12), random.Random(0)
    files = [*(_damaged(file, chance) for _ in range(200)), *(file[:size] for size in range(200))]
    whole, _, *said = _try_branches(tmp_path, [file, *files])
    assert whole == "ran" and all(each.endswith("; export it again") for each in said)


def test_a_branch_with_wrong_fields_and_a_right_checksum_stays_in_bounds(tmp_path):
    file, chance = branch_file(small_branch(), 12, intensity_scale=2), random.Random(0)
    header, grid, layer = (abi.STRUCTS[x] for x in ("branch_header", "grid", "branch_layer"))
    parts = [header, grid, *[layer] * header.from_buffer_copy(file).layer_count]
    fields = range(header.samples.offset, sum(map(ctypes.sizeof, parts)), 8)
    odd = [-(2**63), -1, 0, 1, 2, 3, 16, 1024, 2**14, 2**16, 2**30, 2**31 - 1, 2**32, 2**63 - 1]
    files = []
    for at in [*fields, *fields, *fields]:
        changed = bytearray(file)
        for place in [at, chance.choice(fields)][: chance.choice([1, 1, 2])]:
            struct.pack_into("q", changed, place, chance.choice(odd))
        header.from_buffer(changed).checksum = zlib.crc32(changed[header.samples.offset :])
        files.append(changed)
    said = _try_branches(tmp_path, files)
    assert 50 < said.count("ran") < len(said) / 2 and not any("damaged" in x for x in said)


def test_a_recorded_read_past_the_end_is_caught(tmp_path, monkeypatch):
    features, table = torch.ones(9, 4)[:8], torch.tensor([[8]]).int()
    (tmp_path / "call").write_bytes(*record(monkeypatch, [(max_pool, (features, table, table))]))
    said = run(*sanitized_program("address,undefined"), "replay", tmp_path / "call", succeeds=False)
    assert "heap-buffer-overflow" in said


@pytest.mark.parametrize("file, line", BARRIERS)
def test_each_barrier_is_missed_when_it_is_left_out(file, line):
    options = dict(env={"TSAN_OPTIONS": "halt_on_error=1"}, succeeds=False)
    said = run(*sanitized_program("thread"), "barrier", file, line, **options)
    # An index that is read before it is written may crash the thread first.
    assert any(each in said for each in ("data race", "are at different instructions", "SEGV"))


def test_a_short_wait_for_copies_is_caught():
    said = run(*sanitized_program("address,undefined"), "wait", succeeds=False)
    assert "a copy was never waited for" in said
