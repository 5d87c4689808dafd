"""What the recorder writes, and how it copes with its disks."""

import errno
import itertools
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from tests.host.receiver import fake_nic
from tests.host.receiver.fake_nic import DISCONNECT, SPLIT, event, noise, slots
from tests.host.recording.rig import Recorder, audit, finish, flood, read_log, stream, with_gaps

from rocetx_host.receiver.build import CannotBuild, build_recorder
from rocetx_host.recording import Gap
from rocetx_host.recording.folder import FolderBlocks

SIZES = st.one_of(
    st.integers(1, 300),
    st.integers(1, 70_000),
    st.builds(lambda units, off: 4096 * units + off, st.integers(1, 20), st.integers(-250, 1)),
)


def messages(count, length):
    return [noise(length, 1_000_003 * number) for number in range(count)]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    sent=st.lists(st.tuples(SIZES, st.integers(0, 7)), min_size=1, max_size=40),
    depth=st.sampled_from([2, 5, 64, 300]),
    slot=st.sampled_from([4096, 16384]),
    folders=st.integers(1, 3),
    file_bytes=st.sampled_from([None, 1, 50_000]),
    disk=st.sampled_from([None, {"tick_ms": 7}, {"fault": "short"}]),
)
def test_any_stream_reads_back_with_exact_gaps_and_little_padding(
    program, tmp_path_factory, sent, depth, slot, folders, file_bytes, disk
):
    recorder = Recorder(tmp_path_factory.mktemp("any"), *"abc"[:folders])
    offered = [noise(length, number) for number, (length, _) in enumerate(sent)]
    kept = [chance < 7 for _, chance in sent]
    recorder.run(
        with_gaps(offered, kept, slot),
        options={"file_bytes": file_bytes},
        depth=depth,
        message_size=slot,
        disk=disk,
        status=int(not all(kept)),
    )
    recording = recorder.read()
    assert audit(recording, offered) == [number for number in range(len(sent)) if kept[number]]
    totals = recording.totals
    assert totals.messages + totals.lost_messages == len(offered) and recording.is_closed
    assert totals.bytes + totals.lost_bytes == sum(map(len, offered))
    assert sum(path.stat().st_size for path in recorder.data_files()) <= 1.1 * totals.bytes
    rows = [bytes(row) for array in recording.arrays() for row in array.data]
    assert rows == recorder.payloads()


@pytest.mark.parametrize(("length", "most"), [(8, 1.0), (100, 1.04), (4000, 1.03), (4097, 1.01)])
def test_small_and_odd_messages_do_not_blow_up_the_files(recorder, length, most):
    count = 20_000_000 // max(length, 200)
    recorder.run(nic=flood(length), count=count, depth=4096, message_size=8192)
    files = list(recorder.folders[0].iterdir())
    assert sum(path.stat().st_size for path in files) < most * count * length + 20_000
    assert sum(path.stat().st_blocks * 512 for path in files) < most * count * length + 100_000
    positions = [array.data[:, :8].copy().view("<u8") for array in recorder.read().arrays()]
    assert [int(each) for part in positions for each in part.flat] == [
        *range(0, count * length, length)
    ]


def test_a_trickle_is_not_padded(recorder):
    offered = messages(200, 10)
    recorder.run(stream(offered), depth=2, disk={"tick_ms": 200})
    assert recorder.data_files()[0].read_bytes() == b"".join(offered)


def test_a_message_may_be_larger_than_the_ring_and_than_a_write(striped):
    offered = [b"x", noise(9_000_001), noise(9_000_001, 1), b"y"]
    striped.run(stream(offered, size=65536), depth=8, message_size=65536)
    assert audit(striped.read(), offered) == [0, 1, 2, 3]


