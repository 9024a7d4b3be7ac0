"""Choosing a plan. Formulas propose, and once the model's file is here llama.cpp's figures decide."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from gguf_bleu.engine import backends, duration, footprint, plan_space
from gguf_bleu.engine.footprint import HOST, Footprint, Shape
from gguf_bleu.engine.machine import Device, Machine
from gguf_bleu.engine.plan_space import Ladder, PlacementOptions
from gguf_bleu.engine.work import Lengths, Plan
from gguf_bleu.text import counted, size

Simulate = Callable[[Plan], Footprint]
_DEVICE_RESERVE = 600_000_000  # for the driver's own pools
HOST_SHARE = 0.9
_FRUGAL_PARALLEL = 16
_STEP_DOWN = 0.85


def room(device: Device) -> int:
    return device.free - min(_DEVICE_RESERVE, device.free // 4)


def _spare(machine: Machine) -> Machine:
    return replace(machine, free=int(machine.free * HOST_SHARE))


def fits(totals: Mapping[str, int], machine: Machine) -> bool:
    devices = [device for device in machine.devices if device.name in totals]
    if any(totals[device.name] > room(device) for device in devices):
        return False
    shared = sum(totals[device.name] for device in devices if device.shared)
    return totals[HOST] + shared <= machine.free


def has_host_weights(shape: Shape, plan: Plan) -> bool:
    return footprint.host_layers(shape, plan) > 0 or plan.host_experts > 0


@dataclass(frozen=True)
class SizedPlan:
    """A plan, with what it takes on one machine."""

    shape: Shape
    machine: Machine
    lengths: Lengths
    plan: Plan
    footprint: Footprint

    @property
    def is_tight(self) -> bool:
        """It needs more memory than is free now."""
        return not fits(self.footprint.totals, self.machine)

    @property
    def still_fits(self) -> bool:
        """A stored plan may eat into the reserves, since another plan gives other translations."""
        devices = tuple(replace(d, free=2 * d.free - room(d)) for d in self.machine.devices)
        utmost = replace(self.machine, devices=devices, free=self.machine.capacity)
        return fits(self.footprint.totals, utmost)

    @property
    def pinned(self) -> bool:
        """Pinned memory cannot be paged out, so a tight plan maps the file."""
        if not (self.plan.layers and has_host_weights(self.shape, self.plan)):
            return False
        first = self.machine.device(next(iter(self.plan.layers)))
        has_room = fits(self.footprint.totals, _spare(self.machine))
        return backends.of(first.name).pins and not first.shared and has_room

    @property
    def leaves_gpu_idle(self) -> bool:
        """The CPU would generate with the host's weights, while a GPU that could do it waits."""
        if not (self.plan.layers and has_host_weights(self.shape, self.plan)):
            return not self.plan.layers
        takes_over = backends.of(next(iter(self.plan.layers))).takes_over
        return takes_over and self.plan.parallel < backends.takeover_batch()

    def seconds(self, core_operations: float) -> float:
        return duration.seconds(
            self.shape,
            self.plan,
            self.footprint,
            self.machine,
            self.lengths,
            self.pinned,
            core_operations,
        )

    @property
    def typical_seconds(self) -> float:
        return self.seconds(duration.CORE_OPERATIONS)

    @property
    def typical_chat_speed(self) -> float:
        return duration.chat_speed(self.shape, self.plan, self.machine)

    @property
    def backend(self) -> str:
        devices = map(self.machine.device, self.plan.layers)
        return " + ".join(f"{device.name} ({device.description})" for device in devices) or "CPU"

    def describe(self) -> str:
        plan, totals = self.plan, self.footprint.totals
        where = f"{sum(plan.layers.values())}/{self.shape.layer_count} GPU layers"
        if plan.host_experts:
            where += f", the experts of {plan.host_experts} in RAM"
        memory = (f"{size(n)} {'RAM' if place == HOST else place}" for place, n in totals.items())
        return (
            f"{where if plan.layers else 'CPU'}, {counted(plan.lanes * plan.threads, 'thread')}, "
            f"{plan.lanes * plan.parallel} at once, batch {plan.batch}, {' + '.join(memory)}"
        )

    def smaller_machine(self, on_host: bool) -> Machine:
        """The machine as it must be assumed after an allocation for this plan failed."""
        machine = self.machine
        less = {place: int(n * _STEP_DOWN) for place, n in self.footprint.totals.items()}
        if on_host or not self.plan.layers:
            free, capacity = min(machine.free, less[HOST]), min(machine.capacity, less[HOST])
            return replace(machine, free=free, capacity=capacity)
        devices = (replace(d, free=min(d.free, less.get(d.name, d.free))) for d in machine.devices)
        return replace(machine, devices=tuple(devices))


def _family(plan: Plan) -> tuple[int, ...]:
    """Plans that differ only in their offload have much the same buffers."""
    return plan.lanes, plan.parallel, plan.wave, plan.batch


def _at_once(plan: Plan) -> tuple[int, int]:
    return plan.lanes, plan.parallel


