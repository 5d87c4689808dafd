"""After kill -9 or a power cut at any moment, a recording opens, and what it lists is intact."""

import itertools
import os
import random
import shutil
import signal
import time

import numpy as np
import pytest
from tests.host.receiver.fake_nic import noise
from tests.host.recording.rig import Recorder, audit, finish, flood, read_log, stream

from rocetx_host.recording import Recording
from rocetx_host.recording.folder import ENTRY

SECTOR = 512


def after_power_cut(events, chance):
    """The files that a disk may hold after these events.

    A sync keeps what was written before it. Each later write is dropped or torn, sector by sector,
    and a file is gone unless its folder was synced.
    """
    files, unsynced, unnamed = {}, {}, set()

    def apply(path, what, offset, data):
        content = files[path]
        content.extend(bytes(max(0, offset + len(data) - len(content))))
        content[offset : len(content) if what == "truncate" else offset + len(data)] = data

    for what, path, offset, data in events:
        if path.suffix and path not in files:
            files[path], unsynced[path] = bytearray(), []
            unnamed |= {path} if path.suffix == ".data" else set()
        if what != "sync":
            unsynced[path].append((what, offset, data))
        elif path in files:
            while unsynced[path]:
                apply(path, *unsynced[path].pop(0))
        else:
            unnamed = {each for each in unnamed if each.parent != path}
    for path, writes in unsynced.items():
        kept = chance.choice([0, 0.5, 0.9, 1])
        for what, offset, data in writes:
            if what == "truncate" and chance.random() < kept:
                apply(path, what, offset, data)
            cuts = [0, *range(-offset % SECTOR, len(data), SECTOR), len(data)] if data else []
            for low, high in itertools.pairwise(cuts):
                if chance.random() < kept:
                    apply(path, what, offset + low, data[low:high])
                elif chance.random() < 0.5:
                    apply(path, what, offset + low, chance.randbytes(high - low))
    return {path: content for path, content in files.items() if path not in unnamed}


@pytest.mark.parametrize("seed", range(3))
def test_dropping_or_tearing_what_was_not_synced(program, tmp_path, seed):
    chance, original = random.Random(seed), Recorder(tmp_path / "original", "a", "b")
    lengths = [chance.choice([4000, 8192, chance.randint(1, 6000)]) for _ in range(120)]
    offered = [noise(length, number) for number, length in enumerate(lengths)]
    disk = {"log": tmp_path / "log", "tick_ms": 40 * (seed + 1)}
    # Tiny files make the recorder sync between its commits too.
    options = {"file_bytes": [60_000, 20_000, 1][seed]}
    original.run(stream(offered[:-1]), depth=16, disk=disk, options=options)
    events = [each for each in read_log(disk["log"]) if each[0] not in ("begun", "ended")]
    counts = set()
    # The moments just after the index has grown are those that can go wrong.
    moments = [at + 1 for at, each in enumerate(events) if each[1].suffix == ".index"]
    moments = chance.sample(moments, min(25, len(moments))) + chance.sample(range(len(events)), 15)
    for trial, moment in enumerate([*moments, len(events)]):
        crashed = Recorder(tmp_path / "crashed", "a", "b")
        shutil.rmtree(crashed.scratch, ignore_errors=True)
        shutil.copytree(
            original.scratch, crashed.scratch, ignore=shutil.ignore_patterns("*.data", "state")
        )
        for name in ("recording.index", "recording.rows"):
            (crashed.folders[0] / name).write_bytes(b"")
        for path, content in after_power_cut(events[:moment], chance).items():
            (crashed.scratch / path.relative_to(original.scratch)).write_bytes(content)
        hidden = original.scratch.rename(tmp_path / "hidden")
        saved = audit(crashed.read(), offered)
        assert saved == list(range(len(saved))) and len(saved) >= promised(events[:moment])
        counts.add(len(saved))
        if trial % 8 == 0 and saved:
            last = stream(offered[-1:], 119, sum(lengths[:-1]))
            crashed.run(last, disk={}, status=int(len(saved) < 119))
            assert audit(crashed.read(), offered) == [*saved, 119]
        hidden.rename(original.scratch)
    assert len(counts) > 5 and max(counts) == 119