def test_unaligned_sends_keep_their_immediates_even_if_empty_or_huge(recorder):
    offered = [b"", noise(33), noise(9_000_001), b"", noise(4096)]
    events = [event(data, immediate=2**32 - 1 - at) for at, data in enumerate(offered)]
    recorder.run(events, transport="rc", op="send", depth=2, message_size=9_000_001, count=5)
    assert recorder.payloads() == offered
    facts = [(each.immediate, each.number, each.position) for each in recorder.read()]
    assert facts == [(2**32 - 1 - at, None, None) for at in range(5)]


def test_datagrams_have_numbers_and_gaps_but_no_positions(recorder):
    events = [each for n in (0, 1, 5) for each in fake_nic.parts(noise(700, n), n)]
    recorder.run(events, transport="ud", op="stream", mtu=256, count=3, status=1)
    recorder.run(fake_nic.parts(b"again", 1), transport="ud", op="stream", mtu=256, count=1)
    assert recorder.payloads() == [*(noise(700, n) for n in (0, 1, 5)), b"again"]
    assert list(recorder.read().gaps()) == [
        Gap(2, 3, None, 2, None, at_least=3, reset=False),
        Gap(3, None, None, None, None, at_least=0, reset=False),
    ]


@pytest.mark.parametrize("length", [4000, 65536])
def test_whole_units_are_written_directly_and_from_the_slots(recorder, length):
    """A copy would not carry along the rest of the slot."""
    log = recorder.scratch / "log"
    recorder.run(nic=flood(length), count=100, message_size=length, disk={"log": log})
    writes = [each for each in read_log(log) if each[1].suffix == ".data" and each[3]]
    assert {what for what, *_ in writes} == {"direct"}
    assert all(data[-96:].count(0) < 20 for *_, data in writes)


def test_short_messages_in_large_slots_are_gathered_only_for_a_disk_that_is_behind(
    recorder, monkeypatch
):
    monkeypatch.setattr(FolderBlocks, "check_samples", lambda *_: None)  # one disk stores nothing
    for fault, size in (("absent", 4096), ("slow", 4000)):
        disk = {"fault": fault}
        recorder.run(nic=flood(4000), count=20_000, depth=4096, message_size=8192, disk=disk)
        # The first two writes and the last find the slow disk idle too.
        strides = [array.data.strides[0] for array in recorder.read().arrays("u1", 1100, -600)]
        assert set(strides) == {size}
        shutil.rmtree(recorder.folders[0])


def test_copying_needs_no_fresh_memory_once_the_stream_runs(recorder):
    """A page fault for each page of the first copies would stall the stream's start."""

    def resident_mib(length):
        options, disk = {"idle_ms": None}, {"fault": "absent"}
        process = recorder.start(nic=flood(length), depth=16384, options=options, disk=disk)
        try:
            while (recorder.folders[0] / "recording.rows").stat().st_size < 1000:
                assert process.poll() is None
                time.sleep(0.01)
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
        finish(process, -signal.SIGKILL)
        shutil.rmtree(recorder.folders[0])
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) / 1024

    copied, straight_from_the_ring = resident_mib(3000), resident_mib(4096)
    assert copied - straight_from_the_ring < 8


def test_folders_share_the_stream_and_files_rotate_by_size(striped):
    offered = messages(600, 5000)
    striped.run(stream(offered, size=8192), message_size=8192, options={"file_bytes": 200_000})
    assert audit(striped.read(), offered) == list(range(600))
    sizes = [[path.stat().st_size for path in each.glob("*.data")] for each in striped.folders]
    assert all(max(each) <= 200_000 and 0.9e6 < sum(each) < 1.1e6 for each in sizes), sizes
    assert all(5 <= len(each) <= 7 for each in sizes)


def test_files_rotate_by_time(recorder):
    offered = messages(200, 4000)
    recorder.run(stream(offered), depth=8, disk={"tick_ms": 100}, options={"file_ms": 5000})
    recording, firsts = (
        recorder.read(),
        [path.read_bytes()[:4000] for path in recorder.data_files()],
    )
    starts = [recording[offered.index(data)].arrival for data in firsts]
    assert audit(recording, offered) == list(range(200)) and len(starts) > 4
    assert all(later - earlier > 3e9 for earlier, later in itertools.pairwise(starts))


