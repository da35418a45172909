"""A part of a report runs in processes of its own, so that neither a crash nor a hang reaches the others."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import recording, results

PYTEST = "-m pytest -q --tb=short -p no:cacheprovider -p benchmarks.recording --continue-on-collection-errors"
NOTHING_SELECTED = 5  # pytest's exit status


@dataclass(frozen=True)
class Part:
    name: str
    seconds: float  # its time limit
    arguments: tuple[str, ...]  # pytest's, or else Python's
    keywords: str = ""  # as for pytest's -k
    is_pytest: bool = True
    shards: int = 1  # processes at once, for work that is not timed
    only_compiles: str = ""  # a pattern of contenders. Nothing is timed or kept, but the compilers' caches fill


@dataclass(frozen=True)
class Run:
    name: str
    path: Path  # of the results
    folder: Path  # in which the parts start
    scratch: Path
    environment: dict
    keywords: str = ""

    def all(self, parts, seconds):
        """Whether everything passed."""
        deadline, outcomes = time.monotonic() + seconds, []
        for part in parts:
            start = time.monotonic()
            entry = self.one(part, min(deadline, start + part.seconds)) if start < deadline else {"outcome": "not run"}
            if entry["outcome"] != "nothing selected":
                entry["seconds"] = round(time.monotonic() - start, 1)
                with recording.editing(self.path) as report:
                    report.parts[part.name] = {"run": self.name} | entry
                print(f"{part.name}: {entry['outcome']}, {entry['seconds']} s", flush=True)
                outcomes.append(entry["outcome"])
        return set(outcomes) == {"passed"}

    def one(self, part, deadline):
        path = self.path
        if part.only_compiles:
            results.write(results.Report({}, {}, {}, {}), path := self.scratch / "unkept.json")
        running = {self._start(part, shard, path): shard for shard in range(part.shards)}
        statuses, log = set(), ""
        try:
            while running and time.monotonic() < deadline:
                time.sleep(0.05)
                for process in [each for each in running if each.poll() is not None]:
                    shard = running.pop(process)
                    statuses.add(process.returncode)
                    output = self._log(shard).read_text(errors="replace")
                    log = log if process.returncode in (0, NOTHING_SELECTED) else output
                    if _end(process, path, "crashed", output) or process.returncode == recording.START_AGAIN:
                        statuses.add("a test failed")
                        running[self._start(part, shard, path)] = shard  # which goes on after that test
        finally:
            for process in running:
                _end(process, path, "timed out", "")
        if running:
            return {"outcome": "timed out"}
        if statuses - {0, NOTHING_SELECTED}:
            return {"outcome": "failed", "reason": recording.as_reason(log)}
        return {"outcome": "passed" if 0 in statuses else "nothing selected"}

    def _start(self, part, shard, path):
        command = [argument.replace("{results}", str(path)) for argument in part.arguments]
        if part.is_pytest:
            keywords = " and ".join(f"({each})" for each in (part.keywords, self.keywords) if each)
            command = [*PYTEST.split(), *command, "-k", keywords, *["--benchmark-disable"] * bool(part.only_compiles)]
            command += [f"--results={path}", f"--run={self.name}", f"--shard={shard}/{part.shards}"]
        threads = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "4"} if part.shards > 1 else {}
        contenders = {"SEGFAST_CONTENDERS": part.only_compiles} if part.only_compiles else {}
        with self._log(shard).open("w") as log:
            return subprocess.Popen(
                [sys.executable, *command],
                cwd=self.folder,
                env=self.environment | threads | contenders,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )

    def _log(self, shard):
        return self.scratch / f"{shard}.log"


def _end(process, path, outcome, output):
    """Stop it and all that it started. Returns whether it was in a test, which then has this outcome."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):  # a process can stick in a GPU's driver
        process.wait(5)
    with recording.editing(path) as report:
        unfinished = [entry for entry in report.tests.values() if entry.get("process") == process.pid]
        for entry in unfinished:
            del entry["process"]
            entry |= {"outcome": outcome, "reason": recording.as_reason(f"{output}\nExit status {process.returncode}")}
    return bool(unfinished)
