"""The first failure in a log, beneath what the launcher and the other ranks said about it."""

import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Literal

from ddp_repros.diagnosis.log import Line, Log, Quote, shorten
from ddp_repros.diagnosis.loose import loosened
from ddp_repros.judge.failure import PEER_LOST
from ddp_repros.launch.hang import WATCHDOG

_TRACEBACK = "traceback(mostrecentcalllast)"
_CHAINED = re.compile(r"duringhandlingoftheabove|theaboveexceptionwas|originaltraceback")
_EXCEPTION = re.compile(
    r"(?<![\w.])[\w.]{0,120}(?:Error|Exception|Failed|Interrupt|StopIteration)(?::(?!:)|$)"
    r"|(?<![\w.])[\w.]{1,120}: error: |what\(\): |ERROR: Unexpected bus error"
)
_TIMEOUT = re.compile(
    rf"{WATCHDOG.pattern}|(?:collective|NCCL) operation time|Timed out waiting \d+ms for (?:send|recv)"
    r"|Timeout at NCCL work|failed to pass monitoredBarrier|watchdog got stuck|WorkNCCL::checkTimeout"
    r"|due to a collective timeout|timeout caused pair closure|\] Read timeout \["
    r"|retrieving ncclUniqueId.{0,160}[Tt]imeout"
    # TORCH_DISTRIBUTED_DEBUG=DETAIL raises this where the job would hang.
    r"|Detected mismatch between collectives"
)
# The watchdog says these of a timeout and of an error alike.
_MAYBE_TIMEOUT = re.compile(r"NCCL operations have failed or timed out|\(either an error or timeout\) detected")
_SIGNAL = re.compile(
    r"(?:exit ?code|return code|exit status)[\s:=]{1,20}[-\u2013\u2212](?P<negative>\d\d?)\b"
    r"|(?:exit ?code|return code|exit status)[\s:=]{1,20}(?P<shell>13[4-9])\b"
    r"|(?:Signal \d+ \(|<Signals\.|(?:terminated with|killed by) signal:? )(?P<name>SIG[A-Z]+)"
    r"|exited on signal (?P<number>\d\d?)\b"
    r"|(?P<kill>(?:^|: |\d )Killed(?:$|\s\s|\.| process)|oom[-_]kill(?: event|:)|OOMKilled)"
    r"|(?P<fault>Segmentation fault)",
    re.IGNORECASE,
)
_STACK_DUMP = re.compile(r"^(?:Current thread|Thread) (?:0x[0-9a-f]+ \(most recent call first|\d+ \((?:idle|active))")
_ECHO = re.compile(
    rf"{PEER_LOST.pattern}|ChildFailedError|CalledProcessError|Process(?:Raised|Exited)Exception|SignalException"
    r"|KeyboardInterrupt|communicator was aborted|RendezvousConnectionError|failed \(exitcode|exits with return code"
    r"|[Ff]ailed to recv, got 0 bytes|srun: error: \S+ tasks? |Sending process \d+ closing signal"
)
_CODE_OR_WARNING = re.compile(
    r"^\s*(?:│|except\b|raise\b|class\b|#)|Warning: |\bWARNING\b|^\[?W\d{3,4} |^\[W |\bINFO\b"
)
_IGNORED = re.compile(r"exceptionignored|loggingerror")
# A job that writes this many ordinary lines after an exception has outlived it.
OUTLIVED_LINES = 100
# An ordinary line holds a number, and is no part of a traceback or of NCCL's chatter.
_PROGRESS = re.compile(r"(?!\s{2}|File |frame #|[│╭╰]|.{0,80}NCCL (?:INFO|WARN))\D*\d")
# Only these are ever looked at closely.
_CUE = re.compile(
    r"rror|xception|ailed|nterrupt|topiter|what\(|time|exit|return code|signal|kill|fault|thread|stuck|mism"
)


@dataclass(frozen=True)
class Failure:
    # An echo is what a launcher or a rank says when some other process has failed.
    kind: Literal["exception", "signal", "hang", "echo"]
    quote: Quote
    signal: str | None = None


def _signal(text: str) -> str | None:
    if not (found := _SIGNAL.search(text)):
        return None
    if found["name"] or found["kill"] or found["fault"]:
        return (found["name"] or ("SIGKILL" if found["kill"] else "SIGSEGV")).upper()
    number = int(found["negative"] or found["number"] or found["shell"]) % 128
    return signal.Signals(number).name if number in list(signal.Signals) else None