def promised(events):
    """The messages that the index listed when it was last synced."""
    written = synced = 0
    for what, path, _, data in events:
        if path.suffix == ".index":
            written = ENTRY.unpack(data)[4] if data else written
            synced = written if what == "sync" else synced
    return synced


@pytest.mark.parametrize(("length", "seed"), [(4000, 1), (1000, 2)])
def test_killing_at_random(striped, length, seed):
    """On the real disk. Files so small make it sync many times a second."""
    chance, counts = random.Random(seed), []
    for trial in range(8):
        recorder = Recorder(striped.scratch / str(trial), "a", "b")
        options = {"file_bytes": 20_000, "idle_ms": None}
        process = recorder.start(nic=flood(length), options=options)
        while trial > 1 and not len(recorder.read()):
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        finish(process, -signal.SIGKILL)
        recording = recorder.read()
        recording.check()
        counts.append(len(recording))
        assert not recording.is_closed and not recording.totals.gaps
        slots = np.arange(1, 64 * 512 + 1, dtype="<u8").reshape(64, 512) * 0x9E3779B97F4A7C15
        for data, first, _ in recording.arrays("<u8"):
            numbers = first.ordinal + np.arange(len(data))
            # The position record takes the first six slots.
            expected = slots[(numbers + 6) % 64, : length // 8]
            expected[:, 0] = numbers * length
            assert np.array_equal(data, expected) and first.position == first.ordinal * length
        shutil.rmtree(recorder.scratch)
    assert all(counts[2:])


def test_a_kill_before_the_first_message_is_listed_still_leaves_an_exact_gap(recorder):
    offered = [noise(4096, number) for number in range(9)]
    process = recorder.start(stream(offered[2:5], 2, 8192), disk={"fault": "stuck"})
    while not (recorder.folders[0] / "recording.index").stat().st_size:
        time.sleep(0.01)
    process.kill()
    finish(process, -signal.SIGKILL)
    assert "5 messages lost" in recorder.run(stream(offered[7:], 7, 7 * 4096), status=1)
    assert audit(recorder.read(), offered, first=2) == [7, 8]


def test_append_gives_back_the_room_that_a_killed_run_had_reserved(recorder):
    offered = [noise(4096, number) for number in range(41)]
    process = recorder.start(stream(offered[:40]), options={"idle_ms": None})
    assert len(list(itertools.islice(Recording(recorder.folders[0]).follow(), 40))) == 40
    process.kill()
    finish(process, -signal.SIGKILL)
    (data,) = recorder.data_files()
    assert data.stat().st_size > 40 * 4096
    recorder.run(stream(offered[40:], 40, 40 * 4096))
    assert data.stat().st_size == 40 * 4096 and len(audit(recorder.read(), offered)) == 41


def test_append_to_a_copy_leaves_the_original_alone(recorder):
    offered = [noise(4096, number) for number in range(41)]
    process = recorder.start(stream(offered[:40]), options={"idle_ms": None})
    assert len(list(itertools.islice(recorder.read().follow(), 40))) == 40
    (data,) = recorder.data_files()
    reserved, copy = data.stat().st_size, Recorder(recorder.scratch / "copy")
    shutil.copytree(recorder.folders[0], copy.folders[0])
    (copy.folders[0] / "000002.data").touch()  # so the two folders end in different files
    with data.open("rb") as file:  # reserved room counts as written while it is in the page cache
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    copy.run(stream(offered[40:], 40, 40 * 4096))
    process.kill()
    finish(process, -signal.SIGKILL)
    assert data.stat().st_size == reserved > 40 * 4096 and copy.payloads() == offered


def test_append_without_a_failed_disk_takes_no_number_of_its_unlisted_files(program, tmp_path):
    offered = [noise(4096, number) for number in range(2)]
    both = Recorder(tmp_path, "a", "b")
    both.run(stream(offered[:1]))
    (tmp_path / "b/000002.data").write_bytes(bytes(8192))  # as a kill leaves it
    (tmp_path / "b").rename(tmp_path / "unmounted")
    Recorder(tmp_path, "a").run(stream(offered[1:], 1, 4096))
    (tmp_path / "unmounted").rename(tmp_path / "b")
    assert both.payloads() == offered
