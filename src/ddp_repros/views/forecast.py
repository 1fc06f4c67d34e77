"""What `run --dry-run` says."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ddp_repros.base.words import count
from ddp_repros.catalogue.matrix import Stack
from ddp_repros.plan.jobs import Job
from ddp_repros.run.agenda import Agenda
from ddp_repros.views.progress import opening


def _why_skipped(agenda: Agenda, stack: Stack) -> str | None:
    if stack in agenda.stacks:
        return None
    if reason := agenda.request.unfit.get(stack.name):
        return reason
    if obstacles := dict.fromkeys(job.obstacle or "" for job in agenda.jobs if job.stack == stack):
        return "; ".join(obstacles)
    return "it has no missing cell" if agenda.request.only_missing else f"it runs only {', '.join(stack.repros)}"


def as_data(agenda: Agenda) -> dict[str, Any]:
    return {
        "stacks": [{"name": stack.name, "skipped": _why_skipped(agenda, stack)} for stack in agenda.request.stacks],
        "cells": len(agenda.runnable),
        "gigabytes": agenda.gigabytes,
        "minutes": agenda.minutes,
    }


def _stack_lines(agenda: Agenda) -> Iterator[str]:
    width = max(len(stack.name) for stack in agenda.request.stacks)
    for stack in agenda.request.stacks:
        jobs = [job for job in agenda.jobs if job.stack == stack and not job.obstacle]
        text = count(sum(not job.absent_packages for job in jobs), "cell")
        if absent := sorted({name for job in jobs for name in job.absent_packages}):
            text += f"; {sum(bool(job.absent_packages) for job in jobs)} skipped, as it has no {', '.join(absent)}"
        reason = _why_skipped(agenda, stack)
        yield f"  {stack.name:{width}}  {f'skipped: {reason}' if reason else text}"


def _label(job: Job) -> str:
    return f"{job.repro.id}/{job.fix_name}" if job.fix_name else job.repro.id


def _obstacle_lines(agenda: Agenda) -> Iterator[str]:
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for job in sorted(agenda.jobs, key=lambda job: (job.repro.id, job.variant)):
        if job.obstacle and job.stack in agenda.stacks and job.repro.id not in by_reason[job.obstacle]:
            by_reason[job.obstacle][_label(job)] = None
    return (f"  {reason}: {' '.join(names)}" for reason, names in by_reason.items())


def as_text(agenda: Agenda) -> str:
    lines = [next(opening(agenda)), "", "Stacks:", *_stack_lines(agenda)]
    if obstacles := list(_obstacle_lines(agenda)):
        lines += ["", "Skipped on this machine:", *obstacles]
    settings = Counter(f"{job.backend}, {job.key.setting.layout}" for job in agenda.runnable)
    lines += ["", f"To run, {agenda.workers} at a time:"]
    lines += [f"  {number:5} on {setting}" for setting, number in settings.most_common()]
    if any(job.placement.shares_over_nccl for job in agenda.runnable):
        lines.append(
            "If NCCL ranks turn out unable to share a GPU here, those cells use fewer ranks or gloo, or are skipped."
        )
    return "\n".join(lines)