class _Planner:
    """Proposes the best plan by the formulas, as corrected by what has been simulated so far."""

    def __init__(
        self, shape: Shape, machine: Machine, lengths: Lengths, options: PlacementOptions
    ) -> None:
        self.shape, self.machine, self.lengths, self.options = shape, machine, lengths, options
        usable = machine.devices if options.gpu_layers != 0 else ()
        self.devices = sorted(usable, key=lambda device: -device.free)
        self.simulated: list[tuple[Plan, Footprint]] = []
        self.cache_factor = 1.0

    def known(self, plan: Plan) -> Footprint | None:
        return next((found for other, found in self.simulated if other == plan), None)

    def learn(self, plan: Plan, found: Footprint) -> None:
        self.simulated.append((plan, found))
        if estimated := sum(footprint.estimate(self.shape, plan).cache.values()):
            self.cache_factor = sum(found.cache.values()) / estimated

    def _nearest(self, plan: Plan, on_devices: bool) -> tuple[Plan, Footprint] | None:
        """The latest simulation of its family, or else of any that runs where it does."""
        alike = [pair for pair in self.simulated if bool(pair[0].layers) == on_devices]
        related = [pair for pair in alike if _family(pair[0]) == _family(plan)]
        return (related or alike)[-1] if alike else None

    def _sized_plans(self, ladder: Ladder | Plan) -> Iterator[SizedPlan]:
        """A CPU's plan, or a ladder's plans from the most offload down."""
        shape = self.shape.with_cache_scaled(self.cache_factor)
        base = ladder.plan if isinstance(ladder, Ladder) else ladder
        errors: dict[str, int] = {}
        if nearest := self._nearest(base, isinstance(ladder, Ladder)):
            estimated = footprint.estimate(shape, nearest[0]).totals
            errors = {place: n - estimated[place] for place, n in nearest[1].totals.items()}
        plans: Iterator[Plan] = iter([base])
        if isinstance(ladder, Ladder):
            rooms = {d.name: room(d) - errors.get(d.name, 0) for d in self.devices}
            plans = plan_space.dealt(shape, ladder, rooms)
        for plan in plans:
            if not (used := self.known(plan)):
                used = footprint.estimate(shape, plan)
                compute = {place: n + errors.get(place, 0) for place, n in used.compute.items()}
                used = replace(used, compute=compute)
                is_ruled_out = (
                    nearest and not nearest[1].per_sequence and nearest[0].layers == plan.layers
                )
                if is_ruled_out or any(self.machine.device(d).predates_turing for d in plan.layers):
                    used = replace(used, per_sequence=False)
            yield SizedPlan(shape, self.machine, self.lengths, plan, used)

    def _ladders(self) -> Iterator[Ladder | Plan]:
        shape, machine, lengths, options = self.shape, self.machine, self.lengths, self.options
        if self.devices:
            yield from plan_space.on_devices(shape, machine, self.devices[0], lengths, options)
        if options.gpu_layers in ("auto", 0):
            yield from plan_space.on_cpu(shape, machine, lengths, options)

    def _offers(self) -> Iterator[SizedPlan]:
        """Of each ladder, the plan with the most offload that its devices hold."""
        any_host = replace(self.machine, free=1 << 62)
        held_whole = set()
        for ladder in self._ladders():
            if isinstance(ladder, Ladder) and _at_once(ladder.plan) in held_whole:
                continue
            holding = (c for c in self._sized_plans(ladder) if fits(c.footprint.totals, any_host))
            if sized := next(holding, None):
                yield sized
                if not has_host_weights(self.shape, sized.plan):
                    held_whole.add(_at_once(sized.plan))

    def best(self) -> SizedPlan | None:
        spare, utmost = _spare(self.machine), replace(self.machine, free=self.machine.capacity)

        def rank(sized: SizedPlan) -> tuple[bool, bool, int, float]:
            is_short = not fits(sized.footprint.totals, spare)
            # A plan that pushes other programs aside takes little more than it must.
            enough = 2 * backends.takeover_batch() if sized.plan.mixes else _FRUGAL_PARALLEL
            excess = max(0, sized.plan.parallel - enough) if is_short else 0
            return sized.leaves_gpu_idle, is_short, excess, sized.typical_seconds

        possible = (offer for offer in self._offers() if fits(offer.footprint.totals, utmost))
        return min(possible, key=rank, default=None)

    def smallest(self) -> Plan:
        """A plan from whose simulation the formulas can learn, when by them nothing fits."""
        options = replace(self.options, gpu_layers=0)
        return list(plan_space.on_cpu(self.shape, self.machine, self.lengths, options))[-1]


def best_plan(
    shape: Shape,
    machine: Machine,
    lengths: Lengths,
    options: PlacementOptions,
    simulate: Simulate | None = None,
) -> SizedPlan | None:
    """The fastest plan within free memory, else a frugal one within the machine's capacity.

    Without `simulate` it is an estimate. With it, only a plan that has been simulated is chosen.
    """
    planner = _Planner(shape, machine, lengths, options)
    while True:
        best = planner.best()
        plan = best.plan if best else planner.smallest()
        if not simulate or planner.known(plan):
            return best
        planner.learn(plan, simulate(plan))
