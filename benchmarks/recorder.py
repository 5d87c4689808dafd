"""The recorder beside fio on the same disk, its own work, and the cost of a long recording.

The real program runs against the tests' fake NIC, with its default ring. The disk is that of
$TMPDIR, which needs 18 GB. fio and the recorder take turns, and each figure is the median of the
rounds. Rates include the final sync. CPU times leave out setting up and freeing memory. The
recorder's is of all its threads and of the fake NIC, and fio's is the one that it reports.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.host.recording.rig import Recorder, flood

from rocetx_host.recording.folder import FolderBlocks


class Case(NamedTuple):
    """The targets are shares of fio's rate, and of its CPU time for each GB."""

    length: int
    slot_size: int
    least_rate: float
    most_cpu: float | None

    def __str__(self) -> str:
        return f"{self.length} bytes in slots of {self.slot_size >> 10}K"


CASES = (Case(65536, 65536, 0.90, 1.5), Case(4000, 4096, 0.80, None), Case(4000, 65536, 0.80, None))
#: Padding these would blow up the files, so all are copied. That has no target.
COPIED = Case(3000, 4096, 0, None)
MOST_CORES_AT_100G = 0.5
MOST_GROWTH = 1.5
_FIO_WAYS = (
    "--ioengine=io_uring --bs=1m --iodepth=32",
    "--ioengine=io_uring --bs=4m --iodepth=16",
    "--ioengine=io_uring --bs=4m --iodepth=16 --fixedbufs=1",
    "--ioengine=libaio --bs=4m --iodepth=16",
)
_OPEN = """
import re, sys, time
from rocetx_host.recording import Recording, folder
folder.FolderBlocks.check_samples = lambda *_: None  # the absent disk has stored nothing
def once():
    start = time.process_time()
    recording = Recording(sys.argv[1])
    middle = len(recording) // 2 + 12345
    assert next(recording.seek(number=middle)).position == middle * 4000
    return time.process_time() - start
seconds = min(once() for _ in range(20))
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Run(NamedTuple):
    gigabytes_per_second: float
    cpu_seconds_per_gigabyte: float
    memory_mib: float = 0


def _fio(folder: Path, way: str, size: int) -> Run:
    common = f"--name=write --rw=write --direct=1 --end_fsync=1 --scramble_buffers=0 --size={size}"
    command = ["fio", *common.split(), *way.split(), "--filename=fio", "--output-format=json"]
    # This puts fio's buffers on transparent huge pages, as the ring is.
    env = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    (job,) = json.loads(subprocess.check_output(command, cwd=folder, env=env))["jobs"]
    (folder / "fio").unlink()
    cpu_seconds = (job["usr_cpu"] + job["sys_cpu"]) / 100 * job["job_runtime"] / 1e3
    return Run(job["write"]["bw_bytes"] / 1e9, cpu_seconds / size * 1e9)


def _record(recorder: Recorder, case: Case, count: int, **keywords: object) -> Run:
    shutil.rmtree(recorder.folders[0], ignore_errors=True)
    ring = {"depth": 0, "message_size": case.slot_size}
    options = {"file_bytes": 4 << 30}
    # fio's job has a session of its own too, which matters to the scheduler of a busy machine.
    keywords |= {"options": options, "popen": {"start_new_session": True}}
    process = recorder.start(nic=flood(case.length), count=count, **ring, **keywords)
    said = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    ended = time.time()
    if status or len(recorder.read()) != count or "refuses" in said:
        sys.exit(said)
    first, last = map(int, re.findall(r"after (\d+) us of CPU time", said))
    blocks = FolderBlocks(recorder.folders)
    began = next(each for n in range(blocks.count) for each in blocks.rows(n)["arrival"].tolist())
    gigabytes = case.length * count / 1e9
    return Run(
        gigabytes / (ended - began / 1e9),
        (last - first) / 1e6 / gigabytes,
        usage.ru_maxrss / 1024,
    )


def _judge(line: str, is_met: bool) -> bool:
    print(f"  {line}{'' if is_met else '  MISSED'}", flush=True)
    return is_met


def beside_fio(folder: Path, size: int, rounds: int) -> bool:
    recorder, ways, runs = Recorder(folder), [*_FIO_WAYS, *CASES], defaultdict(list)
    for turn in range(rounds):
        for way in ways[turn % len(ways) :] + ways[: turn % len(ways)]:
            if way in CASES:
                runs[way].append(_record(recorder, way, size // way.length))
                shutil.rmtree(recorder.folders[0])
            else:
                runs[way].append(_fio(folder, way, size))
            os.sync()
    medians = {way: Run(*map(statistics.median, zip(*runs[way], strict=True))) for way in ways}
    print(f"To the disk, {rounds} rounds of {size / 1e9:.1f} GB: GB/s (range), CPU ms for each GB")
    for way, (rate, cpu, _) in medians.items():
        name = f"rocetx record, {way}" if way in CASES else f"fio {way}"
        spread = f"({min(runs[way])[0]:.2f} to {max(runs[way])[0]:.2f})"
        print(f"  {name:60}{rate:6.2f} {spread}{cpu * 1e3:7.1f}")
    best, verdicts = max(medians[way] for way in _FIO_WAYS), []
    for case in CASES:
        rate, cpu = (medians[case][at] / best[at] for at in range(2))
        line = f"{case}: {rate:.2f} of the fastest fio's rate (target {case.least_rate}), "
        line += f"{cpu:.2f} times its CPU (target {case.most_cpu or 'none'})"
        verdicts.append(_judge(line, rate >= case.least_rate and cpu <= (case.most_cpu or cpu)))
    return all(verdicts)


def own_work(folder: Path) -> bool:
    print(f"With the disk taken out: cores for 100G (target {MOST_CORES_AT_100G})")
    verdicts = []
    for case in (*CASES, COPIED):
        count = 2_000_000 if case is COPIED else 10_000_000
        runs = [_record(Recorder(folder), case, count, disk={"fault": "absent"}) for _ in range(5)]
        least, _, cores, _, most = sorted(run.cpu_seconds_per_gigabyte * 12.5 for run in runs)
        line = f"{case}: {cores:.3f} ({least:.3f} to {most:.3f})"
        if case is COPIED:
            print(f"  {line}, all copied (no target)")
        else:
            verdicts.append(_judge(line, cores <= MOST_CORES_AT_100G))
    return all(verdicts)


def growth(folder: Path, count: int) -> bool:
    """The data files have their full size, but are sparse."""
    print(f"With {count // 10:,} and with {count:,} messages of 4000 bytes")
    recorder, figures = Recorder(folder), defaultdict(list)
    for messages in (count // 10, count):
        run = _record(recorder, CASES[1], messages, disk={"fault": "absent"})
        command = [sys.executable, "-c", _OPEN, recorder.folders[0]]
        seconds, kib = map(float, subprocess.check_output(command).split())
        figures["The recorder's memory with its ring, MiB"].append(run.memory_mib)
        figures["Opening and seeking, ms"].append(seconds * 1e3)
        figures["The reader's memory, MiB"].append(kib / 1024)
    verdicts = [
        _judge(f"{name}: {small:.1f} and {large:.1f}", large <= MOST_GROWTH * small)
        for name, (small, large) in figures.items()
    ]
    size = sum(path.stat().st_size for path in recorder.folders[0].glob("recording.*"))
    print(f"  The larger one's index and rows: {size / 1e6:.1f} MB")
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="beside fio; 0 leaves that out")
    parser.add_argument("--gib", type=int, default=16, help="written in each")
    parser.add_argument("--messages", type=float, default=1e9, help="of the longest recording")
    args = parser.parse_args()
    if args.rounds and not shutil.which("fio"):
        sys.exit("This benchmark needs fio. Run: sudo apt-get install fio")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        verdicts = [
            not args.rounds or beside_fio(folder, args.gib << 30, args.rounds),
            own_work(folder),
            growth(folder, int(args.messages)),
        ]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
