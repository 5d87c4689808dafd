"""`Recording`, on what the recorder and `recv` really wrote."""

import itertools
import json
import os
import shutil
import signal
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from tests.host.receiver import fake_nic
from tests.host.receiver.fake_nic import noise
from tests.host.recording.rig import Recorder, audit, finish, flood, stream, with_gaps
from tests.support import ROOT

from rocetx.errors import CheckFailed, RocetxError
from rocetx_host.receiver import Settings
from rocetx_host.receiver.build import build
from rocetx_host.receiver.settings import program_arguments
from rocetx_host.recording import Gap, Recording
from rocetx_host.recording.blocks import COLUMNS, Entry
from rocetx_host.recording.folder import ENTRY, FolderBlocks

SAMPLE = Path(__file__).with_name("samples") / "format-1"
RELEASED_INDEX = ROOT / "tests/host/receiver/samples/index-1.csv"
COUNT = 300_000


@pytest.fixture(scope="module")
def long(program, tmp_path_factory):
    """Several blocks of messages of 16 bytes, in two folders."""
    recorder = Recorder(tmp_path_factory.mktemp("long"), "a", "b")
    recorder.run(nic=flood(16), count=COUNT, depth=4096)
    return recorder


@pytest.fixture
def copy(long, tmp_path):
    return Path(shutil.copytree(long.scratch, tmp_path / "copy"))


def test_the_index_is_small_and_little_of_it_is_read(long, monkeypatch):
    assert sum(path.stat().st_size for path in long.folders[0].glob("recording.*")) < COUNT / 10
    unpacked, real = [], FolderBlocks.rows
    monkeypatch.setattr(FolderBlocks, "rows", lambda *call: unpacked.append(1) or real(*call))
    recording = long.read()
    assert len(recording) == COUNT and not list(recording.gaps()) and not unpacked
    assert next(recording.seek(number=200_000)).position == 3_200_000 and len(unpacked) == 2


@pytest.mark.parametrize("number", [0, 1, 65535, 65536, 131072, COUNT - 1])
def test_seeking_by_number_time_and_ordinal(long, number):
    recording = long.read()
    message = next(recording.seek(number=number))
    assert message == recording[number] == recording[number - COUNT]
    assert message.array("<u8")[0] == message.position == 16 * number
    assert message.time == message.arrival and message.timestamp is None
    times = np.concatenate([array.times for array in recording.arrays()])
    for time in (message.time, message.time + 1):
        found = next(recording.seek(time=time), None)
        assert (found.ordinal if found else COUNT) == np.searchsorted(times, np.uint64(time))


def test_seeking_beyond_the_ends_and_by_the_clock(long):
    recording = long.read()
    assert not list(recording.seek(number=COUNT)) and not list(recording.seek(time=datetime.now()))
    assert next(recording.seek(arrival=datetime(2020, 1, 1, tzinfo=UTC))).ordinal == 0
    with pytest.raises(IndexError):
        recording[COUNT]
    with pytest.raises(RocetxError, match="one of number"):
        recording.seek(number=1, time=2)


def mapped_file(array):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return Path(line.split(maxsplit=5)[-1])


def test_messages_of_many_files_hold_no_descriptors_and_are_unmapped_with_the_last(recorder):
    recorder.run(nic=flood(4096), count=100, options={"file_bytes": 4096})
    before = len(os.listdir("/proc/self/fd"))
    with recorder.read() as recording:
        kept = [message.array() for message in recording]
    assert list(map(mapped_file, kept)) == recorder.data_files() and len(kept) == 100
    assert len(os.listdir("/proc/self/fd")) <= before
    del kept
    assert str(recorder.folders[0]) not in Path("/proc/self/maps").read_text()


def test_arrays_are_views_of_the_files_and_outlive_the_recording(long):
    with long.read() as recording:
        arrays = list(recording.arrays("<u8", 10, -10))
        message = recording[10]
    assert np.shares_memory(arrays[0].data, message.array())
    assert mapped_file(message.array()) in long.data_files()
    assert not arrays[0].data.flags.writeable and len(arrays) < COUNT / 100
    positions = np.concatenate([array.data[:, 0] for array in arrays])
    assert np.array_equal(positions, 16 * np.arange(10, COUNT - 10))
    with pytest.raises(RocetxError, match="16 bytes, which is no whole number"):
        next(recording.arrays("S3"))


def test_a_recording_is_read_while_it_is_written(recorder):
    offered = [noise(1000, number) for number in range(300)]
    events = with_gaps(offered, [number < 298 for number in range(300)])
    process = recorder.start(events, depth=4, disk={"tick_ms": 20}, options={"idle_ms": None})
    recording = recorder.read()
    followed = recording.follow()
    assert [each.data for each in itertools.islice(followed, 298)] == offered[:298]
    assert recording.is_being_written and not recording.is_closed
    while not recording.totals.gaps:
        recording.refresh()
    process.send_signal(signal.SIGINT)
    assert not list(followed) and recording.is_closed and not recording.is_being_written
    finish(process, 1)