@pytest.mark.parametrize(
    ("fault", "notice"),
    [
        ("no-ring", "refuses io_uring"),
        ("no-direct", "refuses direct I/O"),
        ("no-direct-write", "refuses direct I/O"),
    ],
)
def test_a_refusal_is_said_once_and_costs_no_data(recorder, fault, notice):
    offered = messages(100, 4096)
    assert recorder.run(stream(offered), disk={"fault": fault}).count(notice) == 1
    assert audit(recorder.read(), offered) == list(range(100))


def test_every_clean_stop_is_followed_by_the_next_byte(striped):
    offered = messages(30, 3000)
    for first in (0, 10, 20):
        said = striped.run(stream(offered[first:][:10], first, first * 3000), count=10)
        assert "0 messages lost" in said and "unknown" not in said
        striped.folders.reverse()
    assert audit(striped.read(), offered) == list(range(30))
    assert len(striped.read().description["starts"]) == 3


def test_a_last_gap_is_kept_and_joins_that_before_the_next_run(recorder):
    offered = messages(9, 100)
    recorder.run(with_gaps(offered[:4], [1, 1, 0, 0]), status=1)
    assert list(recorder.read().gaps()) == [Gap(2, 2, 200, 2, 200, 2, False)]
    assert "3 messages lost" in recorder.run(stream(offered[7:], 7, 700), status=1)
    assert audit(recorder.read(), offered) == [0, 1, 7, 8]


def test_a_reset_between_runs_is_no_exact_gap_and_numbers_may_repeat(recorder):
    recorder.run(stream([b"a", b"b", b"c"], 5, 50))
    assert "was reset" in recorder.run(stream([b"d"] * 8, run=2), status=1)
    recording = recorder.read()
    assert list(recording.gaps()) == [Gap(3, None, None, None, None, 0, reset=True)]
    asked = ((6, None), (6, recording[-1].run), (1, None))
    assert [next(recording.seek(number=n, run=run)).ordinal for n, run in asked] == [1, 9, 4]


def test_a_message_that_never_ended_is_part_of_an_exact_gap(recorder):
    offered = [noise(100), noise(9000), noise(200)]
    broken = [
        *stream(offered[:1]),
        *slots(offered[1][:4096], end=SPLIT),
        event(write_at=DISCONNECT),
    ]
    said = recorder.run(broken, stream(offered[2:], 2, 9100), count=2, status=1, nic={"haste": 1})
    assert audit(recorder.read(), offered) == [0, 2] and "9000 bytes lost" in said


def test_what_a_core_drops_while_the_disk_is_behind_is_recorded_as_exact_gaps(recorder):
    offered, kept = messages(200, 4000), [number % 50 < 30 for number in range(200)]
    events = [fake_nic.reply(fifo=True), *with_gaps(offered, [*kept[:-1], True])[1:]]
    said = recorder.run(events, depth=8, disk={"fault": "slow"}, status=1)
    assert audit(recorder.read(), offered) == [*itertools.compress(range(199), kept), 199]
    assert "79 messages lost in 4 gaps" in said


def most_under_way(log):
    """The folders that had a write under way at one time."""
    under_way, most = Counter(), 0
    for what, path, *_ in read_log(log):
        under_way[path.parent] += {"begun": 1, "ended": -1}.get(what, 0)
        most = max(most, len(+under_way))
    return most


@pytest.mark.parametrize("count", [2, 16])
def test_every_folder_has_a_write_under_way_when_the_disks_are_behind(program, count, tmp_path):
    recorder = Recorder(tmp_path, *map(str, range(count)))
    disk = {"fault": "slow", "log": tmp_path / "log"}
    recorder.run(nic=flood(4096), count=1000, depth=256, disk=disk)
    assert most_under_way(disk["log"]) == count


