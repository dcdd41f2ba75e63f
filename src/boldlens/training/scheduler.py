"""Cooperative round-robin scheduling of fits on one device."""

from collections.abc import Generator, Iterable

from boldlens.training.device import Device, ExecutionStream

type CooperativeTask[T] = Generator[None, None, T]  # yields wherever another task may run


def run_interleaved(
    tasks: Iterable[tuple[ExecutionStream, CooperativeTask[None]]], device: Device | None = None
) -> None:
    """Advance `tasks` round-robin, each on its stream, and start more while `device` has capacity.

    If `device` is None, all tasks start at once. Use that for tasks whose memory is allocated.
    """
    pending = enumerate(tasks)
    running: dict[int, tuple[ExecutionStream, CooperativeTask[None]]] = {}

    def advance_task(index: int) -> None:
        stream, task = running[index]
        with stream.make_current():
            try:
                next(task)
            except StopIteration:
                del running[index]

    def start_pending_tasks() -> None:
        while device is None or device.has_capacity(len(running)):
            indexed_task = next(pending, None)
            if indexed_task is None:
                return
            index = indexed_task[0]
            running[index] = indexed_task[1]
            advance_task(index)  # it allocates its memory before capacity is checked again

    start_pending_tasks()
    while running:
        running_count = len(running)
        while len(running) == running_count:
            for index in list(running):
                advance_task(index)
        start_pending_tasks()