def test_folders_may_be_copied_together_moved_apart_or_merged(copy):
    (copy / "a/000001.data").write_bytes(b"copy" + (copy / "a/000001.data").read_bytes()[4:])
    assert Recording(copy / "b")[0].data[:4] == b"copy"
    description = json.loads((copy / "a/recording.json").read_text())
    description["folders"][1]["path"] = "/unmounted"
    (copy / "a/recording.json").write_text(json.dumps(description))
    moved = (copy / "b").rename(copy / "moved")
    with pytest.raises(CheckFailed, match=r"000002.data is missing.*/unmounted"):
        Recording(copy / "a").check()
    Recording(copy / "a", moved).check()
    shutil.copy(moved / "000002.data", copy / "a")
    Recording(copy / "a/recording.json").check()
    assert len(Recording(copy / "a/000001.data")) == COUNT


@pytest.mark.parametrize(
    ("name", "at", "cause"),
    [
        ("recording.index", 40, "recording.index is damaged in block 0"),
        ("recording.rows", 500, "recording.rows is damaged"),
        ("000001.data", None, "000001.data has 1000 bytes"),
    ],
)
def test_damage_is_named(copy, inspect, name, at, cause):
    content = bytearray((copy / "a" / name).read_bytes())
    content[at or 0] ^= 1
    (copy / "a" / name).write_bytes(content if at else content[:1000])
    with pytest.raises(CheckFailed, match=cause):
        list(Recording(copy / "a").arrays())
    status, said = inspect(copy / "a", "--raw", copy / "raw")
    assert status == 1 and cause in said and not (copy / "raw").exists()


def test_a_copy_that_was_made_while_recording_yields_no_reserved_zeros(recorder, inspect):
    """The data file is copied with its reserved room, and the index only once that is filled."""
    offered = [noise(4096, number) for number in range(60)]
    recorder.run(stream(offered[:20]))
    recorder.run(stream(offered[20:], 20, 20 * 4096))
    later = recorder.data_files()[-1]
    later.write_bytes(later.read_bytes()[: 10 * 4096].ljust(1 << 20, b"\0"))
    read = []
    with pytest.raises(CheckFailed, match=r"does not hold what was recorded.*copy it again"):
        read.extend(message.data for message in recorder.read())
    assert len(read) >= 20 and read == offered[: len(read)]
    status, said = inspect(recorder.folders[0])
    assert status == 1 and f"only the first {len(read)} messages" in said


def test_a_datagram_that_came_twice_is_not_passed_off_as_the_next(recorder, inspect):
    numbers = (5, 6, 6, 7, 8)
    events = [each for n in numbers for each in fake_nic.parts(bytes([n]) * 4, n)]
    recorder.run(events, transport="ud", op="stream", mtu=256, count=5, status=1)
    for data, first, _ in recorder.read().arrays():
        assert data[:, 0].tolist() == list(range(first.number, first.number + len(data)))
    status, said = inspect(recorder.folders[0])
    assert status == 1 and "1 messages came twice" in said
    inspect(recorder.folders[0], "--sigmf", recorder.scratch / "out", "--datatype", "ru8")
    captures = json.loads((recorder.scratch / "out.sigmf-meta").read_text())["captures"]
    assert [(each["core:sample_start"], each["rocetx:number"]) for each in captures] == [
        (0, 5),
        (8, 6),
    ]


def test_a_later_format_and_what_is_no_recording_are_refused(copy):
    path = copy / "a/recording.json"
    for text, cause in (('{"rocetx_recording": 2}', "Upgrade rocetx"), ("[]", "does not describe")):
        path.write_text(text)
        with pytest.raises(RocetxError, match=cause):
            Recording(copy / "a")
    for path, cause in ((copy, "holds no recording"), (copy / "no", "does not exist")):
        with pytest.raises(RocetxError, match=cause):
            Recording(path)


def test_the_sample_of_format_1_opens_whole():
    """A stream with two gaps, appended to after a reset, in two folders and rotated."""
    recording = Recording(SAMPLE / "b")
    sent = [(0, 10), (1, 4000), (3, 4000), (4, 333), (5, 4097), (6, 1), (0, 20), (1, 20)]
    assert [(each.number, each.data) for each in recording] == [
        (number, noise(length, number)) for number, length in sent
    ]
    assert list(recording.gaps()) == [
        Gap(2, 1, 500, 2, 4010, 1, False),
        Gap(6, None, None, None, None, 1, True),
    ]
    assert recording.totals == (8, 12481, 2, 1, 2, 507, True) and recording.is_closed
    assert recording[2].position == 4510 and recording[0].arrival // 10**17 == 17
    assert recording.description["starts"][1]["settings"]["sender"] == "192.0.2.1"