def test_no_write_is_begun_once_one_has_failed(recorder, tmp_path):
    disk = {"fault": "slow", "room": 0, "log": tmp_path / "log"}
    recorder.run(nic=flood(3000), count=20_000, depth=32000, disk=disk, status=2)
    order = [what for what, *_ in read_log(disk["log"]) if what in ("begun", "ended")]
    assert order == ["begun"] * 8 + ["ended"] * 8


def test_a_slow_disk_holds_the_source_back_and_is_no_pause_and_no_dead_core(recorder):
    offered = messages(100, 4096)
    said = recorder.run(stream(offered), depth=4, disk={"tick_ms": 4000}, nic={"lag": 10})
    assert audit(recorder.read(), offered) == list(range(100)) and "0 messages lost" in said


@pytest.mark.parametrize(
    ("disk", "cause"),
    [
        ({"room": 150_000}, "No space left on device. Make room"),
        ({"room": 150_000, "errno": errno.EIO}, "Input/output error. Check the disk"),
        ({"syncs": 14, "tick_ms": 100}, "Input/output error. Check the disk"),
    ],
    ids=["full", "write", "sync"],
)
def test_a_failing_disk_ends_the_run_cleanly_and_append_goes_on(striped, disk, cause):
    offered = messages(400, 4000)
    said = striped.run(stream(offered), depth=16, disk=disk, status=2)
    saved = audit(striped.read(), offered)
    assert cause in said and saved
    assert f"The first {len(saved)} of them" in said or f"Received {len(saved)} messages" in said
    assert not striped.read().is_closed
    resumed = int(re.search(r"stopped at (\d+)", said)[1])
    # What was written, but could not be synced, had left the ring.
    striped.run(stream(offered[resumed:], resumed, resumed * 4000), status=int("syncs" in disk))
    numbers = audit(striped.read(), offered)
    lost = 400 - len(numbers)
    assert numbers[-1] == 399 and bool(lost) == ("syncs" in disk)
    assert f", {lost} messages lost" in said and (not lost or f"{lost * 4000} bytes lost" in said)


@pytest.mark.parametrize("place", ["recording", "elsewhere"])
def test_a_full_disk_in_a_long_message_keeps_all_of_it_for_the_next_run(recorder, place):
    offered = messages(4, 40_000)
    said = recorder.run(stream(offered), depth=4, disk={"room": 60_000}, status=2)
    assert "stopped at 2," in said and recorder.payloads() == offered[:1]
    first = int(place == "elsewhere")
    recorder.folders = [recorder.scratch / place]
    recorder.run(stream(offered[2:], 2, 80_000), depth=4)
    assert audit(recorder.read(), offered, first) == list(range(first, 4))


def test_a_kill_in_a_long_inherited_message_leaves_an_exact_gap_and_lists_no_part(recorder):
    offered = messages(4, 40_000)
    recorder.run(stream(offered), depth=4, disk={"room": 60_000}, status=2)
    (unread,) = (recorder.scratch / "state/rocetx/unread").iterdir()
    with unread.open("r+b") as file:  # its heading, once a receiver has released 4,096 bytes
        file.seek(24)
        assert file.read(8) == (40_000).to_bytes(8, "little")
        file.seek(24)
        file.write((44_096).to_bytes(8, "little"))
    recorder.run(stream(offered[2:], 2, 80_000), depth=4, status=1)
    assert audit(recorder.read(), offered) == [0, 2, 3]