def _message(log: Log, index: int, start: int) -> str:
    """From the exception's name on, said once where ranks wrote it into one line."""
    text = log.lines[index].text[start:]
    if text.endswith(":") and index + 1 < len(log.lines):
        text += " " + log.lines[index + 1].text
    doubled = re.fullmatch(r"([\w.]+?)\1+(?:: ?)+(.+?)\2*", text[:2000])
    return shorten(f"{doubled[1]}: {doubled[2]}" if doubled else text)


def tells_of_a_timeout(text: str) -> bool:
    return bool(_TIMEOUT.search(text))


def traceback_start(log: Log, index: int) -> int | None:
    """The line on which the traceback of this message begins, if the log has it."""
    earlier = range(index, max(index - 400, -1), -1)
    return next((each for each in earlier if _TRACEBACK in log.between(each, each)), None)


def _is_ignored(log: Log, index: int) -> bool:
    start = traceback_start(log, index)
    if start is None or not _IGNORED.search(log.between(start - 1, start)):
        return False
    return not any(_EXCEPTION.match(line.text) for line in log.lines[start + 1 : index])


def _is_echo(log: Log, index: int) -> bool:
    # gloo names its source file first, so a wrap often parts the exception from its reason.
    following = takewhile(lambda line: not _EXCEPTION.search(line.text), log.lines[index + 1 : index + 5])
    last = index + len(list(following))
    parted = "gloo" in log.between(index, min(last, index + 1)) and log.between(index, last)
    return bool(parted and loosened(PEER_LOST.pattern).search(parted)) or log.touches(_ECHO.pattern, index)


def _failures(log: Log) -> Iterator[Failure]:
    for index, line in enumerate(log.lines):
        text = line.text
        if not _CUE.search(text.lower()):
            continue
        name, exception = _signal(text), _EXCEPTION.search(text)
        if exception and _CODE_OR_WARNING.search(text[: exception.start() + 12]):
            exception = None
        if _TIMEOUT.search(text) or _MAYBE_TIMEOUT.search(text) or _STACK_DUMP.search(text):
            yield Failure("hang", Quote(index, shorten(text)))
        elif exception and not name and not _is_echo(log, index):
            yield Failure("exception", Quote(index, _message(log, index, exception.start())))
        elif name and name not in ("SIGTERM", "SIGINT", "SIGHUP"):
            yield Failure("signal", Quote(index, shorten(text)), name)
        elif name or (_ECHO.search(text) and not _CODE_OR_WARNING.search(text) and not text.endswith("(")):
            yield Failure("echo", Quote(index, shorten(text)))


def _outlived(lines: list[Line]) -> bool:
    ordinary = sum(bool(_PROGRESS.match(line.text)) and not _EXCEPTION.search(line.text) for line in lines)
    return ordinary >= OUTLIVED_LINES or any(line.after_gap for line in lines)


def first_failure(log: Log) -> Failure | None:
    found = list(_failures(log))
    causes = [failure for failure in found if failure.kind != "echo"]
    plain = [failure for failure in causes if not _MAYBE_TIMEOUT.search(failure.quote.text)]
    causes = plain if any(failure.kind != "signal" for failure in plain) else causes
    # A timeout or an abort may come long after the exception that caused it, so it proves no survival.
    fatal = [each for each in causes if each.kind == "exception" or each.signal not in (None, "SIGABRT")]
    successors = {earlier.quote.index: later.quote.index for earlier, later in pairwise(fatal)}
    # The last ordinary stretch ends the part of the log that the job survived.
    survived = max((start for start, end in successors.items() if _outlived(log.lines[start + 1 : end])), default=-1)
    for failure in causes:
        index = failure.quote.index
        if failure.kind != "exception" or (index > survived and not _is_ignored(log, index)):
            return failure
    return next((failure for failure in found if failure.kind == "echo"), None)


def is_aftermath(log: Log, first: Failure | None, index: int) -> bool:
    """Whether this line is in a later traceback than the first failure, and not chained to it."""
    if not first or first.kind != "exception" or index <= first.quote.index:
        return False
    text = log.between(first.quote.index + 1, index)
    return traceback_start(log, first.quote.index) is not None and _TRACEBACK in text and not _CHAINED.search(text)