def test_the_formats_page_names_every_field_in_order():
    page = (ROOT / "docs/reference/recording-format.md").read_text()
    cells = [line.split("|")[1] for line in page.splitlines() if line.startswith("| `")]
    names = [name.strip(" `") for cell in cells for name in cell.split(",") if "." not in name]
    assert names == [*Entry._fields, *COLUMNS] and f"{ENTRY.size} bytes" in page


def recv(recorder, *scripts, **options):
    files = {"output": recorder.scratch / "data.bin", "index": recorder.scratch / "data.csv"}
    chosen = Settings(sender="192.0.2.1", local="lo", depth=64, message_size=4096)
    words = program_arguments(chosen, **files, append=True, idle_ms=1, **options)
    subprocess.run([build().program, *words], env=recorder.environment(*scripts), check=False)


def test_the_files_of_recv_read_as_a_recording_of_the_same_stream_does(recorder):
    offered = [noise(1 + number % 90, number) for number in range(9000)]
    first = with_gaps(offered[:8000], [number % 1000 < 998 for number in range(8000)])
    later = stream(offered[8500:], 8500, sum(map(len, offered[:8500])))
    for events in (first, later, stream(offered[:5], run=2)):
        recv(recorder, events)
        recorder.run(events, status=1, depth=4096)
        pair, recording = Recording(recorder.scratch / "data.bin"), recorder.read()
        assert [each._replace(arrival=None) for each in recording] == list(pair)
        assert list(pair.gaps()) == list(recording.gaps()) and pair.totals == recording.totals
        assert next(pair.seek(number=4998)) == pair[4990] and pair[4990].number == 5000
    with pytest.raises(RocetxError, match="have no time"):
        pair.seek(time=5)


def test_the_files_of_a_killed_and_appended_recv_have_an_exact_gap(recorder):
    offered, index = [noise(100, number) for number in range(9)], recorder.scratch / "data.csv"
    recv(recorder, stream(offered[:5]))
    index.write_text(index.read_text()[:-70])
    killed = Recording(index)
    assert audit(killed, offered) == [0, 1, 2] and not killed.is_closed
    recv(recorder, stream(offered[7:], 7, 700))
    assert audit(killed, offered) == [0, 1, 2, 7, 8] and killed.is_closed


@pytest.mark.parametrize(
    "saved",
    [lambda text: text, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n", str.rstrip],
    ids=["as written", "from Windows", "without the last newline"],
)
def test_the_released_index_opens(tmp_path, saved):
    data = noise(17643)
    (tmp_path / "d").write_bytes(data)
    (tmp_path / "i").write_text(saved(RELEASED_INDEX.read_text()), newline="")
    recording = Recording(tmp_path / "d", index=tmp_path / "i")
    assert [each.data for each in recording] == [
        data[:300],
        data[300:350],
        data[350:5350],
        data[-5:],
    ]
    assert [(each.cut, each.continued, each.lost) for each in recording][:3] == [
        (True, False, 0),
        (False, True, 0),
        (False, False, 7),
    ]
    assert {(each.number, each.position, each.time) for each in recording} == {(None, None, None)}
    assert [gap[:3] for gap in recording.gaps()] == [(2, 7, None), (3, None, None)]
    with pytest.raises(RocetxError, match="Cannot tell which index"):
        Recording(tmp_path / "d")
    for old, new, cause in (("5000", "5.0E+03", "Line 5 of"), ("\n", "\r", "does not begin")):
        (tmp_path / "i").write_text(RELEASED_INDEX.read_text().replace(old, new))
        with pytest.raises(RocetxError, match=cause):
            Recording(tmp_path / "d", index=tmp_path / "i")


def test_timestamps_are_the_time_in_a_recording_and_in_the_files_of_recv(recorder):
    def clock(number):
        return (2**64 - 5000 + 333 * number + number % 3) * (number > 0)

    offered = [noise(5000, number) for number in range(12)]
    events = [fake_nic.reply(times=True), *fake_nic.granted(offered, clock=clock)]
    recorder.run(events, depth=5)
    recv(recorder, events)
    for recording in (recorder.read(), Recording(recorder.scratch / "data.bin")):
        assert audit(recording, offered) == list(range(12))
        assert [each.time for each in recording] == list(map(clock, range(12)))
        assert [int(t) for each in recording.arrays() for t in each.times] == [
            *map(clock, range(12))
        ]
        found = [next(recording.seek(time=t)).number for t in (0, 1, clock(7), clock(7) + 1)]
        assert found == [0, 1, 7, 8]
    assert next(recorder.read().seek(arrival=1)).arrival > 10**18


def test_flags_of_packets_are_kept(recorder):
    events = [*fake_nic.slots(b"a", end=fake_nic.CUT), *fake_nic.slots(b"b", continued=True)]
    recorder.run(events, count=2)
    assert [(each.cut, each.continued) for each in recorder.read()] == [
        (True, False),
        (False, True),
    ]