def test_a_full_disk_costs_a_source_that_cannot_wait_an_exact_gap(recorder):
    offered = messages(100, 4096)
    events = [fake_nic.reply(fifo=True), *fake_nic.granted(offered[:90])]
    said = recorder.run(events, disk={"room": 40_960}, depth=4, status=2)
    saved = audit(recorder.read(), offered)
    assert "stopped at" in said and "are kept" not in said and 7 <= len(saved) <= 10
    lost = int(re.search(r"stopped at (\d+)", said)[1]) - len(saved)
    assert f"Received {len(saved)} messages" in said and f", {lost} messages lost" in said
    recorder.run(stream(offered[95:], 95, 95 * 4096), status=1)
    assert audit(recorder.read(), offered) == [*saved, *range(95, 100)]


def test_the_kernels_own_refusal_ends_the_run_with_all_that_fitted(recorder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    offered = messages(400, 4096)
    said = recorder.run(stream(offered), popen={"preexec_fn": limit}, status=2)
    assert "File too large" in said and audit(recorder.read(), offered) == list(range(256))


def test_a_second_ctrl_c_gives_up_on_a_disk_that_is_stuck(recorder):
    process = recorder.start(stream(messages(9, 4096)), disk={"fault": "stuck", "tick_ms": 1})
    while "Joined" not in process.stderr.readline():
        pass
    process.send_signal(signal.SIGINT)
    process.send_signal(signal.SIGTERM)
    assert "Gave up waiting for the disk" in finish(process, 130) and not len(recorder.read())


def samples(path):
    families = text_string_to_metric_families(path.read_text())
    found = [sample for family in families for sample in family.samples]
    return {each.name.removeprefix("rocetx_record_"): each.value for each in found}


def test_the_terminal_and_prometheus_show_rate_fill_losses_and_time_left(recorder):
    ours, theirs = pty.openpty()
    metrics, offered = recorder.scratch / "live.prom", messages(80, 4000)
    process = recorder.start(
        with_gaps(offered, [number != 3 for number in range(80)]),
        depth=8,
        disk={"tick_ms": 100},
        popen={"stderr": theirs},
        options={"metrics": metrics, "idle_ms": None},
    )
    os.close(theirs)
    shown = ""
    while "79 messages" not in shown:
        shown += os.read(ours, 4096).decode()
    while (live := samples(metrics)).get("saved_messages_total") != 79:
        time.sleep(0.02)
    process.send_signal(signal.SIGINT)
    finish(process, 1)
    os.close(ours)
    line = r"0\.0\d\d Gb/s, ring \d+% full, disk full in \d+ \w+, \d+ messages, 1 messages lost"
    assert re.search(line, shown) and re.search(r"ring (100|88|75)% full", shown)
    free = os.statvfs(recorder.scratch)
    assert live["free_bytes"] == pytest.approx(free.f_bavail * free.f_frsize, rel=0.3)
    rate = live["free_bytes"] / live["seconds_until_full"]
    seconds = (recorder.read()[-1].arrival - recorder.read()[0].arrival) / 1e9
    assert 0.3 < rate / (79 * 4000 / seconds) < 2
    counts = {"received_bytes_total": 79 * 4000, "lost_messages_total": 1, "lost_bytes_total": 4000}
    assert live.items() >= (counts | {"running": 1, "connected": 1, "direct_io": 1}).items()
    assert samples(metrics).items() >= (counts | {"running": 0, "ring_fill_ratio": 0}).items()


def test_it_compiles_without_warnings_and_recv_needs_no_liburing(program, tmp_path, monkeypatch):
    strict = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
    assert b"liburing" in subprocess.check_output(["ldd", build_recorder(strict)])
    (tmp_path / "liburing.h").write_text("#error absent\n")
    monkeypatch.setenv("ROCETX_CACHE", str(tmp_path))
    with pytest.raises(CannotBuild, match=r"recorder .* liburing.h is missing.*liburing-dev"):
        build_recorder(["-O0", f"-I{tmp_path}"])
    (receiver,) = tmp_path.glob("receiver/*/rocetx-recv")
    assert b"liburing" not in subprocess.check_output(["ldd", receiver])
