"""Holds a nest to its schedule, and says in commands what the planner chose by itself."""

from dataclasses import replace

from sparsum.formats.maps import Variable, dimensions_of
from sparsum.plan.lanes import lanes_for, with_loops
from sparsum.plan.problem import Problem
from sparsum.schedule.commands import Command, Schedule
from sparsum.schedule.nest import Nest


def meet(problem: Problem, nest: Nest, schedule: Schedule) -> Nest:
    """`nest` as the schedule wants it. Raises if this order and these operands rule that out."""
    sites = {site[0].index: site for site in nest.sites}
    if schedule.threads:
        loop, command = schedule.threads
        if command.args[2] == "NoRaces" and loop not in nest.space.known(nest.indices):
            command.refuse(
                f"{loop} is summed, so its iterations write the same elements: use Temporary"
            )
    for loop, command in schedule.positions:
        nest = _balanced_by(problem, nest, loop, command)
    changes: dict[Variable, dict[str, int]] = {}
    if schedule.lanes:
        changes = {loop: {"lanes": 1} for loop in sites}
        nest = replace(nest, prefetched=())
    for loop, command in schedule.lanes:
        if loop not in sites or not (lanes := lanes_for(problem, nest, sites[loop])):
            command.refuse(
                "its elements are not side by side in every operand, nor is it an innermost sum "
                "over one sparse level"
            )
        changes[loop]["lanes"] = lanes
    for loop, times in schedule.unrolled:
        changes.setdefault(loop, {})["unroll"] = times
    fixed = tuple(
        (index, c.number(2))
        for index, c in schedule.bounds
        if c.args[3] == "MaxExact" and isinstance(index, str)
    )
    return replace(with_loops(nest, changes), fixed=nest.fixed + fixed, share=schedule.share)


def _balanced_by(problem: Problem, nest: Nest, loop: Variable, command: Command) -> Nest:
    number = dict(problem.definition.names).get(command.args[2])
    accesses = [
        a for a in nest.sparse if a.operand == number and dimensions_of(loop)[0] in a.indices
    ]
    if not accesses:
        command.refuse(f"{command.args[2]} is not a sparse operand with the index {loop}")
    stepped = nest.merged(nest.order[0], nest.value, ()) if nest.loops else {}
    first = nest.level(accesses[0], 0)
    leads = nest.order[:1] == (loop,) == nest.level_indices[accesses[0]][:1]
    can_lead = accesses[0] in stepped or (not stepped and first.full and first.ordered)
    return replace(nest, leader=accesses[0]) if leads and can_lead else nest


def commands_for(nest: Nest) -> list[Command]:
    """The schedule that asks for these loops, where a schedule can name them."""
    loops = list({loop.index: loop for loop, _, _ in nest.sites}.values())
    if not loops or not all(isinstance(loop.index, str) for loop in loops):
        return []
    commands = [Command("reorder", tuple(str(loop.index) for loop in loops))]
    if nest.loops:
        races = "NoRaces" if nest.order[0] in nest.space.known(nest.indices) else "Temporary"
        commands.append(Command("parallelize", (str(nest.order[0]), "CPUThread", races)))
    return commands + [Command("vectorize", (str(loop.index),)) for loop in loops if loop.lanes > 1]
