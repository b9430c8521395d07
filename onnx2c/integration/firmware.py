"""From the models of a firmware and what its build knows, to compilations that fit it together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from onnx2c.errors import BudgetError, UsageError
from onnx2c.integration import serial_flash, sharing
from onnx2c.integration.budget import TITLES, Budget
from onnx2c.integration.cache import Cache, Compiled
from onnx2c.integration.flags import chosen_cpu, extra_flags
from onnx2c.integration.flash import FlashMeter
from onnx2c.integration.job import Built, Job, Memory, Report
from onnx2c.integration.partition import check_partitions
from onnx2c.options import parse_size


def build(jobs: Sequence[Job], cache: Cache, report: Report) -> list[Built]:
    _check_names([job.model.name for job in jobs], report)
    models = [replace(job.model, options=job.model.options | {"cpu": chosen_cpu(job, report)}) for job in jobs]
    meters = {job.model.name: meter for job in jobs if (meter := _flash_meter(job))}

    def fit(jobs: Sequence[Job]) -> tuple[Budget, dict[str, Compiled]]:
        homes = [
            (replace(model, options=model.options | serial_flash.cache_option(job)), job.homes)
            for model, job in zip(models, jobs, strict=True)
        ]
        budget = Budget(homes, report.spell, {job.model.name: sharing.group_of(job) for job in jobs}, meters)
        return budget, budget.fit(cache)

    can_fall_back = any(job.homes["flash"].fallback for job in jobs)
    try:
        budget, plans = fit(jobs)
        is_over = any(budget.shortfall(claim.memory) > 0 for claim in budget.claims)
    except BudgetError:
        if not can_fall_back:
            raise
        is_over = True
    if is_over and can_fall_back:
        jobs = [_falling_back(job, report) for job in jobs]
        budget, plans = fit(jobs)

    _describe(jobs, budget, plans, report)
    linked = _linked(plans, budget, cache, report)
    built = [Built(job, linked[job.model.name]) for job in jobs]
    check_partitions(built, report)
    return built


def _flash_meter(job: Job) -> FlashMeter | None:
    """Measuring compiles the model once more, so it is done only where there is a budget to hold it to."""
    has_budget = "flash" in job.model.options or isinstance(job.homes["flash"].memory, Memory)
    return FlashMeter(job.toolchain, tuple(extra_flags(job))) if job.toolchain and has_budget else None


def _describe(jobs: Sequence[Job], budget: Budget, plans: Mapping[str, Compiled], report: Report) -> None:
    for job in jobs:
        serial_flash.describe_cache(job, report)
        for kind in job.homes:
            report.note(_budget_origin(job, kind, budget))
    for name, plan in plans.items():
        report.note(plan.summary)
        if plan.why_estimated:
            report.note(f"the flash of {name} is an estimate, as the compiler failed on it: {plan.why_estimated}")
        for warning in plan.warnings:
            report.warn(f"{name}: {warning}")
        _offer_speed(name, plan, budget, report)
    for job in jobs:
        _describe_weights_file(job, plans[job.model.name], report)
    for claim in budget.claims:
        if (excess := budget.shortfall(claim.memory)) > 0:
            report.warn(
                f"with the budgets given by {report.spell(claim.kind)}, the models take {excess:,} bytes more than "
                f"the {budget.describe(claim.kind, claim.memory)}."
            )


def _describe_weights_file(job: Job, plan: Compiled, report: Report) -> None:
    name, about = job.model.name, plan.manifest.get("weights_file")
    if not about:
        return
    state = f"is linked as {name}_linked_weights" if about["linked"] else "is neither linked nor in the flash budget"
    if job.partition:
        state = f"is flashed to {job.partition.name}" + (f", and {state}" if about["linked"] else "")
    report.note(f"{(job.directory / about['file']).as_posix()} {state}. Keep {name}.json, beside it, to make updates")
    placing = [key for key in ("flash_region", "overflow_region", "weights_section") if key in job.model.settings]
    if placing and not about["linked"]:
        report.warn(
            f"{report.spell(placing[0])} does not place {about['file']}, which is not linked, but only the "
            f"{plan.manifest['weight_bytes']:,} bytes of other constants of {name}. "
            f"Drop it, or add {report.spell('link_weights')}."
        )


def _linked(plans: Mapping[str, Compiled], budget: Budget, cache: Cache, report: Report) -> dict[str, Compiled]:
    """The same plans, written again where a model shares definitions or has its weights in two regions."""
    shared = sharing.symbols((name, budget.groups[name], plan) for name, plan in plans.items())
    linked = {}
    for model, plan in plans.items():
        linkage: dict[str, Any] = dict(shared.get(model, {}))
        if saved := sum(plan.inventory[name]["bytes"] for name in linkage.get("imports", ())):
            report.note(f"{model} shares {saved:,} bytes of constants with the models before it")
        if overflow := budget.overflows.get(model):
            linkage["overflow"] = overflow
            moved = sum(plan.inventory[name]["bytes"] for name in overflow)
            report.note(f"{moved:,} bytes of the weights of {model} overflow into the second region")
        linked[model] = cache.link(budget.models[model].path, plan, linkage) if linkage else plan
    return linked


def _check_names(names: list[str], report: Report) -> None:
    seen = set()
    for name in names:
        if name.upper() in seen:  # as in its macros
            raise UsageError(f"two models of one firmware are named {name}. Rename one with {report.spell('name')}.")
        seen.add(name.upper())


def _falling_back(job: Job, report: Report) -> Job:
    home = job.homes["flash"].fallback
    if home is None:
        return job
    report.note(
        f"the weights of {job.model.name} do not fit in RAM, where the linker script copies constants, "
        f"so they stay in the flash section {home.section}, which is slower to read"
    )
    return replace(job, homes={**job.homes, "flash": home})


def _budget_origin(job: Job, kind: str, budget: Budget) -> str:
    memory = job.homes[kind].memory
    if kind in job.model.options:
        size = parse_size(job.model.options[kind])
        return f"{TITLES[kind]} budget {size:,} bytes for {job.model.name}, from {budget.spell(kind)}"
    if isinstance(memory, Memory):
        return budget.describe(kind, memory)
    return f"no {TITLES[kind]} budget: {memory} (set one with {budget.spell(kind)})"


def _offer_speed(name: str, plan: Compiled, budget: Budget, report: Report) -> None:
    if plan.offer is None:
        return
    needed, speedup = plan.offer["flash_bytes"], plan.offer["speedup"]
    more = needed - plan.manifest["flash_bytes"]
    claims = [claim for claim in budget.claims if (claim.model, claim.kind) == (name, "flash")]
    if all(budget.shortfall(claim.memory) + more <= 0 for claim in claims):
        report.note(
            f"{name} would be about {speedup:.2f} times as fast with {more:,} bytes more of flash: "
            f"give it {report.spell('flash')} {-(-needed // 1024)}K"
        )
